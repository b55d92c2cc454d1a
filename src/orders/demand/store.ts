import { records } from '../../ledger/records.js';
import type { Db } from '../../ledger/sql.js';
import type { Layout, Task } from '../../model/planner/types.js';

export type DemandTask = Omit<Task, 'source' | 'pools'>;

/** A number of nodes for each `pool/market`. */
export type NodeCounts = Record<string, number>;

export interface Demand {
  /** The name that its caller gave. Where a token for other pools had that name, a line with its scope follows. */
  source: string;
  actor: string;
  pools?: readonly string[];
  tasks: DemandTask[];
  /** Of its tasks and pools, to tell a change from a renewal. */
  digest: string;
  /** When the source first appeared. Among equal tasks, those of the older source are placed first. */
  since: number;
  ttl: number;
  /** Kept here rather than on the record, whose pruning would not wait out an outage. */
  expiresAt: number;
  /** The nodes that were busy when it was last set. */
  busy: NodeCounts;
}

export interface PoolPlan {
  pool: string;
  /** The nodes that carry planned tasks. */
  planned: number;
  /** Those, and the other nodes that have work. */
  target: number;
  /** How many of them must not be spot, and whether some of those have yet to be bought. */
  onDemand: number;
  buysOnDemand: boolean;
}

export interface PlanInForce {
  /** Rises with each write, so that a plan is only ever replaced by one that was made from it. */
  serial: number;
  /** The count of changes to demands that it takes in. */
  changes: number;
  layout?: Layout;
  pools: PoolPlan[];
  shares: [source: string, nodes: NodeCounts][];
  unplaced: number;
}

const ONLY = 'all';
const plans = records<PlanInForce>('demand-plan');
const counters = records<number>('demand-changes');

export function nameOfSource(source: string): string {
  return source.split('\n')[0] as string;
}

export const demands = records<Demand>('demand');

export async function readPlan(db: Db): Promise<PlanInForce> {
  return (await plans.get(db, ONLY))?.value ?? { serial: 0, changes: 0, pools: [], shares: [], unplaced: 0 };
}

export function writePlan(db: Db, plan: PlanInForce): Promise<void> {
  return plans.put(db, ONLY, plan);
}

export async function countChanges(db: Db): Promise<number> {
  return (await counters.get(db, ONLY))?.value ?? 0;
}

/** Sets, renews or ends a source's demand. */
export async function writeDemand(db: Db, source: string, demand: Demand | undefined): Promise<void> {
  await (demand ? demands.put(db, source, demand) : demands.delete(db, source));
  await counters.put(db, ONLY, (await countChanges(db)) + 1);
}
