import { describe, expect, it } from 'vitest';
import { readNotices } from '../../src/clouds/gcp/notices.js';
import type { ModelInstance } from '../fakes/model.js';
import { SMALL, startPool } from '../support/callers.js';
import type { Agent } from '../support/world/agent.js';
import { HOUR, MINUTE, SECOND, type World } from '../support/world.js';

const pool = 'cpu';
const BENCH = 3 * MINUTE;
const BAD = { ...SMALL, type: 'bad' };

type Fate = (world: World, agent: Agent) => unknown;

const after =
  (ms: number, act: (world: World, instance: ModelInstance) => unknown): Fate =>
  (world, { instance }) =>
    world.clock.after(ms, () => act(world, instance));

const FAILED_BOOTS: [string, Fate][] = [
  ['fail a step', (_, agent) => (agent.failingStep = 'install')],
  ['never register', (_, agent) => (agent.silent = true)],
  ['power off while booting', after(SECOND, (world, { id }) => world.model.stop(id))],
  ['delete themselves while booting', after(SECOND, (world, { id }) => world.model.remove(id))],
];
const SHORT_LIFE: [string, Fate] = [
  'are preempted at once',
  after(30 * SECOND, (world, { id }) => world.model.preempt(id)),
];
const OTHER_SHORT_LIVES: [string, Fate][] = [
  ['get notice of their end', (_, agent) => (agent.notices = ['TERMINATE_ON_HOST_MAINTENANCE'])],
  [
    'lose their mount',
    (world, agent) =>
      world.clock.after(MINUTE, () => {
        const hookFailure = { hook: 'remount', exitCode: 1, output: btoa('No such share') };
        void world.muster.callAsNode('heartbeat', agent.key, { nodeId: agent.nodeId, status: 'ready', hookFailure });
      }),
  ],
  ['fall silent at once', (world, agent) => world.clock.after(MINUTE, () => (agent.silent = true))],
];

async function start(machines: object[], fate: Fate, maxBatch?: number) {
  const started = await startPool(
    { machines, registrationTimeout: '5m' },
    { timing: { bench: '3m' } },
    { clouds: { a: { readNotices, maxBatch } } },
  );
  const { world } = started;
  world.onAgent = (agent) => agent.instance.type === 'bad' && fate(world, agent);
  return { ...started, bad: () => world.model.all.filter(({ type }) => type === 'bad') };
}

describe.each([...FAILED_BOOTS, SHORT_LIFE])('a machine whose instances %s', (_, fate) => {
  it('gives way to the next', async () => {
    const { world, bad, serving } = await start([BAD, SMALL], fate);
    await world.call('scale', { pool, count: 1 });
    await world.run(HOUR);
    expect(await serving()).toMatchObject([{ type: 'small' }]);
    expect(bad()).toHaveLength(1);
  });

  it('is tried about once a bench, when the pool has no other', async () => {
    const { world, bad } = await start([BAD], fate);
    await world.call('scale', { pool, count: 5 });
    await world.run(10 * BENCH);
    // The first five, a second round for those that were seen to end early, and then one in each bench.
    expect(bad().length).toBeLessThanOrEqual(5 + 5 + 10);
  });

  it('fills the pool once it works again', async () => {
    const { world, serving } = await start([BAD], fate);
    await world.call('scale', { pool, count: 5 });
    await world.run(10 * BENCH);
    world.onAgent = () => {};
    await world.run(HOUR);
    expect(await serving()).toHaveLength(5);
  });
});

it.each(OTHER_SHORT_LIVES)('a machine whose instances %s gives way to the next', async (_, fate) => {
  const { world, bad, serving } = await start([BAD, SMALL], fate);
  await world.call('scale', { pool, count: 1 });
  await world.run(HOUR);
  expect(await serving()).toMatchObject([{ type: 'small' }]);
  expect(bad()).toHaveLength(1);
});

describe.each(FAILED_BOOTS.slice(2))('a gang whose instances %s', (_, fate) => {
  it('moves to the next machine', async () => {
    const { world, bad, serving } = await start([BAD, SMALL], fate);
    await world.call('scale', { pool, count: 5, gang: true });
    await world.run(HOUR);
    expect((await serving()).map(({ type }) => type)).toEqual(Array(5).fill('small'));
    expect(bad()).toHaveLength(5);
  });

  it.each([1, 100])(
    'is braked where there is no other, and is launched whole once that works, %i a call',
    async (maxBatch) => {
      const { world, bad, serving } = await start([BAD], fate, maxBatch);
      await world.call('scale', { pool, count: 5, gang: true });
      await world.run(10 * BENCH);
      expect(bad().length).toBeLessThanOrEqual(5 * 10);
      expect((await world.pool()).problems.map(({ code }) => code)).toContain('boot_failures');
      world.onAgent = () => {};
      await world.run(HOUR);
      expect(await serving()).toHaveLength(5);
    },
  );
});

it('a gang that takes several calls gets past a brake that other nodes have caused, though one is throttled', async () => {
  const { world, serving } = await start([BAD], FAILED_BOOTS[0][1], 1);
  const { id } = await world.call('scale', { pool, count: 5 });
  await world.run(3 * BENCH);
  await world.call('cancelOrder', { id });
  world.onAgent = () => {};
  const earlier = world.model.all.length;
  world.model.faults.add({ kind: 'throttle', on: 'launch', skip: 6 });
  await world.call('scale', { pool, count: 8, gang: true });
  await world.run(HOUR);
  expect(await serving()).toHaveLength(8);
  expect(world.model.all).toHaveLength(earlier + 8);
});

it('old spares that disappear are no reason to leave their machine', async () => {
  const { world } = await startPool({ warm: 4, machines: [SMALL, { ...SMALL, type: 'other' }] });
  await world.run(HOUR);
  for (const { instanceId } of await world.nodes()) world.model.remove(instanceId);
  await world.run(HOUR);
  expect(world.model.all.map(({ type }) => type)).toEqual(Array(8).fill('small'));
});

it.each(FAILED_BOOTS)('a pool whose instances all %s shows the brake', async (_, fate) => {
  const { world } = await start([BAD], fate);
  await world.call('scale', { pool, count: 5 });
  await world.run(20 * MINUTE);
  expect((await world.pool()).problems.map(({ code }) => code)).toContain('boot_failures');
});

it('a pool with one good machine is not braked by its bad one', async () => {
  const { world, serving } = await start([BAD, SMALL], FAILED_BOOTS[0][1]);
  await world.call('scale', { pool, count: 5 });
  await world.run(BENCH);
  expect(await serving()).toHaveLength(5);
});

describe('a bench', () => {
  /** A caller wants a new node every minute. Gives the minutes between tries of the first machine. */
  async function gapsBetweenTries(world: World, minutes: number) {
    const tries: number[] = [];
    world.clouds.a.onLaunch = ({ type }) => type === 'bad' && tries.push(world.clock.elapsed());
    for (let minute = 0; minute < minutes; minute++) {
      await world.call('scale', { pool, count: 1, ttl: '2m' });
      await world.run(MINUTE);
    }
    return tries.slice(1).map((at, index) => (at - tries[index]) / MINUTE);
  }

  it.each(['refusal', 'failed boot'])('grows with each %s, up to eight times its length', async (cause) => {
    const { world } = await start([BAD, SMALL], FAILED_BOOTS[0][1]);
    if (cause === 'refusal') world.model.setStock(0, { type: 'bad' });
    const gaps = await gapsBetweenTries(world, 110);
    // The next request comes up to a minute after the bench has ended.
    expect(gaps.map((gap) => Math.floor(gap / 3))).toEqual([1, 2, 4, 8, 8, 8]);
  });

  it('does not keep a pool from its only machine for longer than timing.bench', async () => {
    const { world, serving } = await start([SMALL], () => {});
    world.model.setStock(0);
    await world.call('scale', { pool, count: 1 });
    await world.run(HOUR);
    world.model.setStock(9);
    await world.run(BENCH + MINUTE);
    expect(await serving()).toHaveLength(1);
  });

  it('does not follow the preemption of a node that had a long life', async () => {
    const { world, preempt } = await start([BAD, SMALL], () => {});
    const [node] = await world.grow(pool, 1);
    await world.run(2 * HOUR);
    expect(await preempt(node)).toMatchObject({ type: 'bad' });
  });

  it('does not follow a deletion that a caller asked for', async () => {
    const { world } = await start([BAD, SMALL], () => {});
    const { nodes } = await world.call('scale', { pool, count: 3 });
    await world.run(5 * SECOND);
    for (const { id } of nodes) await world.call('deleteNode', { id, force: true });
    await world.run(30 * SECOND);
    expect(await world.grow(pool, 1)).toMatchObject([{ type: 'bad' }]);
  });

  it('stays with its machine when the file is put in another order', async () => {
    const { world, bad } = await start([BAD, SMALL], FAILED_BOOTS[0][1]);
    await world.call('scale', { pool, count: 1 });
    await world.run(MINUTE);
    await world.reload((file) => file.pools.cpu.machines.reverse());
    expect(await world.grow(pool, 1)).toMatchObject([{ type: 'small' }]);
    expect(bad()).toHaveLength(1);
  });
});
