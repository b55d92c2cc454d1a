import type { NodeState } from './states.js';

/**
 * What the usage counters count: the states, split where a decision needs it.
 * `waiting` is pending without a launch; `idle` and `busy` are registered; `cordoned` is draining but staying.
 */
export const BUCKETS = ['waiting', 'booting', 'idle', 'busy', 'cordoned', 'leaving', 'terminating', 'orphan'] as const;
export type Bucket = (typeof BUCKETS)[number];
export type Counts = Record<Bucket, number>;

/** The nodes that count toward a pool's size. */
export const SERVING: readonly Bucket[] = ['waiting', 'booting', 'idle', 'busy', 'cordoned'];

interface Bucketed {
  state: NodeState;
  reason: string | null;
  launchId: string | null;
  claims: number;
  busy: number;
}

export function isBusy(node: Pick<Bucketed, 'claims' | 'busy'>): boolean {
  return node.claims > 0 || node.busy === 1;
}

export function bucketOf(node: Bucketed): Bucket | null {
  switch (node.state) {
    case 'pending':
      return node.launchId === null ? 'waiting' : 'booting';
    case 'registered':
      return isBusy(node) ? 'busy' : 'idle';
    case 'draining':
      return node.reason === 'drained' ? 'cordoned' : 'leaving';
    case 'terminating':
      return 'terminating';
    case 'terminated':
      return null;
  }
}

export function countsOf(usage: readonly { pool: string; bucket: Bucket; nodes: number }[], pool: string): Counts {
  const counts: Counts = {
    waiting: 0,
    booting: 0,
    idle: 0,
    busy: 0,
    cordoned: 0,
    leaving: 0,
    terminating: 0,
    orphan: 0,
  };
  for (const row of usage) if (row.pool === pool) counts[row.bucket] += row.nodes;
  return counts;
}

export function serving(counts: Counts): number {
  return SERVING.reduce((sum, bucket) => sum + counts[bucket], 0);
}

/** The size that a pool would have without its caps. */
export function wantedSize(
  pool: { minNodes: number; minIdle: number },
  counts: Counts,
  requested: number,
  held: number,
): number {
  const spare = pool.minIdle > 0 ? counts.busy + counts.cordoned + pool.minIdle : 0;
  return Math.max(Math.max(requested, pool.minNodes) + held, spare);
}
