import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { createClient } from '../../src/client/index.js';
import { envOf, muster } from '../support/cli.js';
import { grpcClient } from '../support/grpc.js';
import { startInProcess } from '../support/service.js';
import { SimCloud, simDefinition } from '../support/world/cloud.js';

/** One registered node of 4 CPUs, and no room for another. */
async function start() {
  const machines = [{ provisioner: 'a', type: 'small', cpu: 4, memory: '8Gi', gpu: 0 }];
  const cpu = { maxNodes: 1, machines, busyFrom: 'claims', registerOn: 'running' };
  const service = await startInProcess({
    clouds: [simDefinition({ a: new SimCloud({ callMs: 0, bootMs: 0 }) })],
    config: { server: { publicUrl: 'https://muster.test' }, provisioners: { a: { cloud: 'sim' } }, pools: { cpu } },
  });
  const grpc = grpcClient(service.grpcAddress, service.token);
  const client = createClient(service);
  onTestFinished(async () => {
    grpc.close();
    client.close();
    await service.dispose();
  });
  const { nodes } = await client.waitForNodes(await client.scale({ pool: 'cpu', count: 1 }));
  const run = (line: string) => muster(line.split(' '), { env: envOf(service) });
  return { ...service, grpc, client, run, node: nodes[0]?.id as string };
}

const TASKS = ['fits', 'waits'].map((id) => ({ id, cpu: 1, memory: '1Gi', duration: '5m' }));

it('assigns the room beside a sized claim, through the client', async () => {
  const { client, node } = await start();
  await client.claimNode({ id: node, claim: 'job', cpu: 3, duration: '1h', movable: true });
  expect((await client.putDemand({ source: 'ci', tasks: TASKS })).assignments).toEqual([{ task: 'fits', node }]);
});

it('does so over gRPC, where a task needs no count either', async () => {
  const { grpc, node } = await start();
  await grpc.call('ClaimNode', { id: node, claim: 'job', cpu: 3, duration: '1h', movable: true });
  expect((await grpc.call('PutDemand', { source: 'ci', tasks: TASKS })).assignments).toEqual([{ task: 'fits', node }]);
});

it('does so on the command line', async () => {
  const { run, node, dir } = await start();
  const file = join(dir, 'tasks.yaml');
  writeFileSync(
    file,
    'tasks:\n- { id: 1.10, cpu: 1, memory: 1Gi, duration: 5m }\n- { id: 7, cpu: 1, memory: 1Gi, duration: 5m }\n',
  );
  await run(`nodes claim ${node} job --cpu 3000m --memory 1Gi --gpu 0 --duration 1h --movable`);
  expect((await run(`demand ci ${file}`)).stdout).toMatch(
    new RegExp(`Assignments:\\n +TASK +NODE\\n +1\\.10 +${node}\\n\\n`),
  );
});

it('releases a claim on the command line', async () => {
  const { run, client, node } = await start();
  await client.claimNode({ id: node, claim: 'job' });
  await run(`nodes release ${node} job`);
  expect((await client.getNode({ id: node })).claims ?? []).toEqual([]);
});
