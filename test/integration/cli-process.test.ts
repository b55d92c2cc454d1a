import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, it } from 'vitest';
import { envOf, folderWith } from '../support/cli.js';
import { anEvent, aPool, mockApi, openStream } from '../support/mock-api.js';
import { spawnCli } from '../support/service.js';
import { waitFor } from '../support/wait.js';

it('ends quietly when its reader has gone', async () => {
  let emit = () => {};
  const api = await mockApi({
    'GET /v1/events': (_, reply) => {
      openStream(reply);
      emit = () => void reply.write(`data: ${JSON.stringify(anEvent(1))}\n\n`);
      emit();
    },
  });
  const { child, seen, exited } = spawnCli(['events', '--follow'], folderWith(), envOf(api));
  await waitFor('the first event', () => seen.stdout);
  child.stdout?.destroy();
  await waitFor('the end', () => {
    emit();
    return child.exitCode !== null;
  });
  expect([await exited, seen.stderr]).toEqual([0, 'Following events. Stop with Ctrl-C.\n']);
});

it('loads no library but commander for `muster pools`', async () => {
  const api = await mockApi({ 'GET /v1/pools': { pools: [aPool()] } });
  const cwd = folderWith({
    '.muster/url': api.url,
    '.muster/admin-token': 'token',
    'spy.mjs': `import { register } from 'node:module'; register('./hooks.mjs', import.meta.url);`,
    'hooks.mjs': `import { appendFileSync } from 'node:fs';
      export function resolve(specifier, context, next) {
        if (context.parentURL?.includes('/.test-build-')) appendFileSync('imports', specifier + '\\n');
        return next(specifier, context);
      }`,
  });
  const { seen, exited } = spawnCli(['pools'], cwd, {
    NODE_OPTIONS: `--import ${pathToFileURL(join(cwd, 'spy.mjs'))}`,
  });
  expect([await exited, seen.stdout]).toEqual([0, expect.stringContaining('cpu')]);
  const libraries = readFileSync(join(cwd, 'imports'), 'utf8').match(/^(?!node:|file:|\.).+/gm);
  expect(new Set(libraries)).toEqual(new Set(['commander']));
});
