import { describe, expect, it, onTestFinished } from 'vitest';
import { ALICE, startPool } from '../support/callers.js';
import { envOf, muster } from '../support/cli.js';
import { startInProcess } from '../support/service.js';
import { ADMIN, type Document, HOUR, MINUTE, SECOND, type WorldOptions } from '../support/world.js';

/** The world begins at 01:00 in Paris, so the window is open from its 10th minute to its 30th. No poll falls on either. */
async function start(sizes: Document, pool: Document = {}, options: Partial<WorldOptions> = {}) {
  const schedule = [{ days: 'tue', from: '01:10', to: '01:30', ...sizes }];
  const config = { timeZone: 'Europe/Paris', timing: { poll: '47m' } };
  const callers = await startPool({ schedule, ...pool }, config, options);
  const { world } = callers;
  return { ...callers, runTo: (ms: number) => world.run(ms - world.clock.elapsed()) };
}

describe("a timetable's minNodes", () => {
  it('orders its nodes at the minute, without a poll', async () => {
    const { world, runTo } = await start({ minNodes: 3 });
    await runTo(10 * MINUTE - SECOND);
    expect(await world.nodes()).toEqual([]);
    await runTo(10 * MINUTE + SECOND);
    expect(await world.nodes()).toHaveLength(3);
  });

  it('lets them go at its end, but for one that is busy', async () => {
    const { runTo, serving, claim, running } = await start({ minNodes: 3 });
    await runTo(29 * MINUTE);
    const [busy] = await serving();
    await claim(busy);
    await runTo(33 * MINUTE);
    expect(running()).toEqual([busy.instanceId]);
  });

  it('is no drift and no new revision', async () => {
    const { world, runTo, audit } = await start({ minNodes: 3 }, { minNodes: 1, onDrift: 'replace' });
    await runTo(35 * MINUTE);
    expect(await audit('type=node.drifted')).toEqual([]);
    expect((await world.call('getConfig', {})).revision).toBe(1);
  });

  it('holds from the start, for a service that was down when the window opened', async () => {
    const { world, runTo } = await start({ minNodes: 3 });
    await world.restart(15 * MINUTE);
    await runTo(16 * MINUTE);
    expect(await world.nodes()).toHaveLength(3);
  });

  it('follows a reload of the time zone', async () => {
    const { world, runTo } = await start({ minNodes: 3 });
    await runTo(15 * MINUTE);
    await world.reload((config) => (config.timeZone = 'UTC'));
    expect(await world.pool()).toMatchObject({ minNodes: 0, nextChange: { at: '2030-01-01T01:10:00.000Z' } });
  });

  it('is not undone by a replica whose clock is behind', async () => {
    const { world, runTo, audit } = await start({ minNodes: 3 }, {}, { replicas: 2 });
    await runTo(10 * MINUTE + SECOND);
    const [, slow] = world.replicas;
    slow.clock.offset = -5 * SECOND;
    await world.settle(slow.muster.call('reloadConfig', ADMIN, {}));
    expect(await world.settle(slow.muster.call('getPool', ADMIN, { pool: 'cpu' }))).toMatchObject({ desired: 3 });
    expect(await audit('type=pool.scheduled')).toHaveLength(1);
  });

  it('follows a clock that was hours ahead, once it is put right', async () => {
    const { world, runTo } = await start({ minNodes: 3 });
    world.replicas[0].clock.offset = 5 * HOUR;
    await world.reload();
    world.replicas[0].clock.offset = 0;
    await runTo(11 * MINUTE);
    await world.reload();
    expect(await world.pool()).toMatchObject({ minNodes: 3 });
  });
});

it("a timetable's minIdle keeps spares above the busy nodes", async () => {
  const { world, runTo, order, claim } = await start({ minIdle: 2 });
  await claim((await order(ALICE, 1)).nodes[0]);
  await runTo(10 * MINUTE + SECOND);
  expect(await world.nodes()).toHaveLength(3);
});

describe("a timetable's maxNodes", () => {
  it('is a cap at the gate', async () => {
    const { world, runTo } = await start({ maxNodes: 2 });
    await runTo(11 * MINUTE);
    const answer = await world.call('scale', { pool: 'cpu', count: 5 });
    expect(answer).toMatchObject({ granted: 2, limitedBy: 'pools.cpu.maxNodes' });
  });

  it.each(['scale', 'demand'])("takes a %s's nodes away, and gives them back afterwards", async (kind) => {
    const { runTo, order, demand, running } = await start({ maxNodes: 1 });
    await (kind === 'scale' ? order(ALICE, 4) : demand(4));
    const counts = [];
    for (const minute of [9, 13, 31]) counts.push(await runTo(minute * MINUTE).then(() => running().length));
    expect(counts).toEqual([4, 1, 4]);
  });

  it('of zero lets a busy node finish', async () => {
    const { world, runTo, order, claim } = await start({ maxNodes: 0 });
    const [node] = (await order(ALICE, 1)).nodes;
    await claim(node);
    await runTo(20 * MINUTE);
    expect(await world.node(node.id)).toMatchObject({ state: 'draining' });
  });
});

it('each change is in the audit log', async () => {
  const { runTo, audit } = await start({ minNodes: 3, maxNodes: 4 });
  await runTo(31 * MINUTE);
  expect(await audit('type=pool.scheduled')).toMatchObject([
    { time: '2030-01-01T00:10:00.000Z', pool: 'cpu', message: 'The timetable sets minNodes to 3 and maxNodes to 4' },
    { time: '2030-01-01T00:30:00.000Z', pool: 'cpu', message: 'The timetable sets minNodes to 0 and maxNodes to 20' },
  ]);
});

it("`muster pools NAME` shows the next change, in the timetable's zone", async () => {
  const day = new Date(Date.now() + 72 * HOUR).toLocaleString('en', { weekday: 'short' });
  const schedule = [{ days: day, from: '08:00', to: '18:00', maxNodes: 2 }];
  const pools = { cpu: { maxNodes: 9, schedule, machines: [{ provisioner: 'local', type: 'process' }] } };
  const service = await startInProcess({ config: { timeZone: 'Asia/Tokyo', pools } });
  onTestFinished(() => service.dispose());
  const { stdout } = await muster(['pools', 'cpu'], { env: envOf(service) });
  expect(stdout).toMatch(
    new RegExp(`Next change: +${day} \\d{4}-\\d\\d-\\d\\d 08:00 Asia/Tokyo: maxNodes from 9 to 2`),
  );
});
