// What one caller does with its own order must not cost another its node.
import { describe, expect, it } from 'vitest';
import type { NodeView } from '../../src/service/operations/views.js';
import { ALICE, BOB, SMALL, startPool } from '../support/callers.js';
import { ADMIN, HOUR, MINUTE, type World } from '../support/world.js';

const pool = 'cpu';

describe("a node that has passed from a request to another caller's order", () => {
  async function start() {
    const callers = await startPool();
    const { world, order } = callers;
    const [node] = (await order(ALICE, 1, { ttl: '30m' })).nodes;
    world.model.setStock(1);
    await world.call('setSize', { pool, desired: 2 }, BOB);
    await world.run(35 * MINUTE);
    expect(await world.node(node.id)).toMatchObject({ state: 'registered', requester: 'bob' });
    return { ...callers, id: node.id };
  }

  it.each([false, true])('stays when its first caller deletes it, with force=%s', async (force) => {
    const { world, id, orders } = await start();
    expect(await world.call('deleteNode', { id, force }, ALICE)).toMatchObject({
      state: 'registered',
      message: 'It has passed from a request of alice to an order of bob, so nothing was deleted',
    });
    await world.run(10 * MINUTE);
    expect(await world.node(id)).toMatchObject({ state: 'registered' });
    expect(await orders()).toMatchObject([{ requester: 'bob', count: 1 }]);
  });

  it('is not drained by its first caller', async () => {
    const { world, id } = await start();
    await expect(world.call('drainNode', { id }, ALICE)).rejects.toMatchObject({ code: 'wrong_state' });
  });

  it.each([
    ['its new caller', BOB, false, 0],
    ['its first caller as an admin', { ...ALICE, role: 'admin' as const }, false, 0],
    ['its first caller with `replace`', ALICE, true, 1],
  ])('is deleted by %s', async (_, caller, replace, left) => {
    const { world, id, serving } = await start();
    await world.call('deleteNode', { id, replace }, caller);
    await world.run(HOUR);
    expect(await world.node(id)).toMatchObject({ state: 'terminated', reason: 'deleted' });
    expect(await serving()).toHaveLength(left);
  });
});

it.each(['ttl', 'cancelled'])('a silent, busy node that returns after its order ended (%s) drains', async (cause) => {
  const { world, order, claim, serving } = await startPool();
  await world.call('setSize', { pool, desired: 1 }, BOB);
  const [bobs] = await world.until('it to register', async () => (await serving()).length > 0 && serving());
  const { id, nodes } = await order(ALICE, 1, { ttl: cause === 'ttl' ? '30m' : '1d' });
  await claim(nodes[0]);
  const agent = world.agentOf(nodes[0]);
  agent.silent = true;
  await world.run(20 * MINUTE);
  if (cause === 'cancelled') await world.call('cancelOrder', { id }, ALICE);
  await world.run(20 * MINUTE);
  agent.silent = false;
  await world.run(10 * MINUTE);
  expect(await serving()).toMatchObject([{ id: bobs.id }]);
  expect(await world.node(nodes[0].id)).toMatchObject({ state: 'draining', reason: cause, requester: 'alice' });
});

it.each<[string, (world: World, node: NodeView) => unknown]>([
  ['is gone', (world, { instanceId }) => world.model.preempt(instanceId)],
  ['drains after a notice', (world, node) => (world.agentOf(node).noticeGiven = true)],
  ['drains for its silence', (world, node) => (world.agentOf(node).silent = true)],
])(
  'a lost node that %s, and whose place was given back, has no stand-in when the pool grows again',
  async (_, lose) => {
    const { world, resize, serving, claim } = await startPool();
    await resize(2);
    await world.run(20 * MINUTE);
    const [lost] = await serving();
    await claim(lost);
    await world.reload((file) => (file.provisioners.a.maxNodes = 1));
    lose(world, lost);
    await world.until('its loss', async () => (await serving()).length === 1);
    await resize(1);
    await world.reload((file) => delete file.provisioners.a.maxNodes);
    await world.call('setSize', { pool, desired: 2 }, BOB);
    await world.run(10 * MINUTE);
    await world.call('deleteNode', { id: lost.id }, ALICE);
    await world.run(10 * MINUTE);
    expect(await serving()).toHaveLength(2);
  },
);

it("a request that is cancelled by force lets the work of another caller's demand end", async () => {
  const { world, order } = await startPool();
  const { id } = await order(ALICE, 2);
  const tasks = [{ id: 'task', cpu: 2, memory: '1Gi' }];
  const [{ node }] = (await world.call('putDemand', { source: 'queue', tasks }, BOB)).assignments;
  await world.call('claimNode', { id: node, claim: 'task' }, BOB);
  await world.call('cancelOrder', { id, force: true }, ALICE);
  const { nodes } = await world.call('getRequest', { id });
  expect(nodes.map(({ state }) => state).sort()).toEqual(['draining', 'terminating']);
  expect(await world.node(node)).toMatchObject({ claims: ['task'] });
});

it('a silent node that a forced cancel has spared does not revive its request', async () => {
  const { world, order, orders } = await startPool();
  const { id, nodes } = await order(ALICE, 1, { names: ['head'] });
  await world.call('claimNode', { id: 'head', claim: 'task' }, BOB);
  world.agentOf(nodes[0]).silent = true;
  await world.run(20 * MINUTE);
  await world.call('cancelOrder', { id, force: true }, ALICE);
  world.agentOf(nodes[0]).silent = false;
  await world.run(10 * MINUTE);
  expect(await world.node('head')).toMatchObject({ state: 'draining', reason: 'cancelled' });
  expect(await orders()).toEqual([]);
});

describe.each([false, true])('a cancelled demand whose node another source shares, with force=%s,', (force) => {
  async function start() {
    const callers = await startPool({ machines: [{ ...SMALL, cpu: 8 }] });
    const { world, orders } = callers;
    const tasks = [{ id: 'task', cpu: 2, memory: '1Gi' }];
    await world.call('putDemand', { source: 'first', tasks, ttl: '1d' }, ALICE);
    const { assignments } = await world.call('putDemand', { source: 'second', tasks, ttl: '1d' }, BOB);
    await world.run(3 * MINUTE);
    expect(await world.nodes()).toMatchObject([{ requester: 'alice' }]);
    async function cancel() {
      const { id } = (await orders()).find(({ source }) => source === 'first');
      await world.call('cancelOrder', { id, force }, ALICE);
      await world.run(10 * MINUTE);
    }
    const claim = (caller) =>
      world.call('claimNode', { id: assignments[0].node, claim: 'task', cpu: 2, memory: '1Gi' }, caller);
    return { world, cancel, claim };
  }

  it('passes it to that source', async () => {
    const { world, cancel } = await start();
    await cancel();
    expect(await world.nodes({ state: 'all' })).toMatchObject([{ state: 'registered', requester: 'bob' }]);
  });

  it("lets that source's work end", async () => {
    const { world, cancel, claim } = await start();
    await claim(BOB);
    await world.call('putDemand', { source: 'second', tasks: [] }, BOB);
    await world.run(10 * MINUTE);
    await cancel();
    expect(await world.nodes()).toMatchObject([{ state: 'draining', claims: ['task'] }]);
  });
});

it.each([
  ['its caller', ALICE, ALICE],
  ['an admin', ADMIN, BOB],
])('a demand that %s cancels by force takes a claimed node', async (_, caller, claimer) => {
  const { world, demand, serving, orders } = await startPool();
  await demand(1, ALICE);
  await world.run(3 * MINUTE);
  const [{ id }] = await serving();
  await world.call('claimNode', { id, claim: 'job' }, claimer);
  await world.call('cancelOrder', { id: (await orders())[0].id, force: true }, caller);
  expect(await world.node(id)).toMatchObject({ state: 'terminating', reason: 'cancelled' });
});
