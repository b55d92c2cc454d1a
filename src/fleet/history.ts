import { currentSample, putSample, SAMPLE_EVERY_MS, sampleAt } from '../ledger/history.js';
import { pruneHistory } from '../ledger/prune.js';
import type { Reconciler } from '../runtime/loop.js';
import { applyRules, type Lease, type Rule } from './lease.js';

const PRUNE_EVERY_MS = 600_000;
/** An unchanged sample is taken again after this, so that pruning never removes the one in force. */
const RESAMPLE_MS = 3_600_000;

const sampling: Rule = async (db, { retention }, now) => {
  const { sample: last, takenAt } = await sampleAt(db, now);
  if (now < takenAt + SAMPLE_EVERY_MS) return takenAt + SAMPLE_EVERY_MS;
  const sample = await currentSample(db);
  const fresh = sample.length === 0 || now < takenAt + RESAMPLE_MS;
  if (fresh && JSON.stringify(sample) === JSON.stringify(last)) return now + SAMPLE_EVERY_MS;
  return (tx) => putSample(tx, now, sample, now + retention + RESAMPLE_MS);
};

/** Samples the fleet's size and cost, and forgets what is older than `retention`. */
export function historyReconcilers(lease: Lease): Reconciler[] {
  const { clock, configs } = lease.core;
  let prunedAt = clock.now();
  async function prune(): Promise<number> {
    const every = Math.min(PRUNE_EVERY_MS, configs.latest.config.retention);
    // Waiting on the steady clock keeps a jump from wiping history at once.
    if (lease.due(prunedAt + every, every) <= clock.now()) {
      const more = await lease.write(async (tx) =>
        pruneHistory(tx, tx.now, (await configs.current(tx)).config.retention),
      );
      if (more) return clock.now();
      prunedAt = clock.now();
    }
    return lease.due(prunedAt + every, every);
  }
  return [
    { name: 'history', topics: [], background: true, pass: () => applyRules(lease, [sampling]) },
    { name: 'prune', topics: [], background: true, pass: prune },
  ];
}
