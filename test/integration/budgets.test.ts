import { describe, expect, it } from 'vitest';
import type { ApiContext } from '../../src/api/context.js';
import { renderMetrics } from '../../src/api/http/levels.js';
import type { Caller } from '../../src/service/muster.js';
import { createWorld, type Document, HOUR, MINUTE } from '../support/world.js';

const red: Caller = { name: 'ann', role: 'scheduler', team: 'red' };
const blue: Caller = { name: 'bob', role: 'scheduler', team: 'blue' };

/** A node costs $4 an hour, which is $1 for the usual reserve. The world starts at 00:00 UTC on 1 January 2030. */
async function start(budget: Document, more: Document = {}) {
  const world = await createWorld({
    config: {
      timing: { poll: '5m', heartbeat: '5m', lease: '15m' },
      teams: { red: { budget: { per: 'day', ...budget } }, blue: {} },
      pools: {
        cpu: { maxNodes: 50, unhealthyAfter: '1h', machines: [{ provisioner: 'a', type: 'small', costPerHour: 4 }] },
        own: { maxNodes: 5, machines: [{ provisioner: 'a', type: 'unpriced' }] },
      },
      ...more,
    },
  });
  const scale = (count: number, caller = red) => world.call('scale', { pool: 'cpu', count }, caller);
  const budgetNow = async () => (await world.call('listTeams', {}, red)).teams[0]?.budget;
  const news = async () =>
    (await world.call('listAudit', { filter: 'type=budget.*', orderBy: 'time asc' })).events.map(
      ({ type, details }) => `${type} ${details?.percent}`,
    );
  /** By the cloud's record. */
  const billed = () =>
    world.model.all.reduce(
      (sum, { createdAt, goneAt }) => sum + ((goneAt ?? world.clock.now()) - createdAt) * (4 / HOUR),
      0,
    );
  return { world, scale, budgetNow, news, billed };
}

describe('the gate', () => {
  it('grants only the nodes whose reserve fits what is left', async () => {
    const { scale } = await start({ amount: 5 });
    expect(await scale(9)).toMatchObject({ granted: 5, limitedBy: 'teams.red.budget' });
  });

  it('counts what has been spent', async () => {
    const { world, scale } = await start({ amount: 10 });
    await scale(1);
    await world.run(95 * MINUTE);
    // $3.67 is left, and one node's reserve is taken.
    expect((await scale(9)).granted).toBe(2);
  });

  it('counts the spend from before the budget was added', async () => {
    const { world, scale } = await start({ amount: 100 });
    await scale(1, blue);
    await world.run(95 * MINUTE);
    await world.reload(({ teams }) => (teams.blue = { budget: { amount: 10 } }));
    expect((await scale(9, blue)).granted).toBe(2);
  });

  it('refuses a machine of unknown price, and says so', async () => {
    const { world } = await start({ amount: 100 });
    await world.run(MINUTE);
    await expect(world.call('scale', { pool: 'own', count: 1 }, red)).rejects.toMatchObject({
      code: 'cap_reached',
      message: expect.stringContaining("teams.red.budget can't be kept, because the machine's price is not known"),
    });
    expect(await world.nodes()).toEqual([]);
  });

  it('holds every team to limits.budget', async () => {
    const { scale } = await start({ amount: 100 }, { limits: { budget: { amount: 3 } } });
    await scale(2);
    expect(await scale(5, blue)).toMatchObject({ granted: 1, limitedBy: 'limits.budget' });
  });
});

describe('a spent budget', () => {
  async function spend(whenSpent?: string) {
    const started = await start({ amount: 10, ...(whenSpent && { whenSpent }) });
    const { world, scale } = started;
    await scale(2);
    await world.run(MINUTE);
    const [busy] = await world.nodes();
    await world.call('claimNode', { id: busy.id, claim: 'job' }, red);
    return { ...started, busy };
  }

  it('with terminate, takes busy nodes through a pause, and is never passed', async () => {
    const { world, billed } = await spend('terminate');
    await world.call('pause', {});
    await world.run(3 * HOUR);
    expect(world.model.liveCount()).toBe(0);
    // $8 an hour leaves only the reserve after an hour.
    expect(billed()).toBeCloseTo(8, 1);
  });

  it.each(['drain', undefined])(
    'with whenSpent %s, lets a busy node finish, and reports the excess',
    async (whenSpent) => {
      const { world, busy, budgetNow } = await spend(whenSpent);
      await world.run(119 * MINUTE);
      expect(await world.nodes()).toMatchObject([{ id: busy.id, state: 'draining', reason: 'budget_drain' }]);
      expect(await budgetNow()).toMatchObject({ isSpent: true, left: expect.closeTo(-2, 1) });
      await expect(world.call('undrainNode', { id: busy.id }, red)).rejects.toMatchObject({ code: 'wrong_state' });
    },
  );

  it('grants nothing, though money is left, and leaves other teams alone', async () => {
    const { world, scale } = await spend('terminate');
    await scale(1, blue);
    await world.run(2 * HOUR);
    await expect(scale(1)).rejects.toMatchObject({
      message: 'The pool cpu has no room: teams.red.budget is spent until 2030-01-02 00:00 UTC',
    });
    expect(await world.nodes()).toMatchObject([{ team: 'blue', state: 'registered' }]);
    expect(await world.pool()).toMatchObject({ desired: 1, limitedBy: 'teams.red.budget' });
    expect((await world.call('getPool', { pool: 'cpu' }, red)).problems).toMatchObject([{ code: 'budget_spent' }]);
  });

  it('gives standing orders their nodes back in the next period', async () => {
    const { world, news } = await spend('terminate');
    await world.run(24 * HOUR - 2 * MINUTE - world.clock.elapsed());
    expect(world.model.liveCount()).toBe(0);
    await world.run(4 * MINUTE);
    expect(await world.nodes()).toMatchObject(Array(2).fill({ team: 'red', state: 'registered' }));
    expect(await news()).toEqual(['budget.warning 50', 'budget.spent 100', 'budget.renewed 0']);
  });

  it('has money again with a larger amount, and not after a restart or a smaller one', async () => {
    const { world } = await spend('terminate');
    await world.run(2 * HOUR);
    await world.restart();
    for (const amount of [9.5, 10]) {
      await world.reload(({ teams }) => (teams.red.budget.amount = amount));
      await world.run(5 * MINUTE);
    }
    expect(world.model.all).toHaveLength(2);
    await world.reload(({ teams }) => (teams.red.budget.amount = 50));
    await world.run(MINUTE);
    expect(world.model.liveCount()).toBe(2);
  });
});

it('marks 50, 80 and 100%, and says when it will run out', async () => {
  const { world, scale, budgetNow, news } = await start({ amount: 20 });
  await scale(1);
  await world.run(HOUR);
  const { spent, runsOutAt = '' } = (await budgetNow()) ?? {};
  expect(spent).toBeCloseTo(4, 1);
  // $19 lasts for 4 hours and 45 minutes.
  expect(runsOutAt.slice(0, 16)).toBe('2030-01-01T04:45');
  await world.run(5 * HOUR);
  expect(await news()).toEqual(['budget.warning 50', 'budget.warning 80', 'budget.spent 100']);
});

it('shows in the metrics what is spent, at what rate, and until when', async () => {
  const { world, scale } = await start({ amount: 20 });
  const context = { muster: world.muster } as ApiContext;
  async function scrape() {
    const lines = (await world.settle(renderMetrics(context, red))).split('\n');
    const level = (name: string) => lines.find((line) => line.startsWith(`muster_${name} `))?.split(' ')[1];
    const ofBudget = (name: string) => level(`budget_${name}{budget="teams.red.budget"}`);
    return {
      isSpent: ofBudget('is_spent'),
      spent: Number(ofBudget('spent_dollars')),
      runsOutAt: ofBudget('runs_out_timestamp_seconds'),
      rate: level('team_hourly_cost{team="red"}'),
    };
  }

  await scale(2);
  await scale(1, blue);
  await world.run(HOUR);
  const early = await scrape();
  expect(early).toMatchObject({ isSpent: '0', spent: expect.closeTo(8, 1), rate: '8' });
  // $18 lasts for 2 hours and 15 minutes.
  expect(Number(early.runsOutAt)).toBeCloseTo(Date.UTC(2030, 0, 1, 2, 15) / 1000, -1);
  await world.run(2 * HOUR);
  expect(await scrape()).toEqual({ isSpent: '1', spent: expect.closeTo(18, 1), runsOutAt: undefined, rate: '0' });
});

it.each([
  ['day', 'Asia/Kolkata', '2029-12-31T18:30:00.000Z', '2030-01-01T18:30:00.000Z'],
  ['week', 'UTC', '2029-12-31T00:00:00.000Z', '2030-01-07T00:00:00.000Z'],
  ['month', 'America/New_York', '2029-12-01T05:00:00.000Z', '2030-01-01T05:00:00.000Z'],
])('counts a %s in %s', async (per, timeZone, periodStart, periodEnd) => {
  const { budgetNow } = await start({ amount: 1, per }, { timeZone });
  expect(await budgetNow()).toMatchObject({ periodStart, periodEnd });
});

it.each([
  [(config: Document) => (config.timeZone = 'Europe/Pariss'), /timeZone: is not a time zone/],
  [({ teams }: Document) => (teams.red.budget.per = 'year'), /teams\.red\.budget\.per/],
  [({ teams }: Document) => (teams.red.budget.amount = -1), /teams\.red\.budget\.amount/],
  [({ teams }: Document) => delete teams.red, /teams\.red: can't be removed while it has 1 node/],
])('refuses the bad configuration %#, and changes nothing', async (edit, message) => {
  const { world, scale, budgetNow } = await start({ amount: 100 });
  await scale(1);
  await expect(world.reload(edit)).rejects.toThrow(message);
  expect((await budgetNow())?.amount).toBe(100);
});
