import { join } from 'node:path';
import { build } from 'esbuild';
import { it } from 'vitest';
import { exampleFile, expectToRunItsTasks } from '../support/example-scheduler.js';

it('the scheduler in TypeScript runs its tasks, moves one off a draining node, and leaves no node', async () => {
  const built = process.env.MUSTER_TEST_BUILD as string;
  const outfile = join(built, 'demand-scheduler.js');
  const alias = { 'muster-provisioner/client': join(built, 'client/index.js') };
  await build({
    entryPoints: [exampleFile('demand-scheduler.ts')],
    outfile,
    alias,
    bundle: true,
    format: 'esm',
    platform: 'node',
  });
  await expectToRunItsTasks(process.execPath, [outfile]);
}, 120_000);
