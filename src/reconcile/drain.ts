import type { Pool } from '../config/types.js';
import { awaitedReport } from '../fleet/busy.js';
import { Pauses } from '../fleet/pauses.js';
import { startTerminating } from '../fleet/retire.js';
import { nodesIn } from '../ledger/nodes.js';
import type { Node } from '../ledger/schema.js';
import { transition } from '../ledger/transition.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import { type Chore, runChore, splitDue } from './chore.js';
import type { Duty } from './duty.js';

/** When a draining node may go: at once if it is free, and otherwise only by a timer that is set to force. */
function removableAt(duty: Duty, { drainTimeout, unhealthyAfter }: Pool, node: Node): number {
  const since = node.drainingSince ?? 0;
  const forced =
    drainTimeout === undefined ? NEVER : duty.due(since + drainTimeout, Math.min(drainTimeout, unhealthyAfter));
  const awaited = awaitedReport(node);
  if (node.claims || awaited === 'idle') return forced;
  if (!awaited) return 0;
  // A silent node will never run its `onDrain`.
  return Math.min(forced, duty.due((node.heartbeatAt ?? since) + unhealthyAfter, unhealthyAfter));
}

export function drainReconciler(duty: Duty): Reconciler {
  const chore: Chore = async (db, config, now) => {
    const pauses = await Pauses.read(db);
    const leaving = (await nodesIn(db, ['leaving'])).filter((node) => !pauses.holdsBack(node, node.reason));
    const dueAt = (node: Node): number => {
      const pool = config.pools.get(node.pool);
      return pool ? removableAt(duty, pool, node) : NEVER;
    };
    const { due, next } = splitDue(leaving, dueAt, now);
    if (!due.length) return next;
    return (tx) =>
      transition(
        tx,
        due.map((node) => {
          const cut = node.claims > 0 || awaitedReport(node) !== undefined;
          return {
            node,
            patch: { ...startTerminating(node, tx.now), message: cut ? 'Its drain timed out' : node.message },
          };
        }),
      );
  };
  return { name: 'drain', topics: ['drain'], background: true, pass: () => runChore(duty, chore) };
}
