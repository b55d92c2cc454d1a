import { expect, it } from 'vitest';
import { chargebackCsv } from '../../src/client/chargeback-csv.js';
import type { Input } from '../../src/service/operations/index.js';
import { createWorld, type Document, HOUR, MINUTE } from '../support/world.js';

const red = { name: 'ann', role: 'scheduler', team: 'red' } as const;
const row = (key: object, nodeHours: number) => ({
  key,
  nodeHours: expect.closeTo(nodeHours, 2),
  spent: expect.closeTo(2 * nodeHours, 2),
});

/** A node costs $2 an hour. The world starts at 00:00 UTC on 1 January 2030, which in New York is 19:00 the day before. */
async function start(more: Document = {}, pool: Document = {}) {
  const world = await createWorld({
    clouds: { a: { deleteMs: 10 * MINUTE, offers: { small: { cpu: 2, memory: 4096, costPerHour: 2 } } } },
    config: {
      timeZone: 'America/New_York',
      timing: { poll: '5m', heartbeat: '5m', lease: '15m' },
      teams: { red: {} },
      pools: { cpu: { maxNodes: 10, unhealthyAfter: '1h', ...pool } },
      ...more,
    },
  });
  const rows = async (input: Input<'getCost'>) => (await world.call('getCost', input)).rows;
  return { world, rows };
}

it("splits a node's life at the end of a month in the configured time zone", async () => {
  const { world, rows } = await start();
  await world.call('scale', { pool: 'cpu', count: 1 }, red);
  await world.run(7 * HOUR);
  expect(await rows({ from: '2029-12', to: '2030-01', by: 'team' })).toEqual([row({ team: 'red' }, 5)]);
  expect(await rows({ since: 'month', by: 'team' })).toEqual([row({ team: 'red' }, 2)]);
  expect(await rows({ since: 'today', by: 'cloud' })).toEqual([row({ cloud: 'sim' }, 2)]);
  expect(await rows({ from: '2030-01-01 01:00Z', to: '2030-01-01T00:30', by: ' Pool, ' })).toEqual([
    row({ pool: 'cpu' }, 4.5),
  ]);
});

it('stops when the cloud accepts the deletion, however long that then takes', async () => {
  const { world, rows } = await start();
  await world.call('scale', { pool: 'cpu', count: 1, ttl: '1h' }, red);
  await world.run(2 * HOUR);
  expect(await rows({ by: 'requester' })).toEqual([row({ requester: 'ann' }, 1)]);
});

it('charges nothing for a launch that made no instance', async () => {
  const { world } = await start();
  world.model.setStock(0);
  await world.call('scale', { pool: 'cpu', count: 3 }, red);
  await world.run(HOUR);
  expect(await world.call('getCost', { by: 'team' })).toMatchObject({ spent: 0, rows: [] });
});

it('charges each order for the time that a node served it', async () => {
  const { world, rows } = await start();
  await world.call('setSize', { pool: 'cpu', desired: 1 }, { name: 'ops', role: 'admin' });
  await world.run(HOUR);
  const tasks = [{ count: 1, cpu: 1, memory: '1Gi' }];
  await world.call('putDemand', { source: 'ci', tasks, ttl: '3h' }, { name: 'ci', role: 'scheduler' });
  await world.call('setSize', { pool: 'cpu', desired: 0 });
  await world.run(2 * HOUR);
  expect(world.model.all).toHaveLength(1);
  expect(await rows({ by: 'requester' })).toEqual([row({ requester: 'ci' }, 2), row({ requester: 'ops' }, 1)]);
});

it('charges an orphan from when it is seen', async () => {
  const { world, rows } = await start();
  const tags = {
    'muster-cluster': 'muster',
    'muster-ledger': 'anotherledge',
    'muster-pool': 'cpu',
    'muster-launch': 'x',
  };
  world.model.launch({ zone: 'z1', type: 'small', market: 'on-demand', tags });
  const [{ firstSeenAt }] = await world.until('it', async () => {
    const { orphans } = await world.call('listOrphans', {});
    return orphans.length > 0 && orphans;
  });
  await world.run(Date.parse(firstSeenAt) + HOUR - world.clock.now());
  expect(await rows({ by: 'team,requester' })).toEqual([row({ team: '', requester: '(orphans)' }, 1)]);
});

it('charges a price that becomes known from the launch on, to the budget too', async () => {
  const { world, rows } = await start({}, { machines: [{ provisioner: 'a', type: 'unlisted' }] });
  await world.call('scale', { pool: 'cpu', count: 1 }, red);
  await world.run(HOUR);
  await world.reload(({ pools, teams }) => {
    pools.cpu.machines[0].costPerHour = 2;
    teams.red.budget = { amount: 100 };
  });
  await world.run(HOUR);
  expect(await rows({ by: 'team' })).toEqual([row({ team: 'red' }, 2)]);
  expect((await world.call('listTeams', {})).teams[0]?.budget?.spent).toBeCloseTo(4, 2);
});

it('keeps spend and its annotations after retention has removed the nodes', async () => {
  const { world, rows } = await start({ retention: '1h' });
  const { id } = await world.call('scale', { pool: 'cpu', count: 2, ttl: '1h', annotations: { grant: 'R01' } }, red);
  await world.call('scale', { pool: 'cpu', count: 1, ttl: '1h' }, red);
  await world.run(4 * HOUR);
  await expect(world.call('getRequest', { id })).rejects.toMatchObject({ code: 'not_found' });
  const key = (grant: string) => ({ 'annotation:grant': grant, 'annotation:constructor': '' });
  expect(await rows({ by: 'annotation:grant,annotation:constructor' })).toEqual([row(key('R01'), 2), row(key(''), 1)]);
});

it.each([
  [{ from: '2029-12-31', to: '2029-12-01' }, /must end after it starts/],
  [{ from: '2029-12-31', to: '2029-12-31' }, /leaves out to/],
  [{ from: '2029-02-30' }, /from must be a month, a date or a time/],
  [{ from: '12/31/2029' }, /from must be a month, a date or a time/],
  [{ from: '2031-01' }, /in the future/],
  [{ to: '2030-01' }, /to needs a from/],
  [{ since: 'month', from: '2029-12' }, /either since, or from and to/],
  [{ since: 'yesterday' }, /today, month, or a duration/],
  [{ by: 'teams' }, /Did you mean team\?/],
  [{ by: 'annotation:' }, /annotation:KEY/],
])('refuses %o', async (input, message) => {
  const { world } = await start();
  await expect(world.call('getCost', input)).rejects.toMatchObject({
    code: 'invalid_argument',
    message: expect.stringMatching(message),
  });
});

it.each([
  ['=HYPERLINK("x")', `"'=HYPERLINK(""x"")"`],
  ['+1', "'+1"],
  ['-1', "'-1"],
  ['@A1', "'@A1"],
  ['a;=1', '"a;=1"'],
  ['a,b\nc', '"a,b\nc"'],
  ['Zoë', 'Zoë'],
])('writes the annotation %j as text in CSV', (grant, cell) => {
  const rows = [{ key: { 'annotation:grant': grant }, nodeHours: 1.5, spent: 3 }];
  const csv = chargebackCsv({ from: 'F', to: 'T', rows } as Parameters<typeof chargebackCsv>[0], []);
  expect(csv).toBe(`from,to,annotation:grant,nodeHours,spent\nF,T,${cell},1.500000,3.000000\n`);
});
