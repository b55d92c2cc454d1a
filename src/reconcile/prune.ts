import { pruneHistory } from '../ledger/prune.js';
import type { Reconciler } from '../runtime/loop.js';
import type { Duty } from './duty.js';

const EVERY_MS = 600_000;

export function pruneReconciler(duty: Duty): Reconciler {
  const { clock, configs } = duty.core;
  let prunedAt = clock.now();
  async function pass(): Promise<number> {
    const every = Math.min(EVERY_MS, configs.latest.config.retention);
    // Waiting on the steady clock keeps a jump from wiping history at once.
    if (duty.due(prunedAt + every, every) <= clock.now()) {
      const more = await duty.write(async (tx) =>
        pruneHistory(tx, tx.now, (await configs.current(tx)).config.retention),
      );
      if (more) return clock.now();
      prunedAt = clock.now();
    }
    return duty.due(prunedAt + every, every);
  }
  return { name: 'prune', topics: [], background: true, pass };
}
