import { describe, expect, it, onTestFinished } from 'vitest';
import { createClient } from '../../src/client/index.js';
import { envOf, muster } from '../support/cli.js';
import { grpcClient, refusal } from '../support/grpc.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';
import { SimCloud, simDefinition } from '../support/world/cloud.js';

const machines = [{ provisioner: 'local', type: 'process', cpu: 2, memory: '4Gi' }];
const pools = {
  cpu: { maxNodes: 5, machines, busyFrom: 'claims', labels: { for: 'tasks' }, reserved: { cpu: 0.5 } },
  other: { maxNodes: 5, machines },
};

/** Paused, so that no node launches, with one request in each pool. */
async function start(more: object = {}) {
  const service = await startInProcess({ config: { pools: { ...pools, ...more } } });
  const grpc = grpcClient(service.grpcAddress, service.token);
  const client = createClient(service);
  onTestFinished(async () => {
    grpc.close();
    client.close();
    await service.dispose();
  });
  await client.pause();
  const { id, nodes } = await client.scale({ pool: 'cpu', count: 2, ttl: '1h' });
  const other = await client.scale({ pool: 'other', count: 1 });
  const order = { id, kind: 'scale', pool: 'cpu', count: 2, requester: 'admin', expiresAt: nodes[0].expiresAt };
  const run = (line: string) => muster(line.split(' '), { env: envOf(service) });
  return { ...service, grpc, client, run, order, node: nodes[0], otherId: other.id };
}

async function startWithFloor() {
  const started = await start({ floored: { minNodes: 1, maxNodes: 1, machines } });
  const { id } = await waitFor(
    'the floor',
    async () => (await started.client.listOrders({ pool: 'floored' })).orders[0],
  );
  return { ...started, id };
}

describe('over HTTP', () => {
  it("a pool's orders are listed", async () => {
    const { request, order } = await start();
    expect((await request('GET', '/v1/orders?pool=cpu')).body).toEqual({ orders: [order] });
  });

  it('a cancellation is accepted with 202', async () => {
    const { request, order } = await start();
    const answer = await request('DELETE', `/v1/orders/${order.id}?force=true`);
    expect(answer).toMatchObject({ status: 202, body: { id: order.id, count: 0 } });
  });

  it.each([
    ['GET', '/v1/orders?pool=gpu', 404, 'gpu'],
    ['GET', '/v1/orders?kind=scale', 400, 'kind'],
    ['GET', '/v1/orders?pageToken=stale', 400, 'pageToken'],
    ['DELETE', '/v1/orders/nobody', 404, 'nobody'],
    ['DELETE', '/v1/orders/nobody?force=perhaps', 400, 'force'],
  ])('%s %s is %i, and names %s', async (method, path, status, cause) => {
    const { request } = await start();
    expect(await request(method, path)).toMatchObject({ status, body: { detail: expect.stringContaining(cause) } });
  });
});

describe('over gRPC', () => {
  it('orders are listed', async () => {
    const { grpc, order } = await start();
    expect(await grpc.call('ListOrders', { pool: 'cpu' })).toEqual({ orders: [order] });
  });

  it('an order is cancelled', async () => {
    const { grpc, client, order } = await start();
    await grpc.call('CancelOrder', { id: order.id, force: true });
    expect(await client.listNodes({ pool: 'cpu' })).toEqual({ nodes: [] });
  });

  it("a floor's cancellation is a failed precondition", async () => {
    const { grpc, id } = await startWithFloor();
    const expected = { status: 'FAILED_PRECONDITION', 'muster-code': 'wrong_state' };
    expect(await refusal(grpc.call('CancelOrder', { id }))).toMatchObject(expected);
  });

  it('a pool shows its orders', async () => {
    const { grpc } = await start();
    expect((await grpc.call('GetPool', { pool: 'cpu' })).orders).toEqual([{ kind: 'scale', count: 2 }]);
  });

  it('a node shows its order, its labels and its room', async () => {
    const { grpc, node, order } = await start();
    const expected = { orderId: order.id, labels: { for: 'tasks' }, allocatable: { cpu: 1.5, memoryMib: 4096 } };
    expect(await grpc.call('GetNode', { id: node.id })).toMatchObject(expected);
  });
});

describe('the client', () => {
  it('pages through orders', async () => {
    const { client, order, otherId } = await start();
    const ids: string[] = [];
    for await (const { id } of client.paginate('listOrders', { pageSize: 1 })) ids.push(id);
    expect(ids.sort()).toEqual([order.id, otherId].sort());
  });

  it('stops waiting for a request that is cancelled', async () => {
    const { client, order } = await start();
    await client.cancelOrder({ id: order.id });
    await expect(client.waitForNodes(order.id)).rejects.toMatchObject({ code: 'nodes_failed' });
  });
});

describe('the command line', () => {
  it('lists orders', async () => {
    const { run, order } = await start();
    const row = `${order.id} +cpu +scale +2 +admin +- +- +${order.expiresAt}`;
    expect((await run('orders list --pool cpu')).stdout).toMatch(new RegExp(`^ID .* EXPIRES\\n${row}\\n$`));
  });

  it('cancels several orders, and goes on past one that is refused', async () => {
    const { run, client, order, otherId } = await start();
    const outcome = await run(`orders cancel ${order.id} nobody ${otherId} --force`);
    expect(outcome).toMatchObject({ code: 1, stderr: expect.stringMatching(/^muster: nobody: /) });
    expect(await client.listOrders()).toEqual({ orders: [] });
  });

  it("shows a pool's orders", async () => {
    const { run } = await start();
    expect((await run('pools cpu')).stdout).toMatch(/Orders:\n +KIND +SOURCE +COUNT\n +scale +- +2\n/);
  });

  it('is refused once and for all where a money cap lacks a price', async () => {
    const cpu = { maxNodes: 1, maxCostPerHour: 1, machines: [{ provisioner: 'a', type: 'small' }] };
    const service = await startInProcess({
      clouds: [simDefinition({ a: new SimCloud({ callMs: 0, offers: { small: { cpu: 2 } } }) })],
      config: { server: { publicUrl: 'https://muster.test' }, provisioners: { a: { cloud: 'sim' } }, pools: { cpu } },
    });
    onTestFinished(service.dispose);
    await waitFor('the catalog', async () => (await service.request('GET', '/v1/pools/cpu')).body.machines[0].cpu);
    expect(await muster(['scale', 'cpu', '--add', '1'], { env: envOf(service) })).toMatchObject({
      code: 3,
      stderr: expect.stringMatching(/^muster: .*pools.cpu.maxCostPerHour.*\n$/),
    });
  });

  it('names the demand that keeps a node after --to 0', async () => {
    const { run, client } = await start();
    const tasks = [{ count: 1, cpu: 1, memory: '1Gi', labels: { for: 'tasks' } }];
    await client.putDemand({ source: 'nightly', tasks });
    expect((await run('scale cpu --to 0')).stderr).toContain('Pool cpu now wants 1 node, not 0: 1 for demand nightly.');
  });
});
