import { execFile } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { cpSync, existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { folderWith } from '../support/cli.js';
import { startPostgres } from '../support/postgres.js';
import { requirePrograms } from '../support/programs.js';
import { freePort, startInProcess } from '../support/service.js';

const run = promisify(execFile);

it("serves the Compose file's configuration, with a certificate that a node's curl trusts", async () => {
  requirePrograms('openssl', 'curl');
  const dir = folderWith();
  for (const name of ['setup.sh', 'muster.template.yaml', 'compose.yaml']) {
    cpSync(new URL(`../../deploy/compose/${name}`, import.meta.url), join(dir, name));
  }
  const read = (name: string) => readFileSync(join(dir, name), 'utf8');
  const setUp = (host: string) => run(join(dir, 'setup.sh'), [host]);
  await expect(setUp('https://muster.test')).rejects.toMatchObject({ code: 2 });
  await setUp('192.0.2.7');
  expect(new X509Certificate(read('private/server.pem')).checkIP('192.0.2.7')).toBe('192.0.2.7');
  const lasting = () => ['ca.pem', 'secret-key', 'admin-token', 'database-url'].map((name) => read(`private/${name}`));
  const before = lasting();
  await setUp('muster.test');
  expect([lasting(), statSync(join(dir, 'private')).mode & 0o777]).toEqual([before, 0o700]);

  const { services, secrets } = parse(read('compose.yaml'));
  for (const { file } of Object.values<{ file: string }>(secrets)) expect(existsSync(join(dir, file)), file).toBe(true);
  const postgres = await startPostgres();
  onTestFinished(postgres.dispose);
  writeFileSync(join(dir, 'private/database-url'), await postgres.createDatabase());
  const port = await freePort();
  const outsideContainers = (text: string) =>
    text
      .replace(/\/run\/secrets\/([\w.-]+)/g, (_, name) => {
        expect(services.muster.secrets).toContain(name);
        return join(dir, secrets[name].file);
      })
      .replace(/(0\.0\.0\.0|127\.0\.0\.1):8443/, `127.0.0.1:${port}`)
      .replace('0.0.0.0:50051', '127.0.0.1:0');
  const config = parse(outsideContainers(read('config/muster.yaml')));
  config.auth.tokens[0].name = 'compose';
  const service = await startInProcess({ config });
  onTestFinished(service.dispose);

  await run(process.execPath, services.muster.healthcheck.test.slice(2).map(outsideContainers));
  const header = `Authorization: Bearer ${read('private/admin-token').trim()}`;
  const curl = (...args: string[]) =>
    run('curl', [
      ...['--fail', '--noproxy', '*', '--resolve', `muster.test:${port}:127.0.0.1`, '--header', header],
      ...[...args, `https://muster.test:${port}/v1/whoami`],
    ]);
  expect(JSON.parse((await curl('--cacert', config.bootstrap.caBundle.file)).stdout)).toMatchObject({ role: 'admin' });
  await expect(curl()).rejects.toMatchObject({ code: 60 });
});
