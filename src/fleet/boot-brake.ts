import type { Timing } from '../config/types.js';
import type { PoolState } from './pool-state.js';

export const BOOT_FAILURES_TO_PAUSE = 3;

/** Set while boots keep failing: from this time on, the pool may try one node at a time. */
export function nextProbeAt({ row }: PoolState, timing: Timing): number | undefined {
  return row.bootFailures >= BOOT_FAILURES_TO_PAUSE ? (row.bootFailedAt ?? 0) + timing.bench : undefined;
}
