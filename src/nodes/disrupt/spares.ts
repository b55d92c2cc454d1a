import { isUnderbooked } from '../../fleet/gate.js';
import type { PoolState } from '../../fleet/pool-state.js';
import { type Node, serving, stateOf } from '../../model/node.js';
import { BATCH, type Reason } from '../../model/states.js';
import type { Departure } from '../drain.js';

/** Spares have no work, so those that are outdated or too many go at once, whatever the disruption budget. */
export function unfitSpares(state: PoolState): Departure[] {
  const { pool, spares, restoredSpares, counts, pauses, now } = state;
  let room = Math.min(pool.warm, pool.maxNodes - serving(counts));
  const faultOf = (node: Node): Reason | undefined => {
    if (node.run?.drifted || isUnderbooked(state, node)) return 'drifted';
    if (node.phase === 'stopped' && now - (node.run.launchedAt ?? now) >= (pool.maxAge ?? Infinity)) return 'max_age';
    if (node.phase === 'stopped' && restoredSpares.has(node.id)) return 'surplus';
    const isSound = stateOf(node) === 'pending' || node.phase === 'stopped';
    return isSound && room-- > 0 ? undefined : 'surplus';
  };
  return spares
    .flatMap((node): Departure | [] => {
      const reason = faultOf(node);
      return reason && !pauses.covers(node) ? { node, reason, place: 'keep' } : [];
    })
    .slice(0, BATCH);
}
