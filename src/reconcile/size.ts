import { readPoolState } from '../fleet/pool-state.js';
import { nextStep, resize } from '../fleet/sizing.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import { forEachPool, runChores } from './chore.js';
import type { Duty } from './duty.js';

/** Replaces lost nodes, follows holds and `minNodes`, and sheds a surplus. */
export function sizeReconciler(duty: Duty): Reconciler {
  const pass = (): Promise<number> =>
    runChores(
      duty,
      forEachPool(duty, async (db, config, pool, now) => {
        const step = await nextStep(db, await readPoolState(db, config, pool, now));
        return step ? (tx) => resize(tx, duty.core.random, config, pool) : NEVER;
      }),
    );
  return { name: 'size', topics: ['size'], pass };
}
