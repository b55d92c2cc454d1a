import { splitDue } from '../../fleet/lease.js';
import { nodesById } from '../../ledger/nodes.js';
import { quietNodes, uncheckedNodes } from '../../ledger/nodes-due.js';
import type { ProblemText } from '../../ledger/problems.js';
import { BATCH } from '../../model/states.js';
import { formatDuration } from '../../model/units.js';
import type { Disruption } from './verdict.js';

/** When more nodes than both of these limits are silent, the network is the likelier cause. */
const MANY = { nodes: 2, share: 0.2 };

function someNames(nodes: readonly { name: string }[]): string {
  return nodes
    .slice(0, 5)
    .map((node) => node.name)
    .join(', ');
}

/** Silence while Muster itself was away doesn't count. */
export const silentNodes: Disruption = async (db, state, lease) => {
  const { pool, counts, pauses, now } = state;
  const { unhealthyAfter } = pool;
  // Nodes that fell silent together reach the limit one by one, so those that are halfway there count too.
  const heard = await quietNodes(db, pool.name, now - unhealthyAfter / 2, 'idle', 'busy', 'leaving');
  // A long step of a bootstrap is silent too, so that counts only where a drain waits for it.
  const hasBooted = ({ boot }: (typeof heard)[number]): boolean => boot === 'ready';
  const { due: unheard, next } = splitDue(
    heard.filter((node) => hasBooted(node) || node.phase === 'leaving'),
    ({ heardAt }) => lease.due(heardAt + unhealthyAfter, unhealthyAfter),
    now,
  );
  const [quiet, silent] = [heard.filter(hasBooted), unheard.filter(hasBooted)];
  const stopped =
    silent.length > 0 && quiet.length > Math.max(MANY.nodes, (counts.idle + counts.busy + counts.leaving) * MANY.share);
  const stuck = unheard.filter((node) => ['claims', 'idle'].includes(node.awaits ?? ''));
  const failing = stopped ? [] : silent.filter((node) => node.phase !== 'leaving' && !pauses.covers(node));
  // These have not finished their bootstrap. They are only reported, since whatever registered them may have given them
  // work.
  const unchecked =
    pool.registerOn === 'bootstrap'
      ? []
      : await uncheckedNodes(db, { pool: pool.name, launchedBy: now - pool.registrationTimeout });

  const going = await nodesById(
    db,
    failing.slice(0, BATCH).map(({ id }) => id),
  );
  const message = `It was silent for ${formatDuration(unhealthyAfter)}`;
  const problem = (stands: unknown, text: string, remedy: string): ProblemText | undefined =>
    stands ? { message: text, remedy } : undefined;
  return {
    departures: going.map((node) => ({ node, reason: 'unhealthy', message, place: 'keep' })),
    next: Math.min(next, now + unhealthyAfter / 2),
    problems: {
      repair_stopped: problem(
        stopped,
        `${quiet.length} nodes fell silent together, so none is being replaced`,
        'Check that nodes can reach server.publicUrl. Delete those that are really dead.',
      ),
      silent_and_draining: problem(
        stuck.length,
        `${stuck.length} silent node(s) may still have work, so they stay: ${someNames(stuck)}`,
        "Run `muster nodes delete NAME --force --replace`, or set the pool's drainTimeout.",
      ),
      boot_unfinished: problem(
        unchecked.length,
        `${unchecked.length} registered node(s) have not finished their bootstrap, so they never count as idle: ${someNames(unchecked)}`,
        'See `muster nodes console NAME`. Run `muster nodes delete NAME --force --replace` if it has no work.',
      ),
    },
  };
};
