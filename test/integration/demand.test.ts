import { describe, expect, it } from 'vitest';
import type { Caller } from '../../src/service/muster.js';
import type { Input } from '../../src/service/operations/index.js';
import {
  ADMIN,
  createWorld,
  type Document,
  HOUR,
  MINUTE,
  SECOND,
  type World,
  type WorldOptions,
} from '../support/world.js';

type Tasks = Input<'putDemand'>['tasks'];

const machine = (type: string, cpu: number, costPerHour?: number, more = {}) => ({
  provisioner: 'a',
  type,
  cpu,
  memory: `${2 * cpu}Gi`,
  gpu: 0,
  costPerHour,
  ...more,
});
const small = (more = {}) => ({ maxNodes: 20, busyFrom: 'claims', machines: [machine('small', 2, 0.1)], ...more });
const large = (more = {}) => small({ machines: [machine('large', 8, 0.32)], ...more });
const mixed = (more = {}) =>
  small({ machines: [machine('small', 2, 0.03, { market: 'spot' }), machine('small', 2, 0.1)], ...more });
const tasks = (count: number, more = {}): Tasks => [{ count, cpu: 2, memory: '1Gi', ...more }];

const worldOf = (pools: Document, config: Document = {}, options: Partial<WorldOptions> = {}) =>
  createWorld({ config: { pools, ...config }, ...options });
const put = (world: World, list: Tasks, more = {}, caller?: Caller) =>
  world.call('putDemand', { source: 'ci', tasks: list, ttl: '1h', ...more }, caller);
const events = async (world: World, type: string) =>
  (await world.call('listAudit', { filter: `type=${type}`, orderBy: 'time asc' })).events.map(({ message }) => message);
const tally = async (world: World, field: 'pool' | 'market' | 'state' | 'provisioner' = 'pool') => {
  const counts: Record<string, number> = {};
  for (const node of await world.nodes()) counts[node[field] as string] = (counts[node[field] as string] ?? 0) + 1;
  return counts;
};
const claimAll = async (world: World) => {
  for (const { id } of await world.nodes()) await world.call('claimNode', { id, claim: 'job' });
};

describe('a demand', () => {
  it('buys the cheapest nodes once, however often it is repeated', async () => {
    const world = await worldOf({ small: small(), large: large() });
    for (const wait of [0, SECOND, 2 * MINUTE, 0]) {
      expect(await put(world, tasks(9))).toMatchObject({
        plan: [
          { pool: 'large', nodes: 2 },
          { pool: 'small', nodes: 1 },
        ],
        costPerHour: 0.74,
        unplaced: [],
      });
      await world.run(wait);
    }
    expect(await tally(world, 'state')).toEqual({ registered: 3 });
    expect(world.model.all).toHaveLength(3);
    expect(await events(world, 'demand.set')).toEqual(['Tasks of ci that need a node: 9']);
    expect(await events(world, 'plan.changed')).toEqual(['Nodes planned: 1 in small, 2 in large']);
  });

  it('survives a crash, and ends when it is not renewed', async () => {
    const world = await worldOf({ small: small() });
    await put(world, tasks(2), { ttl: '10m' });
    await world.restart();
    await world.run(9 * MINUTE);
    expect(await tally(world, 'state')).toEqual({ registered: 2 });
    await world.run(2 * MINUTE);
    expect(await world.nodes()).toEqual([]);
    expect(await events(world, 'demand.expired')).toEqual(['The demand of ci was not renewed within 10m']);
  });

  it('changes nothing in a dry run, and explains itself', async () => {
    const world = await worldOf({ small: small(), large: large() });
    const { explanation } = await put(world, tasks(4), { dryRun: true });
    const where = { provisioner: 'a', market: 'on-demand' };
    expect(explanation).toEqual([
      {
        ...where,
        pool: 'large',
        type: 'large',
        nodes: 1,
        costPerHour: 0.32,
        reason: 'New, for 4 tasks, at the lowest cost found',
      },
      {
        ...where,
        pool: 'small',
        type: 'small',
        nodes: 0,
        reason: 'Passed over: other nodes run these tasks for no more',
      },
    ]);
    await world.run(2 * MINUTE);
    expect([world.model.all, await events(world, 'demand.*')]).toEqual([[], []]);
  });

  it('leaves out what is reserved', async () => {
    const world = await worldOf({ any: large({ reserved: { cpu: 0.5 } }) });
    const { plan, unplaced } = await put(world, [...tasks(4), ...tasks(1, { cpu: 8 })]);
    expect(plan).toEqual([{ pool: 'any', nodes: 2 }]);
    expect(unplaced).toEqual([{ task: 1, count: 1, reason: expect.stringContaining('7.5 CPUs (pool any)') }]);
  });

  it('stays within a shared money cap, and names it', async () => {
    const world = await worldOf({ small: small(), large: large() }, { limits: { maxCostPerHour: 0.75 } });
    const { costPerHour, unplaced } = await put(world, tasks(12));
    expect(costPerHour).toBe(0.74);
    expect(unplaced).toEqual([
      { task: 0, count: 3, reason: 'No room for another node: limited by limits.maxCostPerHour' },
    ]);
    await world.reload((config) => (config.limits.maxCostPerHour = 2));
    await world.run(2 * MINUTE);
    expect(await tally(world)).toEqual({ large: 2, small: 4 });
  });

  it("follows a pool to its next machine when a provisioner's cap is reached", async () => {
    const machines = [machine('small', 2, 0.2), machine('small', 2, 0.1, { provisioner: 'b' })];
    const world = await worldOf(
      { small: small({ machines }) },
      { provisioners: { a: { maxCpus: 4 } } },
      { clouds: { a: {}, b: {} } },
    );
    expect((await put(world, tasks(3))).costPerHour).toBe(0.5);
    expect(await tally(world, 'provisioner')).toEqual({ a: 2, b: 1 });
  });

  it('promises no more of a cheaper machine than a money cap leaves after the dearer one before it', async () => {
    const machines = [machine('dear', 2, 0.3), machine('cheap', 2, 0.1)];
    const world = await worldOf({ small: small({ machines, maxCostPerHour: 1 }) });
    expect(await put(world, tasks(11, { gang: true }))).toMatchObject({ plan: [], unplaced: [{ count: 11 }] });
    expect(await world.nodes()).toEqual([]);
    expect(await put(world, tasks(10))).toMatchObject({
      plan: [{ pool: 'small', nodes: 4 }],
      unplaced: [{ count: 6, reason: 'No room for another node: limited by pools.small.maxCostPerHour' }],
    });
    expect((await world.nodes()).map(({ type }) => type)).toEqual(['dear', 'dear', 'dear', 'cheap']);
  });

  it('gives true reasons for what it passes over', async () => {
    const machines = [machine('small', 2, 0.1), machine('small', 2, 0.03, { market: 'spot' })];
    const world = await worldOf({ small: small({ machines, maxNodes: 3 }) });
    const reasons = async (list: Tasks, more = {}) =>
      (await put(world, list, more)).explanation.map(({ reason }) => reason);
    expect(await reasons(tasks(2))).toEqual([
      'New, for 2 tasks, at the lowest cost found',
      'Passed over: spot serves only preemptible tasks',
    ]);
    expect(await reasons(tasks(4, { gang: true }), { dryRun: true })).toContain(
      'Passed over: its idle and pending nodes have no room for a whole gang',
    );
    expect(await reasons(tasks(1), { source: 'later' })).toContain(
      'Passed over: its idle and pending nodes are taken by other tasks',
    );
  });

  it('leaves a pool that is out of capacity for another, and stays there', async () => {
    const world = await worldOf({ small: small(), large: large() });
    world.model.setStock(0, { type: 'small' });
    await put(world, tasks(2));
    await world.run(2 * MINUTE);
    world.model.setStock(10, { type: 'small' });
    await world.run(20 * MINUTE);
    expect([await tally(world), world.model.all.length]).toEqual([{ large: 1 }, 1]);
  });

  it('waits for capacity where there is no other pool', async () => {
    const world = await worldOf({ small: small() });
    world.model.setStock(0);
    await put(world, tasks(2));
    const ids = (await world.nodes()).map(({ id }) => id);
    await world.run(10 * MINUTE);
    world.model.setStock(10);
    await world.run(10 * MINUTE);
    expect(await world.nodes()).toMatchObject(ids.map((id) => ({ id, state: 'registered' })));
  });

  it('keeps a limited token to its own pools and sources', async () => {
    const world = await worldOf({ small: small(), large: large() });
    const limited: Caller = { name: 'team', role: 'scheduler', pools: ['small'] };
    const answer = await put(world, tasks(4), {}, limited);
    expect(answer.plan).toEqual([{ pool: 'small', nodes: 4 }]);
    expect(JSON.stringify(answer)).not.toContain('large');
    await put(world, tasks(4), { source: 'other' });
    await put(world, [], { source: 'other' }, limited);
    await world.run(2 * MINUTE);
    expect(await tally(world)).toEqual({ small: 4, large: 1 });
  });
});

describe('spot', () => {
  it('serves only preemptible tasks', async () => {
    const world = await worldOf({ mixed: mixed() });
    expect((await put(world, [...tasks(2), ...tasks(3, { preemptible: true })])).costPerHour).toBe(0.29);
    await world.run(5 * MINUTE);
    expect([await tally(world, 'market'), world.model.all.length]).toEqual([{ 'on-demand': 2, spot: 3 }, 5]);
  });

  it('is no fallback for other tasks', async () => {
    const world = await worldOf({ mixed: mixed() });
    world.model.setStock(0, { market: 'on-demand' });
    await put(world, tasks(2));
    await world.run(10 * MINUTE);
    expect(world.model.all).toEqual([]);
  });

  it.each([0, 1, 2])('is no fallback for a gang when another task waits for one member (%i)', async (member) => {
    const machines = [machine('small', 2, 0.1), machine('small', 2, 0.03, { market: 'spot' })];
    const world = await worldOf({ mixed: small({ machines }) });
    world.model.setStock(0, { market: 'on-demand' });
    await world.call('scale', { pool: 'mixed', count: 3, gang: true });
    await put(
      world,
      [0, 1, 2].flatMap((at) => tasks(1, { id: `task-${at}`, cpu: 2 - at / 10, preemptible: at !== member })),
    );
    for (let minute = 0; minute < 10; minute++) {
      await world.run(MINUTE);
      const gang = await world.nodes();
      expect(gang.map(({ market }) => market)).toEqual(['on-demand', 'on-demand', 'on-demand']);
    }
  });

  it("does not stand in for on-demand when it makes up the pool's minimum", async () => {
    const world = await worldOf({ mixed: mixed({ minNodes: 2 }) });
    await world.run(2 * MINUTE);
    await put(world, tasks(2));
    await world.run(10 * MINUTE);
    expect((await tally(world, 'market'))['on-demand']).toBe(2);
    expect(world.model.all).toHaveLength(4);
  });
});

describe('existing nodes', () => {
  it('serve first, and a later scale still adds to the pool', async () => {
    const world = await worldOf({ small: small({ minNodes: 2 }) });
    await put(world, tasks(3));
    expect(await tally(world)).toEqual({ small: 3 });
    await world.grow('small', 1);
    await world.run(5 * MINUTE);
    expect([await tally(world), world.model.all.length]).toEqual([{ small: 4 }, 4]);
  });

  it.each([
    ['CPUs', { cpu: 8 }, {}, 0],
    ['memory', { memory: '12Gi' }, { idleTimeout: '5m' }, 0],
    ['CPUs', { cpu: 8 }, { minNodes: 2 }, 0],
    ['CPUs', { cpu: 8 }, {}, 2],
  ])('of a former machine are not counted on for %s that they lack (%j, %j, %i)', async (_, size, keys, scaled) => {
    const clouds = { a: { offers: { old: { cpu: 2, memory: 4096, gpu: 0, costPerHour: 0.1 } } } };
    const pool = small({ machines: [{ provisioner: 'a', type: 'old' }], ...keys });
    const world = await worldOf({ small: pool }, {}, { clouds });
    const types = async () => (await world.nodes()).map(({ type }) => type);
    await world.run(MINUTE);
    if (scaled) await world.grow('small', scaled);
    await put(world, tasks(2));
    await world.run(2 * MINUTE);
    await world.reload((config) => (config.pools.small.machines = large().machines));
    await put(world, tasks(2));
    await world.run(10 * MINUTE);
    expect(await types()).toEqual(['old', 'old']);
    await put(world, tasks(2, size));
    await world.run(30 * MINUTE);
    expect(await types()).toEqual([...Array(scaled).fill('old'), 'large', 'large']);
    expect(world.model.all).toHaveLength(4);
  });

  it.each([
    ['spot', 'on-demand', ['on-demand', 'on-demand', 'on-demand']],
    ['on-demand', 'spot', ['on-demand', 'on-demand', 'spot']],
  ])('on %s hold up no task once their pool has moved to %s', async (before, market, after) => {
    const world = await worldOf({
      small: small({ minNodes: 2, machines: [machine('small', 2, 0.1, { market: before })] }),
    });
    await world.run(2 * MINUTE);
    await world.reload((config) => (config.pools.small.machines[0].market = market));
    await put(world, tasks(3, { preemptible: market === 'spot' }));
    await world.run(10 * MINUTE);
    expect((await world.nodes()).map((node) => node.market)).toEqual(after);
    const { explanation } = await put(world, tasks(3, { preemptible: market === 'spot' }));
    expect(explanation.filter(({ reason }) => reason.startsWith('New'))).toEqual([]);
    expect(await world.nodes({ state: 'all' })).toHaveLength(market === 'spot' ? 3 : 5);
  });

  it('that become busy buy nothing until the source says that more tasks wait', async () => {
    const world = await worldOf({ small: small() });
    await put(world, tasks(3));
    await world.run(2 * MINUTE);
    await claimAll(world);
    await world.run(5 * MINUTE);
    expect(world.model.all).toHaveLength(3);
    await put(world, tasks(2));
    await world.run(2 * MINUTE);
    expect(await tally(world, 'state')).toEqual({ registered: 5 });
    await put(world, []);
    await world.run(2 * MINUTE);
    expect(await world.nodes()).toMatchObject(Array(3).fill({ state: 'registered', claims: ['job'] }));
  });

  it('are taken back from an idle drain before any is bought', async () => {
    const world = await worldOf({
      small: small({ bootstrap: { busyCheck: 'false' }, busyFrom: undefined }),
      large: large(),
    });
    await put(world, tasks(3));
    await world.run(2 * MINUTE);
    await put(world, []);
    expect(await tally(world, 'state')).toEqual({ draining: 3 });
    await put(world, tasks(4));
    expect([await tally(world), await tally(world, 'state')]).toEqual([{ small: 4 }, { registered: 3, pending: 1 }]);
  });

  it('stay for running tasks, busy or not, which buy none', async () => {
    const world = await worldOf({ small: small() });
    const report = (running: number) =>
      world.settle(
        world.muster.host.setDemand(ADMIN, {
          source: 'ci',
          tasks: [{ count: running, cpu: 2, memory: 1, disk: 0, gpu: 0, running: true }],
        }),
      );
    await put(world, tasks(3));
    await world.run(2 * MINUTE);
    await world.call('claimNode', { id: (await world.nodes())[0]?.id as string, claim: 'job' });
    expect(await report(5)).toMatchObject({ plan: [{ pool: 'small', nodes: 3 }], unplaced: [] });
    await world.run(2 * MINUTE);
    expect([await tally(world, 'state'), world.model.all.length]).toEqual([{ registered: 3 }, 3]);
    await report(1);
    await world.run(2 * MINUTE);
    expect(await world.nodes()).toMatchObject([{ claims: ['job'] }]);
  });
});

describe('many sources', () => {
  it('share nodes, which outlive the source that they were bought for', async () => {
    const world = await worldOf({ large: large() });
    await put(world, tasks(1), { source: 'first', ttl: '3m' });
    const { plan, unplaced } = await put(world, [...tasks(3), ...tasks(1, { gpu: 1 })]);
    expect([plan, unplaced.map(({ task }) => task)]).toEqual([[{ pool: 'large', nodes: 1 }], [1]]);
    await world.run(10 * MINUTE);
    expect([await tally(world, 'state'), world.model.all.length]).toEqual([{ registered: 1 }, 1]);
  });

  it('leave no stale plan in force when they call two replicas at once', async () => {
    const world = await worldOf(
      { small: small({ maxNodes: 100 }), large: large({ labels: { size: 'large' } }) },
      {},
      { replicas: 2 },
    );
    const send = (at: number, source: string, list: Tasks) =>
      world.replicas[at % 2]?.muster.call('putDemand', ADMIN, { source, tasks: list });
    // The slow plan is begun first and finished last.
    const slow = Array.from({ length: 30 }, (_, at) => tasks(3, { cpu: 0.5 + at / 10 })).flat();
    const overtaken = send(0, 'ci', slow);
    await world.run(
      SECOND,
      () => world.sqlite.prepare("select 1 from records where kind = 'demand'").get() !== undefined,
    );
    const calls = Array.from({ length: 12 }, (_, at) => send(at, `s${at}`, tasks(4, { labels: { size: 'large' } })));
    await world.settle(Promise.all([overtaken, send(1, 'ci', []), ...calls]));
    expect(await tally(world)).toEqual({ large: 12 });
    await world.run(2 * MINUTE);
    expect(world.model.all).toHaveLength(12);
  });

  it('keep the on-demand nodes that preemptible tasks need, beside a spot node that is too small', async () => {
    const machines = [machine('small', 2, 0.03, { market: 'spot' }), machine('large', 8, 0.32)];
    const world = await worldOf({ cpu: small({ machines, minNodes: 1, idleTimeout: '5m' }) });
    world.clock.mostSteps = 20_000;
    await world.run(MINUTE);
    await put(world, tasks(3, { cpu: 6, preemptible: true }));
    await world.run(10 * MINUTE);
    expect(await tally(world, 'market')).toEqual({ 'on-demand': 3 });
    expect(await world.nodes({ state: 'all' })).toHaveLength(4);
  });

  it('launch and delete nothing in a day of steady demand', async () => {
    const pools = { mixed: mixed({ idleTimeout: '10m', minNodes: 1 }), large: large({ maxNodes: 3 }) };
    const timing = { poll: '5m', heartbeat: '5m', lease: '15m' };
    const world = await worldOf(pools, { timing, limits: { maxNodes: 12 } });
    const renew = async () => {
      await put(world, [...tasks(7, { cpu: 1.5 }), ...tasks(2, { cpu: 3, gang: true })]);
      await put(world, [...tasks(30, { cpu: 0.7, preemptible: true }), ...tasks(2, { cpu: 7 })], { source: 'tes' });
      await world.run(30 * MINUTE);
    };
    await renew();
    await renew();
    const footprint = async () => [
      await world.nodes({ state: 'terminated' }),
      world.model.all.length,
      world.model.liveCount(),
      await events(world, 'plan.changed'),
    ];
    const before = await footprint();
    expect(world.model.liveCount()).toBe(12);
    for (const start = world.clock.now(); world.clock.now() < start + 24 * HOUR; ) await renew();
    expect(await footprint()).toEqual(before);
  });
});
