import { describe, expect, it } from 'vitest';
import type { Driver } from '../../src/ledger/driver.js';
import { ALICE, BOB, instancesOf, SMALL, startPool } from '../support/callers.js';
import { HOUR, MINUTE, SECOND, type World } from '../support/world.js';

const pool = 'cpu';
const SETTLED = 3 * MINUTE;

describe('the list of orders', () => {
  it('has a scale request under its id, with what was granted', async () => {
    const { world, orders } = await startPool({ maxNodes: 2 });
    const { id, createdAt } = await world.call('scale', { pool, count: 5, ttl: '1h' }, ALICE);
    const expiresAt = new Date(Date.parse(createdAt) + HOUR).toISOString();
    expect(await orders()).toEqual([{ id, kind: 'scale', pool, count: 2, requester: 'alice', expiresAt }]);
  });

  it('accounts for every node of a pool', async () => {
    const { world, order, resize, alert, claim, demand, serving, orders } = await startPool({ minNodes: 1 });
    await order(ALICE, 2);
    await resize(6);
    await alert('firing', 4);
    await world.run(SETTLED);
    for (const node of await serving()) await claim(node);
    await demand(5);
    await world.run(SETTLED);
    const nodes = await serving();
    const filled = (await orders()).map(({ id, kind }) => [kind, nodes.filter((node) => node.orderId === id).length]);
    expect(Object.fromEntries(filled)).toEqual({ floor: 1, scale: 2, size: 3, alert: 4, demand: 5 });
  });

  it("is summed in the pool's view", async () => {
    const { world, order } = await startPool();
    await order(ALICE, 2);
    await order(BOB, 1);
    expect((await world.pool()).orders).toEqual([{ kind: 'scale', count: 3 }]);
  });

  it('has one size order, however often the size is raised', async () => {
    const { resize, orders } = await startPool();
    for (const size of [1, 3, 4]) await resize(size);
    expect(await orders()).toMatchObject([{ kind: 'size', count: 4 }]);
  });

  it('has a demand that only borrows nodes', async () => {
    const { order, demand, orders } = await startPool();
    await order(ALICE, 1);
    await demand(1, BOB);
    expect(await orders()).toContainEqual(
      expect.objectContaining({ kind: 'demand', source: 'queue', requester: 'bob' }),
    );
  });

  it('leaves out an order whose nodes were all given back', async () => {
    const { world, order, orders } = await startPool();
    const { nodes } = await order(ALICE, 1);
    await world.call('deleteNode', { id: nodes[0].id });
    expect(await orders()).toEqual([]);
  });

  it('comes in pages, with each order once', async () => {
    const { world } = await startPool();
    const made: string[] = [];
    for (let count = 0; count < 5; count++) made.push((await world.call('scale', { pool, count: 1 })).id);
    const pages: string[][] = [];
    let pageToken: string | undefined;
    do {
      const page = await world.call('listOrders', { pageSize: 2, pageToken });
      pages.push(page.orders.map(({ id }) => id));
      pageToken = page.nextPageToken;
    } while (pageToken);
    expect(pages.map((page) => page.length)).toEqual([2, 2, 1]);
    expect(pages.flat().sort()).toEqual(made.sort());
  });

  it('refuses a pool that does not exist', async () => {
    const { world } = await startPool();
    await expect(world.call('listOrders', { pool: 'gpu' })).rejects.toMatchObject({ code: 'pool_not_found' });
  });
});

it("a node shows its order, its image, its pool's labels and the room that tasks have on it", async () => {
  const { order } = await startPool({ labels: { arch: 'amd64' }, reserved: { cpu: 0.25, memory: '1Gi' } });
  const { id, nodes } = await order(ALICE, 1);
  const allocatable = { cpu: 1.75, memoryMib: 3072, gpu: 0 };
  expect(nodes[0]).toMatchObject({ orderId: id, image: 'base', labels: { arch: 'amd64' }, allocatable });
});

describe('a replacement', () => {
  it('that has ended drops out of its request after many more, and the first node never does', async () => {
    const { world, order, preempt } = await startPool();
    const request = await order(ALICE, 1);
    const nodes = [...request.nodes];
    while (nodes.length < 30) {
      await world.run(15 * MINUTE);
      nodes.push(await preempt(nodes.at(-1)));
    }
    const shown = await world.call('getRequest', { id: request.id });
    expect(shown.state).toBe('ready');
    expect(shown.nodes.map(({ id }) => id)).toEqual([nodes[0], ...nodes.slice(-22)].map(({ id }) => id));
  });

  type Pool = Awaited<ReturnType<typeof startPool>>;
  type Loss = (pool: Pool, node: { id: string; instanceId?: string }) => unknown;

  it.each<[string, object, Loss]>([
    ['is preempted', {}, ({ world }, node) => world.model.preempt(node.instanceId as string)],
    ['is deleted by hand', {}, ({ world }, node) => world.model.remove(node.instanceId as string)],
    ['is stopped', {}, ({ world }, node) => world.model.stop(node.instanceId as string)],
    ['falls silent', {}, ({ world }, node) => (world.agentOf(node).silent = true)],
    ['is deleted with replace', {}, ({ world }, { id }) => world.call('deleteNode', { id, replace: true }, BOB)],
    ['reaches maxAge', { maxAge: '30m' }, () => {}],
    ['drifts', { onDrift: 'replace' }, ({ world }) => world.reload((file) => (file.provisioners.a.image = 'new'))],
  ])('inherits the order of a node that %s', async (_, settings, lose) => {
    const started = await startPool(settings);
    const { id, nodes } = await started.order(ALICE, 1, { ttl: '1d', annotations: { job: 'align' } });
    const [first] = nodes;
    await lose(started, first);
    const next = await started.world.until('a replacement', async () =>
      (await started.serving()).find((node) => node.id !== first.id),
    );
    const inherited = { orderId: id, requestId: id, requester: 'alice', annotations: { job: 'align' } };
    expect(next).toMatchObject({ ...inherited, expiresAt: first.expiresAt });
    expect((await started.world.call('getRequest', { id })).nodes.map((node) => node.id)).toContain(next.id);
  });

  it('does not make a failed request ready', async () => {
    const { world, serving } = await startPool();
    world.onAgent = (agent) => (agent.failingStep = world.agents.size === 1 ? 'install' : undefined);
    const { id } = await world.call('scale', { pool, count: 1 });
    await world.until('a replacement', async () => (await serving()).length);
    expect(await world.call('getRequest', { id })).toMatchObject({ state: 'failed', granted: 1 });
  });

  it("is paid for by its order's requester", async () => {
    const { world, order, preempt } = await startPool();
    await preempt((await order(ALICE, 1)).nodes[0]);
    expect((await world.call('getCost', {})).byRequester).toMatchObject([{ name: 'alice' }]);
  });

  it.each([
    ['a named node', { names: ['one', 'two'] }],
    ["a gang's member", { gang: true }],
  ])('is not made for %s, whose place is given back', async (_, more) => {
    const { world, order, orders } = await startPool();
    const { nodes } = await order(ALICE, 2, more);
    world.model.preempt(nodes[0].instanceId as string);
    await world.run(10 * MINUTE);
    expect(world.model.all).toHaveLength(2);
    expect(await orders()).toMatchObject([{ count: 1 }]);
  });
});

describe('deleting a node', () => {
  it('gives back one place, however often it is repeated', async () => {
    const { world, order, running } = await startPool();
    const [first, ...others] = (await order(ALICE, 3)).nodes;
    for (const wait of [0, SECOND, SETTLED, SETTLED]) {
      await world.call('deleteNode', { id: first.id });
      await world.run(wait);
    }
    expect(running().sort()).toEqual(instancesOf(...others).sort());
  });

  it('that was lost drains its replacement, and no other node of the order', async () => {
    const { world, order, preempt, running } = await startPool();
    const [lost, other] = (await order(ALICE, 2)).nodes;
    await preempt(lost);
    await world.run(SETTLED);
    await world.call('deleteNode', { id: lost.id });
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(other));
  });

  it("that was lost drains its replacement's replacement", async () => {
    const { world, order, preempt, running } = await startPool();
    const [lost, other] = (await order(ALICE, 2)).nodes;
    await preempt(await preempt(lost));
    await world.call('deleteNode', { id: lost.id });
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(other));
  });

  it.each(['first', 'last'])('and its replacement, with the lost one %s, gives back one place', async (turn) => {
    const { world, order, preempt, running } = await startPool();
    const [lost, other] = (await order(ALICE, 2)).nodes;
    const both = [lost, await preempt(lost)];
    for (const { id } of turn === 'first' ? both : both.reverse()) await world.call('deleteNode', { id });
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(other));
  });

  it("that was lost waits for its replacement's work", async () => {
    const { world, order, preempt, claim } = await startPool();
    const [lost] = (await order(ALICE, 1)).nodes;
    const replacement = await preempt(lost);
    await claim(replacement);
    await world.call('deleteNode', { id: lost.id });
    await world.run(HOUR);
    expect(await world.node(replacement.id)).toMatchObject({ state: 'draining' });
  });

  it('that was lost ends the wait for a replacement that the cloud has no stock for', async () => {
    const { world, order } = await startPool();
    const [lost] = (await order(ALICE, 1)).nodes;
    world.model.setStock(0);
    world.model.preempt(lost.instanceId as string);
    await world.run(5 * MINUTE);
    await world.call('deleteNode', { id: lost.id });
    world.model.setStock(9);
    await world.run(HOUR);
    expect(world.model.all).toHaveLength(1);
  });

  it("that a shrink has already taken leaves another caller's node", async () => {
    const { world, order, claim, release, resize, running } = await startPool();
    const [kept] = (await order(ALICE, 1)).nodes;
    const [taken] = (await order(BOB, 1)).nodes;
    await claim(kept);
    await resize(1);
    await release(kept);
    await world.call('deleteNode', { id: taken.id }, BOB);
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(kept));
  });

  it.each(['alert', 'demand'])("of an %s's order changes no count, so it is replaced", async (kind) => {
    const { world, order, claim, alert, demand, serving, running } = await startPool();
    const [own] = (await order(ALICE, 1)).nodes;
    await claim(own);
    await (kind === 'alert' ? alert('firing', 1) : demand(1));
    const held = await world.until('its node', async () => (await serving()).find(({ id }) => id !== own.id));
    await world.call('deleteNode', { id: held.id });
    await world.run(SETTLED);
    expect(await world.pool()).toMatchObject({ requested: 1, desired: 2 });
    expect(running()).toEqual([own.instanceId, world.model.all[2].id]);
  });

  it('of the floor has it replaced', async () => {
    const { world, serving, running } = await startPool({ minNodes: 1 });
    await world.run(SETTLED);
    await world.call('deleteNode', { id: (await serving())[0].id });
    await world.run(SETTLED);
    expect(running()).toEqual([world.model.all[1].id]);
  });

  it.each([
    [{}, { force: 'false', replace: 'false' }],
    [{ force: true }, { force: 'true', replace: 'false' }],
    [{ replace: true }, { force: 'false', replace: 'true' }],
  ])('with %o is in the audit log, with who did it', async (flags, details) => {
    const { world, order, audit } = await startPool();
    const [{ id }] = (await order(ALICE, 1)).nodes;
    await world.call('deleteNode', { id, ...flags }, BOB);
    expect(await audit('type=node.deleted')).toMatchObject([{ actor: 'bob', nodeId: id, details }]);
  });

  it('reads in the audit log as no drain does', async () => {
    const { world, order, audit } = await startPool();
    const [{ id }] = (await order(ALICE, 1)).nodes;
    await world.call('drainNode', { id }, BOB);
    expect(await audit('type=node.deleted')).toEqual([]);
  });
});

describe('a ttl', () => {
  it("leaves another caller's node, after its own was lost and the replacement deleted", async () => {
    const { world, order, preempt, running } = await startPool();
    const [kept] = (await order(ALICE, 1)).nodes;
    const [lost] = (await order(BOB, 1, { ttl: '1h' })).nodes;
    await world.call('deleteNode', { id: (await preempt(lost)).id }, BOB);
    await world.run(2 * HOUR);
    expect(running()).toEqual(instancesOf(kept));
  });

  it("drains its own busy replacement, and not another caller's idle node", async () => {
    const { world, order, preempt, claim } = await startPool();
    const [kept] = (await order(ALICE, 1)).nodes;
    const replacement = await preempt((await order(BOB, 1, { ttl: '1h' })).nodes[0]);
    await claim(replacement);
    await world.run(2 * HOUR);
    expect(await world.nodes()).toMatchObject([
      { id: kept.id, state: 'registered' },
      { id: replacement.id, state: 'draining', reason: 'ttl' },
    ]);
  });

  it.each([
    ['before', 10 * MINUTE],
    ['after', 2 * HOUR],
  ])("leaves nothing when an alert's busy node outlasts its alert, which ends %s it", async (_, alertLasts) => {
    const { world, order, alert, serving, claim, release, running } = await startPool();
    const [own] = (await order(ALICE, 1, { ttl: '1h' })).nodes;
    await alert('firing', 1);
    const held = await world.until('its node', async () => (await serving()).find(({ id }) => id !== own.id));
    await claim(held);
    await world.run(alertLasts);
    await alert('resolved', 1);
    await world.run(10 * MINUTE);
    await release(held);
    await world.run(2 * HOUR);
    expect(running()).toEqual([]);
  });

  it('ends nodes that never launched', async () => {
    const { world } = await startPool();
    world.model.setStock(0);
    await world.call('scale', { pool, count: 2, ttl: '10m' });
    await world.run(11 * MINUTE);
    world.model.setStock(9);
    await world.run(HOUR);
    expect(world.model.all).toEqual([]);
  });

  it('is in the audit log once', async () => {
    const { world, order, audit } = await startPool();
    await order(ALICE, 2, { ttl: '10m' });
    await world.run(HOUR);
    expect(await audit('type=order.expired')).toMatchObject([{ pool }]);
  });
});

describe('setting the size', () => {
  it('to 0 keeps the one node that a demand counts on, and buys none', async () => {
    const { world, order, demand, resize } = await startPool();
    await order(ALICE, 2);
    await demand(1);
    await resize(0);
    await world.run(10 * MINUTE);
    expect(world.model.liveCount()).toBe(1);
    expect(world.model.all).toHaveLength(2);
  });

  it.each([false, true])('names the demand that holds a node, with dryRun %s', async (dryRun) => {
    const { world, order, demand } = await startPool();
    await order(ALICE, 2);
    await demand(1);
    const answer = await world.call('setSize', { pool, desired: 0, dryRun });
    expect(answer).toMatchObject({ desired: 1, orders: [{ kind: 'demand', source: 'queue', count: 1 }] });
  });

  it("leaves the floor's and an alert's nodes, and names both", async () => {
    const { order, alert, resize } = await startPool({ minNodes: 1 });
    await order(ALICE, 2);
    await alert('firing', 3);
    const { orders } = await resize(0);
    expect(Object.fromEntries(orders.map(({ kind, count }) => [kind, count]))).toEqual({ floor: 1, alert: 3 });
  });

  it("takes the idle node, whoever's it is", async () => {
    const { world, order, claim, resize, orders, running } = await startPool();
    await order(ALICE, 1);
    const busy = await order(BOB, 1);
    await order(ALICE, 1);
    await claim(busy.nodes[0]);
    await resize(1);
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(...busy.nodes));
    expect(await orders()).toMatchObject([{ id: busy.id, count: 1 }]);
  });

  it('takes at once the nodes that wait out their idleTimeout after an alert', async () => {
    const { world, alert, resize, running } = await startPool({ idleTimeout: '1h' });
    await alert('firing', 2);
    await world.run(SETTLED);
    await alert('resolved', 2);
    await world.run(SETTLED);
    expect(running()).toHaveLength(2);
    await resize(0);
    await world.run(SETTLED);
    expect(running()).toEqual([]);
  });

  it('empties a pool of more nodes than one commit takes', async () => {
    const { world, resize } = await startPool({ maxNodes: 2000 });
    await world.call('pause', {});
    await world.call('scale', { pool, count: 1200 });
    expect(await resize(0)).toMatchObject({ desired: 0, counts: { pending: 0 }, orders: [] });
  });
});

it('idleTimeout gives back one place for each idle node', async () => {
  const { world, order, claim, orders } = await startPool({ idleTimeout: '10m' });
  const { id, nodes } = await order(ALICE, 3);
  await claim(nodes[1]);
  await world.run(HOUR);
  expect(await orders()).toMatchObject([{ id, count: 1 }]);
  expect(world.model.all).toHaveLength(3);
});

describe('a node that its order gives up', () => {
  /** Alice's node fills the provisioner's cap, and Bob's order has lost its own. So Bob lacks one, as any other would. */
  async function scarce(more: object = {}, bobsPool = pool) {
    const started = await startPool({}, { pools: { other: { maxNodes: 1, machines: [SMALL] } } });
    const { world, order } = started;
    const { id, nodes } = await order(ALICE, 1, { ttl: '30m', annotations: { job: 'first' }, ...more });
    const bobs = await order(BOB, 1, { pool: bobsPool, annotations: { team: 'second' } });
    await world.reload((file) => (file.provisioners.a.maxNodes = 1));
    world.model.preempt(bobs.nodes[0].instanceId as string);
    await world.run(SETTLED);
    return { ...started, id, node: nodes[0], bobsId: bobs.id };
  }

  it('passes to an order that lacks one, and then shows that order', async () => {
    const { world, node, bobsId } = await scarce();
    await world.run(HOUR);
    const [only, ...others] = await world.nodes();
    expect(only).toMatchObject({ id: node.id, state: 'registered', orderId: bobsId, requester: 'bob' });
    expect(only.annotations).toEqual({ team: 'second' });
    expect(only.expiresAt).toBeUndefined();
    expect(others).toEqual([]);
  });

  it('shows in the request that it passes to', async () => {
    const { world, node, bobsId } = await scarce();
    await world.run(HOUR);
    expect((await world.call('getRequest', { id: bobsId })).nodes.map(({ id }) => id)).toContain(node.id);
  });

  it('has its passing in the audit log', async () => {
    const { world, node, audit } = await scarce();
    await world.run(HOUR);
    expect(await audit('type=node.passed')).toMatchObject([{ nodeId: node.id }]);
  });

  it("takes the place of an alert's node that a stockout holds up", async () => {
    const { world, order, alert, running } = await startPool();
    const { nodes } = await order(ALICE, 1, { ttl: '30m' });
    world.model.setStock(1);
    await alert('firing', 1);
    await world.run(HOUR);
    expect(running()).toEqual(instancesOf(nodes[0]));
    expect(await world.nodes()).toHaveLength(1);
  });

  it('passes to a demand whose plan counts on it', async () => {
    const { world, order, demand, running } = await startPool();
    const [node] = (await order(ALICE, 1, { ttl: '30m' })).nodes;
    await demand(1, BOB);
    await world.run(HOUR);
    expect(running()).toEqual(instancesOf(node));
    expect(await world.node(node.id)).toMatchObject({ state: 'registered', requester: 'bob' });
  });

  it('passes to the floor when minNodes was raised over it', async () => {
    const { world, order, running } = await startPool();
    const { nodes } = await order(ALICE, 1, { ttl: '30m' });
    await world.reload((file) => (file.pools.cpu.minNodes = 1));
    await world.run(HOUR);
    expect(running()).toEqual(instancesOf(...nodes));
  });

  it.each([
    ['is named', { names: ['named'] }],
    ['is in a gang', { gang: true }],
  ])('does not pass to a scale order if it %s', async (_, more) => {
    const { world, node } = await scarce(more);
    await world.run(HOUR);
    expect(await world.node(node.id)).toMatchObject({ state: 'terminated', reason: 'ttl' });
  });

  it('passes neither to a scale order nor to an alert while it is busy and its ttl has ended', async () => {
    const { world, id, node, claim, alert } = await scarce();
    await claim(node);
    await alert('firing', 1);
    await world.run(HOUR);
    expect(await world.node(node.id)).toMatchObject({ state: 'draining', orderId: id });
  });

  it('does not pass when a caller deletes it', async () => {
    const { world, node } = await scarce();
    await world.call('deleteNode', { id: node.id });
    await world.run(SETTLED);
    expect(await world.node(node.id)).toMatchObject({ state: 'terminated' });
  });

  it.each([
    [false, 'registered'],
    [true, 'terminated'],
  ])('by a cancellation with force %s ends up %s', async (force, state) => {
    const { world, id, node } = await scarce();
    await world.call('cancelOrder', { id, force });
    await world.run(SETTLED);
    expect(await world.node(node.id)).toMatchObject({ state });
  });

  it("does not pass to another pool's order", async () => {
    const { world, node } = await scarce({}, 'other');
    await world.run(HOUR);
    expect(await world.node(node.id)).toMatchObject({ state: 'terminated' });
  });

  it("is swapped for the floor's idle node if it is busy", async () => {
    const { world, alert, serving, claim, running } = await startPool({ minNodes: 1 });
    await world.run(SETTLED);
    await alert('firing', 1);
    await world.run(SETTLED);
    const [, held] = await serving();
    await claim(held);
    await alert('resolved', 1);
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(held));
    expect(await world.node(held.id)).toMatchObject({ state: 'registered' });
  });

  it("is never swapped for a scale order's node", async () => {
    const { world, order, alert, serving, claim } = await startPool();
    const { id, nodes } = await order(ALICE, 1);
    await alert('firing', 1);
    await world.run(SETTLED);
    await claim((await serving())[1]);
    await alert('resolved', 1);
    await world.run(HOUR);
    expect(await serving()).toMatchObject([{ id: nodes[0].id, orderId: id }]);
  });
});

describe('undraining', () => {
  it('does not register a node that never did', async () => {
    const { world, resize } = await startPool({ registerOn: 'scheduler', bootstrap: { busyCheck: 'busy' } });
    await resize(1);
    await world.run(2 * MINUTE);
    await resize(0);
    const [{ id, state }] = await world.nodes();
    expect(state).toBe('draining');
    await resize(1);
    expect(await world.nodes()).toMatchObject([{ id, state: 'pending' }]);
    await world.run(20 * MINUTE);
    expect(await world.node(id)).toMatchObject({ reason: 'registration_timeout' });
  });

  it('puts a node in service that was registered while it drained', async () => {
    const { world, resize } = await startPool({ registerOn: 'scheduler', bootstrap: { busyCheck: 'busy' } });
    await resize(1);
    await world.run(2 * MINUTE);
    await resize(0);
    const [{ id }] = await world.nodes();
    expect(await world.call('registerNode', { id })).toMatchObject({ state: 'draining' });
    await resize(1);
    expect(await world.nodes()).toMatchObject([{ id, state: 'registered' }]);
  });

  it('leaves a request failed whose node is registered only in its drain', async () => {
    const { world } = await startPool({ registerOn: 'scheduler', bootstrap: { busyCheck: 'busy' } });
    world.onAgent = (agent) => (agent.busy = true);
    const { id, nodes } = await world.call('scale', { pool, count: 1 });
    await world.run(20 * MINUTE);
    expect(await world.call('registerNode', { id: nodes[0].id })).toMatchObject({ reason: 'registration_timeout' });
    expect(await world.call('getRequest', { id })).toMatchObject({ state: 'failed' });
  });

  it.each([false, true])('is refused once its boot has failed (in a drain: %s)', async (isDraining) => {
    const { world, claim, resize, serving } = await startPool({ registerOn: 'running', idleTimeout: '1d' });
    world.onAgent = (agent) => (agent.silent = true);
    await world.call('putDemand', { source: 'queue', tasks: [{ cpu: 2, memory: '1Gi' }] });
    const [node] = await world.until('it to register', async () => (await serving()).length > 0 && serving());
    await claim(node);
    if (isDraining) await world.reload((file) => (file.pools.cpu.maxNodes = 0));
    world.onAgent = () => {};
    Object.assign(world.agentOf(node), { failingStep: 'install', silent: false });
    await world.run(MINUTE);
    await world.reload((file) => (file.pools.cpu.maxNodes = 20));
    await resize(2);
    await world.run(SETTLED);
    await expect(world.call('undrainNode', { id: node.id })).rejects.toThrow('its boot failed');
    expect(await world.node(node.id)).toMatchObject({ state: 'draining', reason: 'boot_failed' });
  });

  type Pool = Awaited<ReturnType<typeof startPool>>;

  it.each<[string, (pool: Pool, order: string, node: string) => Promise<unknown>]>([
    ['a deletion', ({ world }, _, id) => world.call('deleteNode', { id })],
    ['a resize', ({ resize }) => resize(0)],
    ['a cancellation', ({ world }, id) => world.call('cancelOrder', { id })],
    ['a ttl', ({ world }) => world.run(HOUR)],
  ])('after %s returns the place to its own order', async (_, giveBack) => {
    const started = await startPool();
    const { world, order, claim, release, orders, serving } = started;
    const { id, nodes } = await order(ALICE, 1, { ttl: '30m' });
    await claim(nodes[0]);
    await giveBack(started, id, nodes[0].id);
    await world.call('undrainNode', { id: nodes[0].id }, BOB);
    await release(nodes[0]);
    await world.run(10 * MINUTE);
    expect(await orders()).toMatchObject([{ id, count: 1, requester: 'alice' }]);
    expect(await serving()).toMatchObject([{ id: nodes[0].id, orderId: id }]);
  });

  it('keeps a ttl that is still to come', async () => {
    const { world, order, claim, release, running } = await startPool();
    const [node] = (await order(ALICE, 1, { ttl: '30m' })).nodes;
    await claim(node);
    await world.call('deleteNode', { id: node.id });
    await world.call('undrainNode', { id: node.id });
    await release(node);
    await world.run(HOUR);
    expect(running()).toEqual([]);
  });

  it('a node that was drained by hand changes no count', async () => {
    const { world, order, orders } = await startPool();
    const [{ id }] = (await order(ALICE, 2)).nodes;
    await world.call('drainNode', { id });
    for (let repeat = 0; repeat < 2; repeat++) await world.call('undrainNode', { id });
    expect(await orders()).toMatchObject([{ count: 2 }]);
  });

  it('a busy node that was replaced sheds the idle replacement', async () => {
    const { world, order, claim, running } = await startPool();
    const [node] = (await order(ALICE, 1)).nodes;
    await claim(node);
    await world.call('deleteNode', { id: node.id, replace: true });
    await world.run(SETTLED);
    await world.call('undrainNode', { id: node.id });
    await world.run(SETTLED);
    expect(running()).toEqual(instancesOf(node));
  });

  it('the node of an alert that has ended makes no order', async () => {
    const { world, alert, serving, claim, release, running } = await startPool();
    await alert('firing', 1);
    await world.run(SETTLED);
    const [node] = await serving();
    await claim(node);
    await alert('resolved', 1);
    await world.run(MINUTE);
    await world.call('undrainNode', { id: node.id });
    await release(node);
    await world.run(HOUR);
    expect(running()).toEqual([]);
  });
});

describe('cancelling an order', () => {
  it('answers with the order, at a count of 0', async () => {
    const { world, order } = await startPool();
    const { id } = await order(ALICE, 2);
    expect(await world.call('cancelOrder', { id })).toMatchObject({ id, kind: 'scale', count: 0, requester: 'alice' });
  });

  it("takes its nodes and their replacements, and nobody else's", async () => {
    const { world, order, preempt, running } = await startPool();
    const kept = await order(ALICE, 1);
    const { id, nodes } = await order(BOB, 2);
    await preempt(nodes[0]);
    for (const wait of [0, SETTLED, SETTLED]) {
      await world.call('cancelOrder', { id }, BOB);
      await world.run(wait);
    }
    expect(running()).toEqual(instancesOf(...kept.nodes));
  });

  it('waits for a busy node, until it is repeated with force', async () => {
    const { world, order, claim, running } = await startPool();
    const { id, nodes } = await order(ALICE, 2);
    await claim(nodes[1]);
    await world.call('cancelOrder', { id });
    await world.run(HOUR);
    expect(running()).toEqual(instancesOf(nodes[1]));
    await world.call('cancelOrder', { id, force: true });
    await world.run(SETTLED);
    expect(running()).toEqual([]);
  });

  it('goes through a pause, as any deletion that a caller asks for', async () => {
    const { world, order, running } = await startPool();
    const { id } = await order(ALICE, 1);
    await world.call('pause', {});
    await world.call('cancelOrder', { id });
    await world.run(SETTLED);
    expect(running()).toEqual([]);
  });

  it('is in the audit log once, with who did it', async () => {
    const { world, order, audit } = await startPool();
    const { id } = await order(ALICE, 1);
    for (let repeat = 0; repeat < 2; repeat++) await world.call('cancelOrder', { id }, BOB);
    expect(await audit('type=order.cancelled')).toMatchObject([{ actor: 'bob', pool }]);
  });

  it.each(['size', 'alert'])('of the kind %s takes its nodes', async (kind) => {
    const { world, resize, alert, orders, running } = await startPool();
    await (kind === 'size' ? resize(2) : alert('firing', 2));
    await world.run(SETTLED);
    await world.call('cancelOrder', { id: (await orders())[0].id });
    await world.run(HOUR);
    expect(running()).toEqual([]);
  });

  it("of a demand withdraws its source's list in every pool, and no other source's", async () => {
    const other = { maxNodes: 5, labels: { disk: 'fast' }, machines: [{ ...SMALL, costPerHour: 0.2 }] };
    const { world, demand } = await startPool({}, { pools: { other } });
    const task = { count: 1, cpu: 2, memory: '1Gi' };
    await world.call('putDemand', { source: 'wide', ttl: '1d', tasks: [task, { ...task, labels: { disk: 'fast' } }] });
    await demand(1, BOB, 'kept');
    await world.run(SETTLED);
    const [{ id }] = (await world.call('listOrders', { pool: 'other' })).orders.filter(
      ({ source }) => source === 'wide',
    );
    await world.call('cancelOrder', { id });
    await world.run(HOUR);
    expect(await world.nodes()).toMatchObject([{ pool, requester: 'bob' }]);
  });

  it('is refused for the floor', async () => {
    const { world, orders } = await startPool({ minNodes: 1 });
    await world.run(MINUTE);
    const [{ id }] = await orders();
    await expect(world.call('cancelOrder', { id })).rejects.toMatchObject({
      code: 'wrong_state',
      message: expect.stringContaining('minNodes'),
    });
  });

  it('is refused for an unknown id', async () => {
    const { world } = await startPool();
    await expect(world.call('cancelOrder', { id: 'none' })).rejects.toMatchObject({ code: 'not_found' });
  });

  it('is refused to a viewer', async () => {
    const { world, order } = await startPool();
    const { id } = await order(ALICE, 1);
    const refusal = world.call('cancelOrder', { id }, { name: 'eye', role: 'viewer' });
    await expect(refusal).rejects.toMatchObject({ code: 'forbidden' });
  });
});

describe('a large pool', () => {
  /** docs/architecture.md promises about 500 in a write. Retiring, draining and removing may share a commit. */
  const MOST_IN_A_COMMIT = 3 * 500;

  /** Its nodes have no agents, whose heartbeats would only slow the test. */
  async function startLarge(nodes: number) {
    const rateLimits = { instances: { burst: nodes, perSecond: nodes } };
    const callers = await startPool(
      { maxNodes: nodes, registerOn: 'running', bootstrap: { mode: 'inline' } },
      { provisioners: { a: { rateLimits } } },
      // A launch is one commit, however large.
      { clouds: { a: { maxBatch: 100 } } },
    );
    const { world } = callers;
    await callers.resize(nodes);
    await world.until('all to register', async () => (await world.pool()).counts.registered === nodes);
    return callers;
  }

  /** From now on: how many nodes each commit inserts or changes, as the database itself sees it. */
  function changesByCommit({ sqlite, database }: World) {
    const changed = new Set<string>();
    const commits: number[] = [];
    sqlite.function('touched', (id) => void changed.add(id));
    for (const action of ['insert', 'update'])
      sqlite.exec(`create temp trigger on_${action} after ${action} on nodes begin select touched(new.id); end`);
    database.onCommit = () => {
      commits.push(changed.size);
      changed.clear();
    };
    return commits;
  }

  const sum = (counts: number[]) => counts.reduce((total, count) => total + count, 0);

  it('is emptied in commits of bounded size', async () => {
    const { world, resize } = await startLarge(2000);
    const commits = changesByCommit(world);
    await resize(0);
    await world.until('all to go', async () => Object.values((await world.pool()).counts).every((nodes) => !nodes));
    expect(sum(commits)).toBeGreaterThanOrEqual(2000);
    expect(Math.max(...commits)).toBeLessThanOrEqual(MOST_IN_A_COMMIT);
  });

  it('is emptied of waiting nodes in commits of bounded size', async () => {
    const { world, resize } = await startPool({ maxNodes: 6000 });
    await world.call('pause', {});
    await world.call('scale', { pool, count: 6000 });
    const commits = changesByCommit(world);
    await resize(0);
    expect(sum(commits)).toBe(6000);
    // About 2,000 in a write. The caller's write and the loop's may share a commit.
    expect(Math.max(...commits)).toBeLessThanOrEqual(2 * 2000);
  });

  it('records the loss of all its nodes in commits of bounded size', async () => {
    const { world, running } = await startLarge(2000);
    world.model.setStock(0);
    const commits = changesByCommit(world);
    for (const id of running()) world.model.preempt(id);
    await world.until('every loss to be recorded', async () => {
      const { registered, draining, terminating } = (await world.pool()).counts;
      return registered + draining + terminating === 0;
    });
    expect(sum(commits)).toBeGreaterThanOrEqual(2000);
    expect(Math.max(...commits)).toBeLessThanOrEqual(MOST_IN_A_COMMIT);
  });

  it('reads no more rows than a small one to shrink by one', async () => {
    async function rowsRead(nodes: number) {
      const { world, resize } = await startLarge(nodes);
      const { driver } = world.database;
      let rows = 0;
      const counting =
        (run: Driver['read']): Driver['read'] =>
        (fn) =>
          run((query) =>
            fn(async (sql, parameters) => {
              const answer = await query(sql, parameters);
              rows += answer.length;
              return answer;
            }),
          );
      world.database.driver = { ...driver, read: counting(driver.read), transact: counting(driver.transact) };
      await resize(nodes - 1);
      world.database.driver = driver;
      expect((await world.pool()).counts.registered).toBe(nodes - 1);
      return rows;
    }
    const small = await rowsRead(20);
    expect(small).toBeGreaterThan(0);
    expect(await rowsRead(2000)).toBe(small);
  });
});
