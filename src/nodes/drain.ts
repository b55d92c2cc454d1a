// How a node leaves: it is retired, drains until nothing is awaited, and is then terminated.
// `disrupt/` decides which nodes Muster retires by itself, and `instances/remove.ts` frees their slots.
import type { Config, Pool } from '../config/types.js';
import { applyRules, type Finding, forEachPool, type Lease, splitDue } from '../fleet/lease.js';
import { Pauses } from '../fleet/pauses.js';
import { bootingAtBackup } from '../fleet/recovery.js';
import { changeInstances, instancesOfNodes } from '../ledger/instances.js';
import type { Tx } from '../ledger/ledger.js';
import { holderOfPlace, nodesById } from '../ledger/nodes.js';
import { drainedNodes, longestIn, quietNodes } from '../ledger/nodes-due.js';
import { amendOrders, orderById, orderOfSource, placeCounts } from '../ledger/orders.js';
import type { Db } from '../ledger/sql.js';
import { readUsage } from '../ledger/usage.js';
import { countsOf, exitOf, hasBegunJob, isSpare, isUnique, type Node, reasonOf, stateOf } from '../model/node.js';
import { sizeOf } from '../model/offering.js';
import { baseOf, givesPlacesBack, placesOf } from '../model/order.js';
import { BATCH, REASONS, type Reason } from '../model/states.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import { type Change, changeNode, changeNodes } from './change.js';
import { claimForWatcher, watcherOf } from './claims.js';

export interface Departure {
  node: Node;
  reason: Reason;
  message?: string;
  actor?: string;
  /**
   * What becomes of its place in its order. `keep`: another node fills it, where one can. `give back`: the order
   * shrinks by one. `none`: it had no place, being a surplus.
   */
  place: 'keep' | 'give back' | 'none';
  /** Without draining. Only an explicit force, or the cloud's own act, may set this. */
  force?: boolean;
  /** A node that has registered to take its place. */
  heir?: Node;
}

/**
 * A named node, a gang's member and a node that an owner chose have no substitute. Replacing one whose job has begun
 * would run that job twice.
 */
export function isReplaceable(pool: Pool, node: Node): boolean {
  return !isUnique(node) && !pool.owner && !hasBegunJob(node);
}

export function placeOf(pool: Pool, { node, place }: Departure): { place: 'vacant' | 'replaced' | null; places?: -1 } {
  const exit = exitOf(node);
  if (exit) return { place: exit.place };
  if (place === 'none') return { place: null };
  const givesBack =
    givesPlacesBack(node.orderKind) && (place === 'give back' || isSpare(node) || !isReplaceable(pool, node));
  // Whether a demand needs another node, and of what size, is for its plan to say.
  if (node.orderKind === 'demand') return { place: null };
  // A runner's place was for one job. If that is still queued, its integration asks again.
  const isSpent = node.orderKind === 'runner' && hasBegunJob(node);
  return givesBack || isSpent ? { place: null, places: -1 } : { place: 'vacant' };
}

function retirement(pool: Pool, departure: Departure): Change {
  const { node, reason, message = null, actor, force = false } = departure;
  const { place, places } = placeOf(pool, departure);
  // It can't have work if it never ran, or if the watcher would have registered it and has not found it.
  const isUnseen =
    reason === 'launch_failed' || (reason === 'registration_timeout' && pool.registerOn === watcherOf(pool));
  const watched = !!watcherOf(pool) && !isUnseen;
  const isNews = node.phase !== 'terminating' && reasonOf(node) !== reason && (!exitOf(node) || REASONS[reason].asked);
  const isForced = force && node.phase !== 'terminating';
  const event = { type: 'retire', reason, message, place, force, watched } as const;
  return { node, event, places, note: isNews || isForced ? { actor } : undefined };
}

const IN_DOUBT = 'It may have taken work after the restored backup, so its instance is kept as an orphan';

/**
 * Whether the node was on its way at a restored backup, and Muster is now deleting it unasked. It may have work that
 * the ledger forgot.
 */
async function isInDoubt(tx: Tx, { node, reason, force }: Departure): Promise<boolean> {
  const certain = force || ['deleted', 'forgotten', 'boot_failed', 'launch_failed', 'start_failed'].includes(reason);
  return !certain && bootingAtBackup(tx, node);
}

/** Ends nodes, and hands their slots to their instances, which stay until an admin adopts or deletes them. */
async function keepAsOrphans(tx: Tx, nodes: readonly Node[]): Promise<Node[]> {
  const instances = await instancesOfNodes(
    tx,
    nodes.map(({ id }) => id),
  );
  await changeInstances(
    tx,
    nodes.flatMap((node) => {
      const instance = instances.get(node.id);
      return instance
        ? { instance, event: { type: 'orphan', orphan: { kind: 'restored', ...sizeOf(node) } } as const }
        : [];
    }),
  );
  return changeNodes(
    tx,
    nodes.map((node) => ({ node, event: { type: 'end', message: IN_DOUBT } })),
  );
}

/** The same for those that were in doubt before they had an instance. Deleting one by force replaces its message. */
export async function keepFoundLate(tx: Tx, found: readonly Node[]): Promise<Node[]> {
  const doubted = found.filter(({ phase, message }) => phase === 'terminating' && message === IN_DOUBT);
  return doubted.length ? keepAsOrphans(tx, doubted) : [];
}

/**
 * Version 0.1 forgot all that was asked for above a lowered `maxNodes` once the pool shrank by a node. An upgrade leaves
 * those places in the `size` order, marked by `limitedBy`, and they go that way until the size is set again.
 */
export async function giveBackCarried(tx: Tx, { name: pool, minNodes, maxNodes }: Pool): Promise<void> {
  const [size] = await orderOfSource(tx, { pool, kind: 'size', source: '', team: '' });
  if (!size?.limitedBy) return;
  const overCap = baseOf(placesOf(await placeCounts(tx, { pool })), minNodes) - maxNodes;
  const places = Math.min(overCap, size.count);
  if (places > 0) await amendOrders(tx, [[size, { count: size.count - places }]]);
}

/** Sends live nodes of one pool on their way out, and returns them as they now are. Asking twice changes nothing more. */
export async function retire(tx: Tx, pool: Pool, departures: readonly Departure[]): Promise<Node[]> {
  const changes: Change[] = [];
  for (const departure of departures) {
    const awaitsInstance = departure.node.phase === 'launching' && (await isInDoubt(tx, departure));
    changes.push(retirement(pool, awaitsInstance ? { ...departure, message: IN_DOUBT } : departure));
  }
  if (changes.some(({ places }) => places)) await giveBackCarried(tx, pool);
  const retired = await changeNodes(tx, changes);
  const doubted: Node[] = [];
  const begun: Node[] = [];
  for (const [at, departure] of departures.entries()) {
    const node = retired[at] as Node;
    if (node.phase === 'terminating' && node.run.hasInstance && (await isInDoubt(tx, departure))) doubted.push(node);
    if (node.phase === 'leaving' && stateOf(departure.node) !== 'draining') begun.push(node);
  }
  const later = [...(await claimForWatcher(tx, pool, begun)), ...(await keepAsOrphans(tx, doubted))];
  const newest = new Map(later.map((node) => [node.id, node]));
  return retired.map((node) => newest.get(node.id) ?? node);
}

/** Keeps new work off a node, which stays in its order. */
export async function cordon(tx: Tx, pool: Pool, node: Node, actor: string): Promise<Node> {
  const cordoned = await changeNode(tx, node, { type: 'cordon' }, { actor });
  return (await claimForWatcher(tx, pool, [cordoned]))[0] ?? cordoned;
}

/** It goes on draining, but should it be taken back, its scheduler will not say so again. Its request stays failed. */
export async function registerInDrain(tx: Tx, node: Node): Promise<Node> {
  if (node.run?.registeredAt) return node;
  const order = node.orderKind === 'scale' && !node.standsFor ? await orderById(tx, node.orderId) : undefined;
  if (order) await amendOrders(tx, [[order, { unready: 1 }]]);
  return changeNode(tx, node, { type: 'register' });
}

export function undraining(node: Node, actor?: string): Change {
  return {
    node,
    event: { type: 'undrain' },
    note: { type: 'node.undrained', message: `${node.name} is back in service`, actor },
  };
}

/** For a caller: the node returns to its own order, and so does its place, if that had been given back. */
export async function undrain(tx: Tx, node: Node, actor: string): Promise<Node> {
  const exit = exitOf(node);
  const order = exit && givesPlacesBack(node.orderKind) ? await orderById(tx, node.orderId) : undefined;
  if (order) {
    const [holder] = await holderOfPlace(tx, { first: node.standsFor ?? node.id });
    const expiresAt = (order.expiresAt ?? NEVER) > tx.now ? order.expiresAt : null;
    if (!holder || order.count === 0) await amendOrders(tx, [[order, { count: order.count + 1, expiresAt }]]);
  }
  return (await changeNodes(tx, [undraining(node, actor)]))[0] as Node;
}

/** Terminates the draining nodes that are free, and those that a timer is set to force. */
async function endDrains(lease: Lease, db: Db, config: Config, pool: Pool, now: number): Promise<Finding> {
  if (!countsOf(await readUsage(db, pool.name), pool.name).leaving) return NEVER;
  const { drainTimeout, unhealthyAfter } = pool;
  const pauses = await Pauses.read(db);
  const timed = { pool: pool.name, paused: pauses.provisionersOf(pool.name, config), limit: BATCH };
  const terminate =
    (nodes: readonly Node[], message?: string): Finding =>
    (tx) =>
      changeNodes(
        tx,
        nodes.slice(0, BATCH).map((node) => ({ node, event: { type: 'terminate', message } })),
      );

  const free = await drainedNodes(db, timed);
  if (free.length) return terminate(free);

  const oldest = drainTimeout === undefined ? [] : await longestIn(db, { ...timed, phase: 'leaving' });
  const timeout = drainTimeout ?? NEVER;
  const forced = splitDue(
    oldest,
    (node) => lease.due((node.since ?? now) + timeout, Math.min(timeout, unhealthyAfter)),
    now,
  );
  // A silent node will never run its `onDrain`.
  const quiet = (await quietNodes(db, pool.name, now - unhealthyAfter / 2, 'leaving')).filter(
    (node) => node.awaits === 'onDrain' && (!pauses.covers(node) || REASONS[node.reason as Reason].asked),
  );
  const silent = splitDue(quiet, ({ heardAt }) => lease.due(heardAt + unhealthyAfter, unhealthyAfter), now);
  const due = forced.due.length
    ? forced.due
    : await nodesById(
        db,
        silent.due.slice(0, BATCH).map(({ id }) => id),
      );
  return due.length
    ? terminate(due, 'Its drain timed out')
    : Math.min(forced.next, silent.next, now + unhealthyAfter / 2);
}

export function drainReconciler(lease: Lease): Reconciler {
  const pass = (): Promise<number> =>
    applyRules(
      lease,
      forEachPool(lease, (...args) => endDrains(lease, ...args)),
    );
  return { name: 'drain', topics: ['drain'], background: true, pass };
}
