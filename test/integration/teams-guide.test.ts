import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { stopLocalNodes } from '../../src/clouds/local/stop-all.js';
import { CLI, freePort, spawnCli } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const guide = readFileSync(join(import.meta.dirname, '../../docs/teams.md'), 'utf8');
const blocks = (language: string) =>
  [...guide.matchAll(new RegExp(`^\`{3}${language}\n(.*?)^\`{3}`, 'gms'))].map(([, text]) => text);

it('runs as it is written, and prints what its comments say', async () => {
  const dir = mkdtempSync(join(tmpdir(), 'muster-guide-'));
  const server = `server: { listen: ${await freePort()}, grpcListen: ${await freePort()} }\n`;
  writeFileSync(join(dir, 'muster.yaml'), server + blocks('yaml')[0]);
  mkdirSync(join(dir, 'bin'));
  writeFileSync(join(dir, 'bin/muster'), `#!/bin/sh\nexec '${process.execPath}' '${CLI}' "$@"\n`, { mode: 0o700 });
  const env = { ...process.env, PATH: `${dir}/bin:${process.env.PATH}` };
  const service = spawnCli(['serve', '--config', 'muster.yaml'], dir, env);
  onTestFinished(async () => {
    service.child.kill();
    await service.exited;
    await stopLocalNodes(join(dir, '.muster'));
    rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  });
  await waitFor('the service', () => service.seen.stderr.includes('Muster is serving'));

  const script = blocks('sh').join('');
  const run = promisify(execFile)('sh', ['-ec', `exec 2>&1\n${script}muster doctor`], { cwd: dir, env });
  const { stdout } = await run.catch((error) => Promise.reject(new Error(error.stdout)));
  const promised = script.match(/(?<=^# ).*/gm) ?? [];
  expect(promised.length).toBeGreaterThan(5);
  expect(
    promised.filter((text) => !stdout.includes(text)),
    stdout,
  ).toEqual([]);
  expect(stdout).toMatch(/^ok +teams\.imaging\.budget: \$[\d.]+ left of \$300\.00 a week/m);
});
