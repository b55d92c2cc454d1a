import type { Core } from '../fleet/core.js';
import type { Tx } from '../ledger/ledger.js';

/** Work that one replica does at a time, for as long as it holds the lease. */
export interface Duty {
  core: Core;
  /** Aborted when the lease is lost or the service stops. */
  signal: AbortSignal;
  /** A write that fails if another replica has taken the lease. */
  write<T>(fn: (tx: Tx) => Promise<T>): Promise<T>;
  /**
   * When a wait of `span` that ends at `deadline` may be believed to be over. Time counts only while this replica has
   * watched it pass, so a clock that jumps or differs between replicas, or an outage, can't cut a wait short.
   */
  due(deadline: number, span: number): number;
  /** Runs the loops of this topic, on this replica, again. */
  wake(topic: string): void;
}
