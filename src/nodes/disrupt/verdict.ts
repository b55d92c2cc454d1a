import type { Lease } from '../../fleet/lease.js';
import type { PoolState } from '../../fleet/pool-state.js';
import type { Timed } from '../../ledger/nodes-due.js';
import type { ProblemText } from '../../ledger/problems.js';
import type { Db } from '../../ledger/sql.js';
import { BATCH } from '../../model/states.js';
import type { Departure } from '../drain.js';

export interface Verdict {
  departures?: Departure[];
  /** When the rule is next due. */
  next?: number;
  /** By code: the pool's problems that stand, and those that don't. */
  problems?: Record<string, ProblemText | undefined>;
}

export type Disruption = (db: Db, state: PoolState, lease: Lease) => Promise<Verdict>;

export function timed({ pool, pauses, config }: PoolState, limit = BATCH): Timed {
  return { pool: pool.name, paused: pauses.provisionersOf(pool.name, config), limit };
}
