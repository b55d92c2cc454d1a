// How a boot ends, and what follows when a node fails or the cloud takes it.
import type { Config, Pool } from '../config/types.js';
import type { Core } from '../fleet/core.js';
import { clearFailedBoots, LOSSES, type Loss, setbackOfLoss, strikeFor } from '../fleet/setbacks.js';
import type { Tx } from '../ledger/ledger.js';
import { memberWithoutInstance } from '../ledger/nodes-launching.js';
import type { Db } from '../ledger/sql.js';
import { readUsage } from '../ledger/usage.js';
import { groupBy } from '../model/lists.js';
import { countsOf, hasWork, isServing, type Node, stateOf } from '../model/node.js';
import { formatDuration } from '../model/units.js';
import { changeNodes } from './change.js';
import { type Departure, placeOf, retire } from './drain.js';

/**
 * Whether Muster may still delete its instance to launch it elsewhere. Until that is ruled out, it must not start work.
 */
export async function mayBeRelaunched(db: Db, node: Node): Promise<boolean> {
  if (node.phase === 'relaunching') return true;
  if (!node.gang || node.orderKind !== 'scale' || stateOf(node) !== 'pending') return false;
  return (await memberWithoutInstance(db, { orderId: node.orderId })).length > 0;
}

export async function register({ telemetry }: Core, tx: Tx, nodes: readonly Node[], actor?: string): Promise<Node[]> {
  // A node that registers while its agent is still booting has not shown that its boot works, so earlier failures
  // stand.
  const booted = nodes.filter(({ run }) => run?.agent.boot !== 'booting');
  for (const [node] of groupBy(booted, ({ run }) => run?.launchId).values()) if (node) await clearFailedBoots(tx, node);
  tx.afterCommit(() => {
    for (const node of nodes) telemetry.registered(node.pool, tx.now - (node.run?.startedAt ?? node.createdAt));
  });
  return changeNodes(
    tx,
    nodes.map((node) => ({ node, event: { type: 'register' }, note: { actor } })),
  );
}

/** With `keepFailed`, a pool keeps one failed node at a time to be looked at. Returns the others. */
async function keepOne(tx: Tx, pool: Pool, departures: Departure[]): Promise<Departure[]> {
  const { keepFailed } = pool;
  const kept = departures.find(
    ({ node, reason }) => ['booting', 'idle'].includes(node.phase) && !hasWork(node) && reason !== 'launch_failed',
  );
  if (!keepFailed || !kept || countsOf(await readUsage(tx, pool.name), pool.name).kept) return departures;
  const { place, places } = placeOf(pool, kept);
  const message = `${kept.message}. It is kept for ${formatDuration(keepFailed)}, to be looked at`;
  await changeNodes(tx, [{ node: kept.node, event: { type: 'keep', reason: kept.reason, place, message }, places }]);
  return departures.filter((departure) => departure !== kept);
}

/** Gives up on nodes that didn't come up, and benches what they were launched on. */
export async function failBoot(
  tx: Tx,
  config: Config,
  pool: Pool,
  nodes: readonly Node[],
  reason: 'boot_failed' | 'launch_failed' | 'registration_timeout',
  message: string,
): Promise<void> {
  const departures = nodes.map((node): Departure => ({ node, reason, message, place: 'keep' }));
  await retire(tx, pool, await keepOne(tx, pool, departures));
  await strikeFor(tx, config, nodes.filter(isServing), 'boot', message);
}

/** Retires nodes that have failed or that the cloud takes, and benches the offerings of the young ones. */
export async function lose(
  tx: Tx,
  config: Config,
  pool: Pool,
  nodes: readonly Node[],
  how: { reason: Loss; message?: string; force?: boolean },
): Promise<Node[]> {
  const retired = await retire(
    tx,
    pool,
    nodes.map((node) => ({ node, ...how, place: 'keep' })),
  );
  const bySetback = groupBy(nodes.filter(isServing), (node) => setbackOfLoss(config, node, how.reason, tx.now));
  for (const [setback, alike] of bySetback) {
    const when = setback === 'boot' ? 'before it registered' : 'soon after its launch';
    if (setback) await strikeFor(tx, config, alike, setback, `${LOSSES[how.reason]} ${when}`);
  }
  return retired;
}
