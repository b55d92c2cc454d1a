import { Gauge, Registry } from 'prom-client';
import { MusterError } from '../../model/errors.js';
import { listEveryPool } from '../../service/list-pools.js';
import type { Caller, Muster } from '../../service/muster.js';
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

/** Levels come from the ledger at each scrape, so that every replica reports the same ones. */
export async function renderMetrics({ muster, metrics }: ApiContext, caller: Caller): Promise<string> {
  const pools = await readPools(muster, caller);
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
    for (const { path, unit, limit, used } of view.caps) {
      capLimit.set({ cap: path, unit }, limit);
      capUsed.set({ cap: path, unit }, used);
    }
  }
  for (const [name, help, read] of POOL_LEVELS) {
    const level = gauge(`pool_${name}`, help, 'pool');
    for (const pool of pools ?? []) level.set({ pool: pool.name }, read(pool));
  }
  // The process's counters name every pool, which a token for some pools may not see.
  return (await registry.metrics()) + (caller.pools ? '' : await metrics.render());
}

async function readPools(muster: Muster, caller: Caller): Promise<PoolView[] | undefined> {
  try {
    return await listEveryPool(muster, caller);
  } catch (error) {
    if (error instanceof MusterError && error.code === 'unavailable') return undefined;
    throw error;
  }
}
