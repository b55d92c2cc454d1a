import { Gauge, Registry } from 'prom-client';
import { MusterError } from '../../model/errors.js';
import { listEveryPool } from '../../service/list-pools.js';
import type { Caller, Muster } from '../../service/muster.js';
import type { Output } from '../../service/operations/index.js';
import type { BudgetView } from '../../service/operations/money.js';
import type { PoolView } from '../../service/operations/views.js';
import type { ApiContext } from '../context.js';

export const METRICS_TYPE = Registry.PROMETHEUS_CONTENT_TYPE;

const POOL_LEVELS: [name: string, help: string, read: (pool: PoolView) => number][] = [
  ['desired_nodes', 'Nodes that the pool should have.', (pool) => pool.desired],
  ['min_nodes', "The pool's minNodes.", (pool) => pool.minNodes],
  ['max_nodes', "The pool's maxNodes.", (pool) => pool.maxNodes],
  ['headroom_nodes', 'How many more nodes the caps would grant now.', (pool) => pool.headroom],
  ['held_nodes', 'Nodes that alerts and task queues hold.', (pool) => pool.held],
  ['orphans', "Instances with the pool's tags and no live node.", (pool) => pool.orphans],
  ['paused', '1 while launches and automatic deletions are stopped.', (pool) => Number(pool.paused)],
  ['hourly_cost', "The booked price of the pool's nodes for one hour.", (pool) => pool.costPerHour],
];

const BUDGET_LEVELS: [name: string, help: string, read: (budget: BudgetView) => number | undefined][] = [
  ['amount_dollars', 'What may be spent in a period.', (budget) => budget.amount],
  ['spent_dollars', 'What has been spent in this period.', (budget) => budget.spent],
  ['is_spent', '1 while its nodes are sent away, and none is granted.', (budget) => Number(budget.isSpent)],
  [
    'runs_out_timestamp_seconds',
    'When it will be spent at the present rate, if that is within this period.',
    ({ runsOutAt }) => (runsOutAt ? Date.parse(runsOutAt) / 1000 : undefined),
  ],
];

/** Levels come from the ledger at each scrape, so that every replica reports the same ones. */
export async function renderMetrics({ muster, metrics }: ApiContext, caller: Caller): Promise<string> {
  const { pools, teams = [], budget } = (await readLevels(muster, caller)) ?? {};
  const registry = new Registry();
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name: `muster_${name}`, help, labelNames, registers: [registry] });

  gauge('ledger_up', '1 if this scrape could read the ledger.').set(pools ? 1 : 0);
  const nodes = gauge('nodes', 'Live nodes, by state.', 'pool', 'state');
  const problems = gauge('pool_problems', "The pool's open problems, by code.", 'pool', 'code');
  const capLimit = gauge('cap_limit', 'Each cap, by its path in the configuration.', 'cap', 'unit');
  const capUsed = gauge('cap_used', 'How much of each cap is taken.', 'cap', 'unit');
  for (const { name: pool, counts, ...view } of pools ?? []) {
    for (const [state, count] of Object.entries(counts)) nodes.set({ pool, state }, count);
    for (const { code } of view.problems) problems.inc({ pool, code });
  }
  for (const { path, unit, limit, used } of [...(pools ?? []), ...teams].flatMap(({ caps }) => caps)) {
    capLimit.set({ cap: path, unit }, limit);
    capUsed.set({ cap: path, unit }, used);
  }
  const teamNodes = gauge('team_nodes', "The team's live nodes.", 'team');
  const teamCost = gauge('team_hourly_cost', "The booked price of the team's nodes for one hour.", 'team');
  for (const { name: team, nodes, costPerHour } of teams) {
    teamNodes.set({ team }, nodes);
    teamCost.set({ team }, costPerHour);
  }
  const budgets = [budget, ...teams.map((team) => team.budget)].filter((each) => each !== undefined);
  for (const [name, help, read] of BUDGET_LEVELS) {
    const level = gauge(`budget_${name}`, help, 'budget');
    for (const each of budgets) {
      const value = read(each);
      if (value !== undefined) level.set({ budget: each.path }, value);
    }
  }
  for (const [name, help, read] of POOL_LEVELS) {
    const level = gauge(`pool_${name}`, help, 'pool');
    for (const pool of pools ?? []) level.set({ pool: pool.name }, read(pool));
  }
  // The process's counters name every pool and team, which a narrower token may not see.
  return (await registry.metrics()) + (caller.pools || caller.team ? '' : await metrics.render());
}

async function readLevels(
  muster: Muster,
  caller: Caller,
): Promise<(Output<'listTeams'> & { pools: PoolView[] }) | undefined> {
  try {
    return { pools: await listEveryPool(muster, caller), ...(await muster.call('listTeams', caller, {})) };
  } catch (error) {
    if (error instanceof MusterError && error.code === 'unavailable') return undefined;
    throw error;
  }
}
