import { describe, expect, it } from 'vitest';
import { chargebackCsv } from '../../src/client/chargeback-csv.js';
import type { Input, OperationName } from '../../src/service/operations/index.js';
import { envOf, muster } from '../support/cli.js';
import { startTransports } from '../support/transports.js';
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

describe('a VM that vanishes after an hour', () => {
  async function vanish(unhealthyAfter: string) {
    const { world, rows } = await start({}, { unhealthyAfter });
    await world.call('scale', { pool: 'cpu', count: 1 }, red);
    await world.run(HOUR);
    const [{ id, instanceId }] = await world.nodes();
    // With no stock, no replacement adds to the bill.
    world.model.setStock(0);
    Object.assign(world.model.behaviour, { deleteMs: 0, lingerMs: 0 });
    world.model.remove(instanceId as string);
    await world.run(2 * HOUR);
    const { events } = await world.call('listNodeEvents', { id });
    const hoursUntil = (type: string) =>
      (Date.parse(events.find((event) => event.type === type)?.time ?? '') - Date.UTC(2030, 0, 1)) / HOUR;
    return { node: await world.node(id), hoursUntil, bill: await rows({ by: 'team' }) };
  }

  it('is charged until it was first missed, though three heartbeats pass before that is certain', async () => {
    const { node, hoursUntil, bill } = await vanish('1h');
    expect(node.reason).toBe('vanished');
    expect(hoursUntil('node.missing')).toBeLessThan(1.1);
    expect(hoursUntil('node.terminated')).toBeGreaterThan(1.25);
    expect(bill).toEqual([row({ team: 'red' }, hoursUntil('node.missing'))]);
  });

  it('is charged until its deletion, if unhealthyAfter passes first', async () => {
    const { node, hoursUntil, bill } = await vanish('15m');
    expect(node.reason).toBe('unhealthy');
    expect(hoursUntil('node.terminated')).toBeGreaterThan(hoursUntil('node.missing') + 0.1);
    expect(bill).toEqual([row({ team: 'red' }, hoursUntil('node.terminated'))]);
  });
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

describe('through the real ports', () => {
  /** One node has run from 19:01 on 31 December to 02:00, in New York. */
  async function served() {
    const { world } = await start({ teams: { red: { maxNodes: 3, budget: { amount: 100 } } } });
    // A budget admits nothing until the catalog has given a price.
    await world.run(MINUTE);
    await world.call('scale', { pool: 'cpu', count: 1, annotations: { grant: 'R01' } }, red);
    await world.run(7 * HOUR - MINUTE);
    const call = (name: OperationName, _caller: unknown, input: never) => world.call(name, input);
    const ports = await startTransports({ service: { call } });
    const cost = async (...args: string[]) => {
      const period = ['--from', '2029-12-31T20:00', '--to', '2030-01'];
      const run = await muster(['cost', ...period, ...args], { env: envOf({ url: ports.url, token: 'good' }) });
      expect(run).toMatchObject({ code: 0, stderr: '' });
      return run.stdout.trimEnd().split('\n');
    };
    return { cost, grpc: ports.grpc };
  }
  const [FROM, TO] = ['2030-01-01T01:00:00.000Z', '2030-01-01T05:00:00.000Z'];

  it('muster cost prints a period as a table, by what was asked', async () => {
    const { cost } = await served();
    const lines = await cost('--by', 'team,annotation:grant');
    expect(lines.map((line) => line.split(/ {2,}/))).toEqual([
      ['Cost per hour:', '2.00'],
      [`Spent from ${FROM} to ${TO}:`, '8.00'],
      [''],
      ['TEAM', 'ANNOTATION:grant', 'NODE HOURS', 'SPENT'],
      ['red', 'R01', '4.00', '8.00'],
    ]);
  });

  it('muster cost writes CSV by team, requester, pool and cloud unless told otherwise', async () => {
    const { cost } = await served();
    expect(await cost('-o', 'csv')).toEqual([
      'from,to,team,requester,pool,cloud,nodeHours,spent',
      `${FROM},${TO},red,ann,cpu,sim,4.000000,8.000000`,
    ]);
  });

  it('gRPC gives the rows and the teams', async () => {
    const client = (await served()).grpc();
    const asked = { from: '2029-12-31T20:00', to: '2030-01', by: 'team,annotation:grant' };
    expect(await client.call('GetCost', asked)).toMatchObject({
      from: FROM,
      to: TO,
      spent: 8,
      rows: [row({ team: 'red', 'annotation:grant': 'R01' }, 4)],
    });
    expect((await client.call('ListTeams')).teams).toMatchObject([
      {
        name: 'red',
        nodes: 1,
        costPerHour: 2,
        caps: [{ path: 'teams.red.maxNodes', limit: 3, used: 1 }],
        budget: { amount: 100, per: 'month', spent: expect.closeTo(4, 2), periodStart: TO },
      },
    ]);
  });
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
