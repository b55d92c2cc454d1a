import { expect, it } from 'vitest';
import type { Caller } from '../../src/service/muster.js';
import { createWorld, HOUR, MINUTE } from '../support/world.js';

const team: Caller = { name: 'team', role: 'scheduler', pools: ['cpu'] };
const pool = (costPerHour?: number) => ({
  maxNodes: 10,
  machines: [{ provisioner: 'a', type: `t${costPerHour}`, cpu: 2, memory: '4Gi', costPerHour }],
});
const about = (amount: number) => expect.closeTo(amount, 1);

/** Two `cpu` nodes for an hour, by a demand, and then one `gpu` node and one unpriced node for two hours. */
async function spendingWorld() {
  const timing = { poll: '1m', heartbeat: '5m', lease: '15m' };
  const world = await createWorld({ config: { timing, pools: { cpu: pool(0.5), gpu: pool(3), own: pool() } } });
  await world.call('putDemand', { source: 'ci', tasks: [{ count: 2, cpu: 2, memory: '1Gi' }], ttl: '1h' }, team);
  await world.run(HOUR);
  for (const name of ['gpu', 'own']) await world.call('scale', { pool: name, count: 1 });
  await world.run(2 * HOUR);
  return world;
}

it('adds up booked prices over lifetimes, by pool, cloud and requester', async () => {
  const world = await spendingWorld();
  const gpu = { costPerHour: 3, spent: about(6) };
  const cpu = { nodes: 0, costPerHour: 0, spent: about(1) };
  expect(await world.call('getCost', {})).toEqual({
    costPerHour: 3,
    spent: about(7),
    unpricedNodes: 1,
    from: new Date(world.clock.now() - 24 * HOUR).toISOString(),
    to: new Date(world.clock.now()).toISOString(),
    byPool: [
      { name: 'gpu', nodes: 1, ...gpu },
      { name: 'cpu', ...cpu },
      { name: 'own', nodes: 1, costPerHour: 0, spent: 0 },
    ],
    byCloud: [{ name: 'sim', nodes: 2, costPerHour: 3, spent: about(7) }],
    byRequester: [
      { name: 'admin', nodes: 2, ...gpu },
      { name: 'team', ...cpu },
    ],
  });
  expect((await world.call('getCost', { since: '150m' })).spent).toEqual(about(6.5));
  expect((await world.call('getCost', { since: '30m' })).spent).toBe(1.5);
  expect(await world.call('getCost', {}, team)).toMatchObject({ spent: about(1), byPool: [{ name: 'cpu' }] });
});

it('counts every past node once when they take several reads', async () => {
  const world = await spendingWorld();
  // Each lasted an hour at $0.50.
  const end = world.clock.now() - HOUR;
  world.sqlite.exec(`
    with recursive copies(n) as (select 1 union all select n + 1 from copies where n < 30000)
    insert into charges (key, pool, provisioner, team, requester, cost, "startedAt", "endedAt")
    select 'copy' || n, 'cpu', 'a', '', 'team', 500000, ${end - HOUR} + n % 7, ${end} + n % 7 from copies`);
  expect((await world.call('getCost', {}, team)).spent).toEqual(about(15_001));
});

it('shows nodes and cost over time, in a bounded number of points', async () => {
  const world = await spendingWorld();
  const { points } = await world.call('getHistory', { since: '4h' });
  const ago = (minutes: number) => points.find(({ time }) => Date.parse(time) >= world.clock.now() - minutes * MINUTE);
  expect([ago(200), ago(150), ago(60), points.at(-1)]).toMatchObject([
    { nodes: 0, costPerHour: 0 },
    { nodes: 2, costPerHour: 1 },
    { nodes: 2, costPerHour: 3 },
    { nodes: 2, costPerHour: 3 },
  ]);
  expect((await world.call('getHistory', { since: '365d' })).points).toHaveLength(241);
  expect((await world.call('getHistory', { pool: 'gpu' })).points.at(-1)?.nodes).toBe(1);
  expect((await world.call('getHistory', {}, team)).points.at(-1)?.nodes).toBe(0);
  await expect(world.call('getHistory', { pool: 'gpu' }, team)).rejects.toMatchObject({ code: 'forbidden' });
  await expect(world.call('getHistory', { pool: 'nope' })).rejects.toMatchObject({ code: 'pool_not_found' });
});
