import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { startService } from './service.js';
import { waitFor } from './wait.js';

export const exampleFile = (name: string) => fileURLToPath(new URL(`../../examples/${name}`, import.meta.url));

/** Runs an example scheduler on `tasks.json` against a real service, and drains the node of one task under it. */
export async function expectToRunItsTasks(command: string, args: string[]) {
  const machines = [{ provisioner: 'local', type: 'process', cpu: 2, memory: '4Gi', costPerHour: 0.05 }];
  const service = await startService({ config: { pools: { default: { maxNodes: 4, busyFrom: 'claims', machines } } } });
  const env = { ...process.env, MUSTER_URL: service.url, MUSTER_TOKEN: service.token, no_proxy: '127.0.0.1' };
  const child = spawn(command, [...args, exampleFile('tasks.json')], { env });
  onTestFinished(async () => {
    child.kill();
    await service.dispose();
  });
  const closed = once(child, 'close');
  const seen = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) child[name].on('data', (chunk) => (seen[name] += chunk));

  const first = () => /align started on (\w+)\n/.exec(seen.stdout)?.[1];
  await waitFor('a task to start', () => first() ?? child.exitCode !== null);
  const drained = first();
  if (drained) await service.request('DELETE', `/v1/nodes/${drained}`);
  const [status] = await closed;
  expect({ status, stderr: seen.stderr }).toEqual({ status: 0, stderr: '' });
  expect([...seen.stdout.matchAll(/^(\w+) ended on/gm)].map(([, id]) => id).sort()).toEqual(['align', 'index', 'sort']);
  expect(seen.stdout).toContain(`align left ${drained}\n`);
  await waitFor('every node to go', async () => (await service.request('GET', '/v1/nodes')).body.nodes.length === 0);
}
