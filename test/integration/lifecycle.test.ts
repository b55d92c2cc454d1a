import { describe, expect, it } from 'vitest';
import type { NodeView } from '../../src/service/operations/views.js';
import { createWorld, HOUR, MINUTE, SECOND, type World } from '../support/world.js';

const pool = 'cpu';
const start = (cpu: object = {}) => createWorld({ config: { pools: { cpu: { maxNodes: 20, ...cpu } } } });
const checked = { bootstrap: { busyCheck: 'pgrep job' } };
const states = async (world: World, nodes: { id: string }[]) => {
  const all = await world.nodes({ state: 'all' });
  return nodes.map(({ id }) => all.find((node) => node.id === id)?.state);
};
const hold = (world: World, nodes: number, ttl = HOUR) =>
  world.settle(world.muster.host.write((edit) => edit.setHold({ kind: 'alert', source: 'alert', pool, nodes, ttl })));

describe('shrinking', () => {
  it('takes unlaunched nodes, then booting ones, then idle ones, and drains the busy', async () => {
    const world = await start();
    const [busy, idle] = await world.grow(pool, 2);
    await world.call('claimNode', { id: busy.id, claim: 'job-1' });
    world.model.behaviour.bootMs = HOUR;
    const [booting] = (await world.call('scale', { pool, count: 1 })).nodes;
    await world.run(SECOND);
    await world.call('pause', {});
    const [unlaunched] = (await world.call('scale', { pool, count: 1 })).nodes;
    const order = [unlaunched, booting, idle, busy];
    for (const desired of [3, 2, 1]) {
      await world.call('setSize', { pool, desired });
      await world.run(MINUTE);
      expect((await states(world, order)).lastIndexOf('terminated')).toBe(3 - desired);
    }
    await world.call('setSize', { pool, desired: 0 });
    await world.run(HOUR);
    expect(await world.node(busy.id)).toMatchObject({ state: 'draining', message: 'Waiting for the claims job-1' });
    await world.call('claimNode', { id: busy.id, claim: 'job-1', ttl: '1m' });
    await expect(world.call('claimNode', { id: busy.id, claim: 'job-2' })).rejects.toMatchObject({
      code: 'wrong_state',
    });
    await world.run(2 * MINUTE);
    expect(world.model.liveCount()).toBe(0);
  });

  it('follows a lowered maxNodes, and lowers the size once for each deletion', async () => {
    const world = await start();
    await world.grow(pool, 6);
    await world.reload((config) => (config.pools.cpu.maxNodes = 3));
    await world.run(MINUTE);
    const [node] = await world.nodes();
    for (const force of [false, true, true]) await world.call('deleteNode', { id: node.id, force });
    await world.run(MINUTE);
    expect([(await world.pool()).desired, world.model.liveCount()]).toEqual([2, 2]);
  });

  it('keeps the size with replace, and takes a busy node only by force', async () => {
    const world = await start();
    const [node] = await world.grow(pool, 1);
    await world.call('claimNode', { id: node.name, claim: 'job' });
    expect(await world.call('deleteNode', { id: node.id, replace: true })).toMatchObject({ state: 'draining' });
    expect(await world.call('deleteNode', { id: node.id, force: true })).toMatchObject({ state: 'terminating' });
    await world.run(MINUTE);
    expect(await world.pool()).toMatchObject({ desired: 1, counts: { registered: 1, terminating: 0 } });
  });

  it('keeps a drained node until it is undrained or deleted', async () => {
    const world = await start();
    const [{ id }] = await world.grow(pool, 1);
    await world.call('drainNode', { id });
    await world.run(10 * MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'draining', reason: 'drained' }]);
    await world.call('undrainNode', { id });
    await world.call('claimNode', { id, claim: 'job' });
    await world.call('deleteNode', { id });
    expect(await world.call('undrainNode', { id })).toMatchObject({ state: 'registered' });
    await world.run(MINUTE);
    expect(await world.pool()).toMatchObject({ desired: 1, counts: { registered: 1 } });
  });

  it('confirms idleness afresh, so that work which landed after the last check is safe', async () => {
    const world = await start(checked);
    const [node] = await world.grow(pool, 1);
    world.agentOf(node).busy = true;
    await world.call('deleteNode', { id: node.id });
    await world.run(HOUR);
    expect(await world.node(node.id)).toMatchObject({ state: 'draining', busy: true });
    world.agentOf(node).busy = false;
    await world.run(30 * SECOND);
    expect(world.model.liveCount()).toBe(0);
  });

  it('waits for onDrain', async () => {
    const world = await start({ bootstrap: { onDrain: 'copy-results' } });
    const [node] = await world.grow(pool, 1);
    world.agentOf(node).onDrainMs = 20 * MINUTE;
    await world.call('deleteNode', { id: node.id });
    await world.run(20 * MINUTE);
    expect(await world.node(node.id)).toMatchObject({ state: 'draining', message: 'Waiting for its onDrain to end' });
    await world.run(2 * MINUTE);
    expect(world.model.liveCount()).toBe(0);
  });
});

describe('giving back', () => {
  it("drains at a request's ttl, and forces only after drainTimeout", async () => {
    const world = await start({ drainTimeout: '30m' });
    const nodes = await world.grow(pool, 2, { ttl: '10m' });
    await world.call('claimNode', { id: nodes[0].id, claim: 'job' });
    await world.run(39 * MINUTE);
    expect([await states(world, nodes), (await world.pool()).desired]).toEqual([['draining', 'terminated'], 0]);
    await world.run(2 * MINUTE);
    expect(await world.node(nodes[0].id)).toMatchObject({
      state: 'terminated',
      reason: 'ttl',
      message: 'Its drain timed out',
    });
  });

  it('ends the replacement of a lost node at a ttl that is longer than the retention', async () => {
    const world = await createWorld({ config: { retention: '1h', pools: { cpu: { maxNodes: 5 } } } });
    const [node] = await world.grow(pool, 1, { ttl: '2h' });
    world.model.preempt(node.instanceId as string);
    await world.run(110 * MINUTE);
    expect(world.model.liveCount()).toBe(1);
    await world.run(30 * MINUTE);
    expect([world.model.liveCount(), (await world.pool()).desired]).toEqual([0, 0]);
    await expect(world.node(node.id)).rejects.toMatchObject({ code: 'node_not_found' });
  });

  it('removes idle nodes down to minNodes, and keeps the busy', async () => {
    const world = await start({ ...checked, idleTimeout: '10m', minNodes: 2 });
    const nodes = await world.grow(pool, 3);
    world.agentOf(nodes[1]).busy = true;
    await world.run(9 * MINUTE);
    expect(world.model.liveCount()).toBe(5);
    await world.run(30 * MINUTE);
    expect([world.model.liveCount(), world.model.all.length, await states(world, [nodes[1]])]).toEqual([
      2,
      5,
      ['registered'],
    ]);
  });

  it('keeps an idle node that a demand counts on', async () => {
    const machines = [{ provisioner: 'a', type: 'small', cpu: 2, memory: '4Gi' }];
    const world = await start({ ...checked, idleTimeout: '5m', machines });
    await world.grow(pool, 2);
    await world.call('putDemand', { source: 'queue', ttl: '1h', tasks: [{ count: 1, cpu: 2, memory: '1Gi' }] });
    await world.run(20 * MINUTE);
    expect([world.model.liveCount(), world.model.all.length]).toEqual([1, 2]);
  });

  it('does not take nodes for idle that were launched before the busyCheck', async () => {
    const world = await start();
    await world.grow(pool, 1);
    await world.reload((config) => Object.assign(config.pools.cpu, checked, { idleTimeout: '1m' }));
    await world.run(10 * MINUTE);
    expect(world.model.liveCount()).toBe(1);
  });

  it('keeps minIdle spare nodes above the busy ones', async () => {
    const world = await start({ busyFrom: 'claims', minIdle: 2 });
    await world.run(MINUTE);
    for (const { id } of await world.nodes()) await world.call('claimNode', { id, claim: 'job', ttl: '5m' });
    await world.run(MINUTE);
    expect(world.model.liveCount()).toBe(4);
    await world.run(5 * MINUTE);
    expect(world.model.liveCount()).toBe(2);
  });

  it.each([
    [{}, 1],
    [{ busyFrom: 'claims', idleTimeout: '20m' }, 4],
  ])("lets an expired hold's nodes go, and not a caller's (%o)", async (cpu, afterExpiry) => {
    const world = await start(cpu);
    await hold(world, 3, 5 * MINUTE);
    await world.run(MINUTE);
    const own = await world.grow(pool, 1);
    await world.run(6 * MINUTE);
    expect([world.model.liveCount(), await states(world, own), (await world.pool()).desired]).toEqual([
      afterExpiry,
      ['registered'],
      1,
    ]);
    await world.until('the surplus to go', () => world.model.liveCount() <= 1, 15 * MINUTE);
  });

  it('takes back a node that is draining for idleness before it buys one', async () => {
    const world = await start({ ...checked, idleTimeout: '5m' });
    await world.grow(pool, 1);
    const draining = world.sqlite.prepare("select 1 from nodes where state = 'draining'");
    expect(await world.run(HOUR, () => draining.get() !== undefined)).toBe(true);
    await hold(world, 1);
    await world.run(10 * MINUTE);
    expect([world.model.all.length, (await world.pool()).counts.registered]).toEqual([1, 1]);
  });
});

describe('corners', () => {
  it('drains a node that has work although its scheduler never registered it', async () => {
    const world = await start({ ...checked, registerOn: 'scheduler' });
    world.onAgent = (agent) => (agent.busy = true);
    const { nodes } = await world.call('scale', { pool, count: 2 });
    await world.run(MINUTE);
    await world.call('deleteNode', { id: nodes[0].id });
    await world.run(16 * MINUTE);
    expect(await states(world, nodes)).toEqual(['draining', 'draining']);
  });

  it.each([
    ['preemption', (world: World, node: NodeView) => world.model.preempt(node.instanceId as string)],
    ['delete with replace', (world: World, { id }: NodeView) => world.call('deleteNode', { id, replace: true })],
  ])('ends a replacement at the ttl of the node that it replaced after a %s', async (_, lose) => {
    const world = await start();
    const kept = await world.grow(pool, 1);
    await lose(world, (await world.grow(pool, 1, { ttl: '10m' }))[0]);
    await world.run(5 * MINUTE);
    expect(world.model.liveCount()).toBe(2);
    await world.run(6 * MINUTE);
    expect([world.model.liveCount(), await states(world, kept)]).toEqual([1, ['registered']]);
  });

  it('keeps warm spare nodes until the cold ones are up', async () => {
    const world = await start({ busyFrom: 'claims', minIdle: 2 });
    await world.run(MINUTE);
    world.model.behaviour.bootMs = 5 * MINUTE;
    await world.call('scale', { pool, count: 2 });
    await world.run(MINUTE);
    expect((await world.pool()).counts).toMatchObject({ registered: 2, pending: 2 });
  });

  it('keeps no request that only minNodes made', async () => {
    const world = await start({ minNodes: 2 });
    await world.call('deleteNode', { id: (await world.grow(pool, 1))[0].id });
    await world.reload((config) => (config.pools.cpu.minNodes = 0));
    expect((await world.pool()).desired).toBe(0);
  });

  it.each([
    ['a shared cap holds the pool down', { minNodes: 7 }, { limits: { maxNodes: 3 } }],
    ['one node has failed to boot', { minNodes: 3 }, {}],
  ])('rolls at maxAge while %s', async (_, cpu, rest) => {
    const world = await createWorld({ config: { ...rest, pools: { cpu: { maxNodes: 9, maxAge: '10m', ...cpu } } } });
    await world.run(MINUTE);
    const first = await world.nodes();
    world.onAgent = (agent) => (agent.failingStep = 'x');
    await world.call('scale', { pool, count: 1, names: ['doomed'] }).catch(() => {});
    await world.run(MINUTE);
    world.onAgent = () => {};
    await world.run(14 * MINUTE);
    expect(await states(world, first)).toEqual(Array(3).fill('terminated'));
  });

  it("lets a caller's delete, and other pools' timers, past a pause", async () => {
    const world = await createWorld({ config: { pools: { cpu: { maxNodes: 9 }, big: { maxNodes: 600 } } } });
    const [stopped] = await world.grow('big', 1);
    await world.call('pause', { pool: 'big' });
    await world.call('scale', { pool: 'big', count: 510, ttl: '1m' });
    const [expiring] = await world.grow(pool, 1, { ttl: '2m' });
    world.model.stop(stopped.instanceId as string);
    await world.run(MINUTE);
    await world.call('deleteNode', { id: stopped.id });
    await world.run(2 * MINUTE);
    expect([(await world.node(stopped.id)).state, (await world.node(expiring.id)).state]).toEqual([
      'terminated',
      'terminated',
    ]);
  });
});

describe('lost nodes', () => {
  it.each([
    ['preempt', 'preempted'],
    ['remove', 'vanished'],
    ['stop', 'stopped'],
  ] as const)('replaces one after a %s, when its slot is free', async (act, reason) => {
    const world = await start({ maxNodes: 2 });
    const [node] = await world.grow(pool, 2);
    world.model[act](node.instanceId as string);
    await world.run(2 * MINUTE);
    expect(await world.node(node.id)).toMatchObject({ state: 'terminated', reason });
    expect([(await world.pool()).counts.registered, world.model.peak()]).toEqual([2, 2]);
  });

  it('starts a replacement on a spot notice, while the node drains', async () => {
    const world = await start(checked);
    const [node] = await world.grow(pool, 1);
    Object.assign(world.agentOf(node), { busy: true, noticeGiven: true });
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'draining', reason: 'preempted' }, { state: 'registered' }]);
  });

  it.each([{ names: ['x', 'y'] }, { gang: true }])('reports one of %o instead', async (request) => {
    const world = await start();
    const [node] = await world.grow(pool, 2, request);
    world.model.preempt(node.instanceId as string);
    await world.run(5 * MINUTE);
    expect([(await world.pool()).desired, world.model.all.length]).toEqual([1, 2]);
  });

  it.each(['partial-list', 'fail'] as const)('concludes nothing from listings that are %s', async (kind) => {
    const world = await start();
    const nodes = await world.grow(pool, 4);
    world.model.faults.add({ kind, on: 'list', probability: 1 });
    await world.run(30 * MINUTE);
    expect(world.model.faults.fired[kind]).toBeGreaterThan(20);
    expect([await states(world, nodes), world.model.callCount('remove')]).toEqual([Array(4).fill('registered'), 0]);
  });

  it("does not believe 'not found' of a new instance, even after the clock jumps", async () => {
    const world = await start();
    Object.assign(world.model.behaviour, { listLagMs: 4 * MINUTE, lookupLagMs: 4 * MINUTE });
    const [node] = await world.grow(pool, 1);
    await world.call('deleteNode', { id: node.id });
    world.replicas[0].clock.offset = 24 * HOUR;
    await world.until('the slot', async () => (await world.nodes()).length === 0);
    expect(world.model.liveCount()).toBe(0);
  });
});

describe('health', () => {
  it('replaces a silent node, and keeps one that may have work', async () => {
    const world = await start();
    const nodes = await world.grow(pool, 4);
    await world.call('claimNode', { id: nodes[1].id, claim: 'job' });
    for (const node of nodes.slice(0, 2)) world.agentOf(node).silent = true;
    await world.run(12 * MINUTE);
    expect(await states(world, nodes)).toEqual(['terminated', 'draining', 'registered', 'registered']);
    expect(await world.pool()).toMatchObject({
      counts: { registered: 4 },
      problems: [{ code: 'silent_and_draining' }],
    });
    world.agentOf(nodes[1]).silent = false;
    await world.run(2 * MINUTE);
    expect([await states(world, [nodes[1]]), world.model.liveCount()]).toEqual([['registered'], 4]);
  });

  describe('a busy node that falls silent, and is heard again', () => {
    async function afterSilence(world: World, node: NodeView, meanwhile: () => Promise<unknown>) {
      await world.call('claimNode', { id: node.id, claim: 'job' });
      world.agentOf(node).silent = true;
      await world.until('the drain', async () => (await world.node(node.id)).state === 'draining');
      await meanwhile();
      world.agentOf(node).silent = false;
      await world.run(2 * MINUTE);
      expect(world.agentOf(node).instance.state).toBe('running');
      await world.call('releaseClaim', { id: node.id, claim: 'job' });
      await world.run(HOUR);
      return world.model.liveCount();
    }

    it.each([
      ['stays, if its order stands', 1, async () => {}],
      ['goes, if its order was cancelled', 0, (world: World, id: string) => world.call('cancelOrder', { id })],
      ['goes, if its pool was emptied', 0, (world: World) => world.call('setSize', { pool, desired: 0 })],
    ])('%s', async (_, left, meanwhile) => {
      const world = await start();
      const [node] = await world.grow(pool, 1, { names: ['named'] });
      expect(await afterSilence(world, node, () => meanwhile(world, node.orderId as string))).toBe(left);
    });

    it('goes, if its pool was shrunk', async () => {
      const world = await start();
      const [node] = await world.grow(pool, 4, { names: ['a', 'b', 'c', 'd'] });
      expect(await afterSilence(world, node, () => world.call('setSize', { pool, desired: 2 }))).toBe(2);
    });

    it('goes, if the node that it replaced was deleted', async () => {
      const world = await start({ maxNodes: 1 });
      const [lost] = await world.grow(pool, 1);
      world.model.preempt(lost.instanceId as string);
      const node = await world.until('its replacement', async () =>
        (await world.nodes({ state: 'registered' })).find(({ id }) => id !== lost.id),
      );
      expect(await afterSilence(world, node, () => world.call('deleteNode', { id: lost.id }))).toBe(0);
    });

    it('goes, if its demand has ended', async () => {
      const machines = [{ provisioner: 'a', type: 'small', cpu: 2, memory: '4Gi', gpu: 0 }];
      const world = await start({ busyFrom: 'claims', idleTimeout: '5m', machines });
      await world.call('putDemand', { source: 'ci', tasks: [{ count: 1, cpu: 1, memory: '1Gi' }], ttl: '2m' });
      const node = await world.until('a node', async () => (await world.nodes({ state: 'registered' }))[0]);
      expect(await afterSilence(world, node, async () => {})).toBe(0);
    });
  });

  it('reports, and keeps, a registered node whose busyCheck never starts', async () => {
    const world = await start({ ...checked, registerOn: 'running', idleTimeout: '1h' });
    world.onAgent = (agent) => (agent.silent = world.agents.size === 1);
    const [mute] = await world.grow(pool, 2);
    await world.run(14 * MINUTE);
    expect((await world.pool()).problems).toEqual([]);
    await world.run(HOUR);
    expect(await world.nodes()).toMatchObject([{ id: mute.id, state: 'registered' }]);
    expect((await world.pool()).problems).toMatchObject([
      { code: 'boot_unfinished', message: expect.stringMatching(`^1 .*: ${mute.name}$`) },
    ]);
    await world.call('deleteNode', { id: mute.id });
    await world.until('the problem to go', async () => (await world.pool()).problems.length === 0, MINUTE);
  });

  it('reports a draining node whose agent joined, and never finished its bootstrap', async () => {
    const world = await start({ ...checked, registerOn: 'running' });
    world.onAgent = (agent) => (agent.silent = true);
    const [node] = await world.grow(pool, 1);
    const { token = '', key, instance } = world.agentOf(node);
    await world.settle(world.muster.callAsNode('join', token, { instanceId: instance.id, key }));
    await world.call('deleteNode', { id: node.id });
    await world.run(HOUR);
    expect(await states(world, [node])).toEqual(['draining']);
    expect((await world.pool()).problems).toMatchObject([
      { code: 'silent_and_draining', message: expect.stringMatching(`: ${node.name}$`) },
    ]);
  });

  it('does not count the time that Muster was away', async () => {
    const world = await start();
    const nodes = await world.grow(pool, 2);
    await world.call('claimNode', { id: nodes[0].id, claim: 'job', ttl: '5m' });
    await world.restart(HOUR);
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'registered', claims: ['job'] }, { state: 'registered' }]);
  });

  it('lets no registration time out while Kubernetes, which would register it, cannot be seen', async () => {
    const world = await start({ registerOn: 'kubernetes' });
    const report = (text?: { message: string; remedy: string }) =>
      world.settle(world.muster.host.write((edit) => edit.setProblem('all', 'kubernetes_unreachable', text)));
    await report({ message: 'No answer', remedy: 'Wait' });
    const { nodes } = await world.call('scale', { pool, count: 1 });
    await world.run(20 * MINUTE);
    expect(await states(world, nodes)).toEqual(['pending']);
    await report();
    await world.run(MINUTE);
    expect(await states(world, nodes)).toEqual(['terminated']);
  });

  it('stops repairing, and says so, when many fall silent together', async () => {
    const world = await start();
    for (const node of await world.grow(pool, 6)) world.agentOf(node).silent = true;
    await world.run(30 * MINUTE);
    expect(await world.pool()).toMatchObject({ counts: { registered: 6 }, problems: [{ code: 'repair_stopped' }] });
  });

  it('shows the failing step, pauses after several failures, and later tries a single node', async () => {
    const world = await start();
    world.onAgent = (agent) => (agent.failingStep = 'mounts');
    const { nodes } = await world.call('scale', { pool, count: 5 });
    await world.run(MINUTE);
    expect((await world.node(nodes[0].id)).failure).toEqual({
      step: 'mounts',
      exitCode: 100,
      output: 'mounts: no such package',
    });
    expect((await world.pool()).problems).toMatchObject([
      { code: 'boot_failures', message: expect.stringContaining('mounts') },
    ]);
    const launched = world.model.all.length;
    await world.run(4 * MINUTE);
    expect(world.model.all.length).toBe(launched + 1);
    world.onAgent = () => {};
    await world.run(4 * MINUTE);
    expect(await world.pool()).toMatchObject({ counts: { registered: 5 }, problems: [] });
  });
});

describe('pause', () => {
  it('stops launches and automatic deletions across a restart, but not what a caller asks for', async () => {
    const world = await start();
    const nodes = await world.grow(pool, 2, { ttl: '5m' });
    await world.call('pause', { pool });
    await world.call('scale', { pool, count: 1 });
    await world.call('deleteNode', { id: nodes[0].id });
    await world.restart();
    await world.run(20 * MINUTE);
    expect([await states(world, nodes), world.model.all.length]).toEqual([['terminated', 'registered'], 2]);
    expect(await world.call('resume', {})).toEqual({ paused: [] });
    await world.run(MINUTE);
    expect([await states(world, nodes), world.model.liveCount()]).toEqual([['terminated', 'terminated'], 1]);
  });

  it.each([
    [{}, { pool }, 'pool:cpu stays paused, because of the pause of all'],
    [{}, { provisioner: 'a' }, 'provisioner:a stays paused, because of the pause of all'],
    [{ provisioner: 'a' }, { pool }, 'pool:cpu stays paused, because of the pause of provisioner:a'],
  ])('of %o outlasts a resume of %o, and the audit log says so', async (wider, narrow, message) => {
    const world = await start();
    const audited = async () => (await world.call('listAudit', { filter: 'type=resume*' })).events;
    await world.call('pause', wider);
    await world.call('pause', narrow);
    expect((await world.call('resume', narrow)).paused).toHaveLength(1);
    expect(await audited()).toMatchObject([{ type: 'resume.blocked', message: expect.stringContaining(message) }]);
    await world.call('resume', wider);
    expect((await audited())[0].type).toBe('resumed');
  });

  it('can be lifted for a pool or provisioner that has since been removed', async () => {
    const pools = { cpu: { maxNodes: 1 }, old: { maxNodes: 1 } };
    const world = await createWorld({ clouds: { a: {}, b: {} }, config: { pools } });
    await world.call('pause', { pool: 'old', provisioner: 'b' });
    await world.reload((config) => delete config.pools.old && delete config.provisioners.b);
    expect(await world.call('resume', { pool: 'old', provisioner: 'b' })).toEqual({ paused: [] });
    await expect(world.call('resume', { pool: 'old' })).rejects.toMatchObject({ code: 'pool_not_found' });
  });
});
