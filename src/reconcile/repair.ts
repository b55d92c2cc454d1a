import type { Config, Pool } from '../config/types.js';
import { awaitedReport } from '../fleet/busy.js';
import { readPoolState } from '../fleet/pool-state.js';
import { retire } from '../fleet/retire.js';
import { silentNodes, uncheckedNodes } from '../ledger/deadlines.js';
import { type ProblemText, problemDiffers, setProblem } from '../ledger/problems.js';
import type { Db } from '../ledger/sql.js';
import { formatDuration } from '../model/units.js';
import type { Reconciler } from '../runtime/loop.js';
import { type Finding, forEachPool, runChores, splitDue } from './chore.js';
import type { Duty } from './duty.js';

/** More silent nodes than both of these point at the network, not at the nodes. */
const MANY = { nodes: 2, share: 0.2 };

function someNames(nodes: readonly { name: string }[]): string {
  return nodes
    .slice(0, 5)
    .map((node) => node.name)
    .join(', ');
}

async function inspect(duty: Duty, db: Db, config: Config, pool: Pool, now: number): Promise<Finding> {
  const { unhealthyAfter } = pool;
  const scope = `pool:${pool.name}` as const;
  // Nodes that fell silent together reach the limit one by one, so those that are halfway there count too.
  const quiet = await silentNodes(db, { pool: pool.name, since: now - unhealthyAfter / 2 });
  const { counts, pauses } = await readPoolState(db, config, pool, now);
  const dueAt = (node: (typeof quiet)[number]): number =>
    duty.due((node.heartbeatAt ?? now) + unhealthyAfter, unhealthyAfter);
  const { due, next } = splitDue(quiet, dueAt, now);
  const stopped =
    due.length > 0 && quiet.length > Math.max(MANY.nodes, (counts.idle + counts.busy + counts.leaving) * MANY.share);
  const stuck = due.filter((node) => node.bucket === 'leaving' && (node.claims || awaitedReport(node) === 'idle'));
  const failing = stopped ? [] : due.filter((node) => node.state === 'registered' && !pauses.covers(node));
  // Only reported, since whatever registered them may have given them work.
  const unchecked =
    pool.registerOn === 'bootstrap'
      ? []
      : await uncheckedNodes(db, { pool: pool.name, launchedBy: now - pool.registrationTimeout });

  const problems: Record<string, ProblemText | false> = {
    repair_stopped: stopped && {
      message: `${quiet.length} nodes fell silent together, so none is being replaced`,
      remedy: 'Check that nodes can reach server.publicUrl. Delete those that are really dead.',
    },
    silent_and_draining: stuck.length > 0 && {
      message: `${stuck.length} silent node(s) may still have work, so they stay: ${someNames(stuck)}`,
      remedy: "Run `muster nodes delete NAME --force --replace`, or set the pool's drainTimeout.",
    },
    boot_unfinished: unchecked.length > 0 && {
      message: `${unchecked.length} registered node(s) have not finished their bootstrap, so they never count as idle: ${someNames(unchecked)}`,
      remedy: 'See `muster nodes console NAME`. Run `muster nodes delete NAME --force --replace` if it has no work.',
    },
  };
  let changed = failing.length > 0;
  for (const [code, text] of Object.entries(problems))
    changed ||= await problemDiffers(db, scope, code, text || undefined);
  if (!changed) return Math.min(next, now + unhealthyAfter / 2);
  return async (tx) => {
    for (const [code, text] of Object.entries(problems)) await setProblem(tx, scope, code, text || undefined);
    await retire(tx, pool, failing, {
      reason: 'unhealthy',
      message: `It was silent for ${formatDuration(unhealthyAfter)}`,
      size: 'replace',
    });
  };
}

/** Replaces nodes whose agent has fallen silent. Silence while Muster itself was away doesn't count. */
export function repairReconciler(duty: Duty): Reconciler {
  const pass = (): Promise<number> =>
    runChores(
      duty,
      forEachPool(duty, (...args) => inspect(duty, ...args)),
    );
  return { name: 'repair', topics: [], background: true, pass };
}
