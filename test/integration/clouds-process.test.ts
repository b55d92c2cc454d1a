import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { idsOf } from '../contract/cases/lifecycle.js';
import { CLOUD_NAMES, held, poolOf, startClouds } from '../fakes/clouds.js';
import { startService } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const FOR_EVER = 3_600_000;

const SDKS = {
  aws: /node_modules\/@(aws-sdk|smithy)\//,
  azure: /node_modules\/@azure\//,
  gcp: /node_modules\/(@google-cloud\/|google-)/,
  oci: /node_modules\/oci-/,
};

/** Notes every module that the process imports. */
const TRACER = {
  'trace.mjs': "import { register } from 'node:module'; register('./hooks.mjs', import.meta.url);",
  'hooks.mjs': `import { appendFileSync } from 'node:fs';
    export async function resolve(specifier, context, next) {
      const found = await next(specifier, context);
      appendFileSync(new URL('imports.txt', import.meta.url), found.url + '\\n');
      return found;
    }`,
};

it('loads the SDK of a configured cloud, and no other', async () => {
  const { config, env } = await startClouds(['aws', 'ovh']);
  const service = await startService({ config, files: TRACER, env: { ...env, NODE_OPTIONS: '--import ./trace.mjs' } });
  onTestFinished(() => service.dispose());
  const pools = ['aws', 'ovh'].map((name) => poolOf(service, name));
  for (const pool of pools) await pool.scale(1);
  for (const pool of pools) await pool.registered(1);
  const imports = readFileSync(join(service.dir, 'imports.txt'), 'utf8');
  expect(Object.entries(SDKS).flatMap(([name, sdk]) => (sdk.test(imports) ? name : []))).toEqual(['aws']);
});

it('finishes, after kill -9, an unanswered launch and an unfinished one on each cloud, and deletes both', async () => {
  const { all, fakes, config, env } = await startClouds(CLOUD_NAMES, { maxNodes: 2, bootstrap: { batch: false } });
  fakes.azure.quirks.pollSeconds = 1;
  for (const { model } of all) {
    Object.assign(model.behaviour, { bootMs: FOR_EVER, listLagMs: FOR_EVER });
    model.faults.add({ kind: 'slow', on: 'launch', until: new Promise(() => {}) });
  }
  const service = await startService({ config, env });
  onTestFinished(() => service.dispose());
  const pools = CLOUD_NAMES.map((name) => poolOf(service, name));
  for (const pool of pools) await pool.scale(2);
  await waitFor('every launch to arrive', () => all.every(({ model }) => model.liveCount() === 2));
  await waitFor(
    'operations to be polled',
    () =>
      fakes.azure.model.callCount('poll') && fakes.gcp.model.callCount('poll') && fakes.oci.model.callCount('describe'),
  );
  await service.kill();

  for (const { model } of all) {
    model.behaviour.listLagMs = 0;
    for (const instance of model.all) Object.assign(instance, { runningAt: 0 });
  }
  await service.restart();
  await Promise.all(
    pools.map(async (pool, index) => {
      const fake = all[index];
      const nodes = await pool.registered(2);
      expect(nodes.map(({ instanceId }) => instanceId).sort()).toEqual(idsOf(fake.model.all));
      await pool.empty();
      expect([held(fake), fake.leftovers?.()]).toEqual([0, []]);
    }),
  );
});
