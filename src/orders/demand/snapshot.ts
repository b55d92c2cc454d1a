import type { Config } from '../../config/types.js';
import type { Core } from '../../fleet/core.js';
import { type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { getMeta } from '../../ledger/meta.js';
import { liveNodeGroups, type NodeGroup } from '../../ledger/nodes.js';
import type { Db } from '../../ledger/sql.js';
import type { Market } from '../../model/states.js';
import { countChanges, type Demand, demands, type NodeCounts, type PlanInForce, readPlan } from './store.js';

/** All that a plan is made from, read at one moment. */
export interface Snapshot {
  now: number;
  config: Config;
  /** After a restore, the ledger's nodes can't be believed until the clouds have been listed. */
  recovering: boolean;
  changes: number;
  demands: Demand[];
  inForce: PlanInForce;
  states: PoolState[];
  groups: NodeGroup[];
}

export function placeOf({ pool, market }: { pool: string; market: Market }): string {
  return `${pool}/${market}`;
}

export function busyNodes(groups: readonly NodeGroup[]): NodeCounts {
  const counts: NodeCounts = {};
  for (const group of groups) {
    if (group.phase === 'busy') counts[placeOf(group)] = (counts[placeOf(group)] ?? 0) + group.nodes;
  }
  return counts;
}

export async function readSnapshot({ configs, clock }: Core, db: Db): Promise<Snapshot> {
  const now = clock.now();
  const { config } = await configs.current(db);
  // Read first: should a write land between these queries, the plan looks older than it is, and is made again.
  const inForce = await readPlan(db);
  const changes = await countChanges(db);
  const states: PoolState[] = [];
  for (const pool of config.pools.values()) states.push(await readPoolState(db, config, pool, now));
  return {
    now,
    config,
    recovering: (await getMeta(db, 'recovering')) !== undefined,
    changes,
    demands: (await demands.list(db)).map(({ value }) => value),
    inForce,
    states,
    groups: await liveNodeGroups(db),
  };
}
