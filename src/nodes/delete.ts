import type { Pool } from '../config/types.js';
import { Pauses } from '../fleet/pauses.js';
import { appendEvents, listEvents } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { holderOfPlace } from '../ledger/nodes.js';
import {
  type Amendment,
  amendOrders,
  orderById,
  ordersById,
  ordersWithUnfilled,
  placeCounts,
} from '../ledger/orders.js';
import { type Db, nameList } from '../ledger/sql.js';
import { exitOf, isServing, type Node } from '../model/node.js';
import { baseOf, isCallers, type Order, placesOf } from '../model/order.js';
import { BATCH, REASONS } from '../model/states.js';
import { type Change, changeNode, changeNodes, eventAbout } from './change.js';
import { type Departure, giveBackCarried, retire } from './drain.js';

export interface Deletion {
  actor: string;
  force?: boolean;
  /** The order keeps the place. */
  replace?: boolean;
}

/**
 * Shrinks these teams' `scale` and `size` orders by up to `most` places that have no node. It reads one batch of
 * orders, and returns how many places went.
 */
export async function giveBackUnfilled(
  tx: Tx,
  pool: string,
  teams: readonly string[],
  most: number,
  only = (_: Order): boolean => true,
): Promise<number> {
  const amendments: Amendment[] = [];
  let left = most;
  for (let after: number | undefined = 0; after !== undefined && left > 0 && amendments.length === 0; ) {
    const page = await ordersWithUnfilled(tx, { pool, teams: nameList(teams), after, limit: BATCH });
    after = page.at(BATCH - 1)?.seq;
    for (const order of page.filter(isCallers).filter(only).reverse()) {
      const places = Math.min(left, order.count - order.filled);
      if (places > 0) amendments.push([order, { count: order.count - places }]);
      left -= places;
    }
  }
  await amendOrders(tx, amendments);
  return most - left;
}

/**
 * For a node that was lost or replaced: gives its place back if that is still vacant, or else returns its replacement.
 */
async function reclaimPlace(tx: Tx, node: Node): Promise<Node | undefined> {
  const [holder] = await holderOfPlace(tx, { first: node.standsFor ?? node.id });
  if (holder?.orderId !== node.orderId) return undefined;
  if (isServing(holder)) return holder;
  const order = await orderById(tx, node.orderId);
  const change: Change = { node: holder, event: { type: 'place', place: null } };
  const [left] = await changeNodes(tx, [order && order.count > order.filled ? { ...change, places: -1 } : change]);
  // One that drains for its silence would come back when it is heard, and bring the place with it.
  return left?.phase === 'leaving' && left.exit.reason === 'unhealthy' ? left : undefined;
}

/**
 * Whether the node was granted to this caller's request, and has since passed to another's order. The caller may still
 * have its id, and tidy up.
 */
export async function hasPassedFrom(db: Db, node: Node, caller: string): Promise<boolean> {
  if (node.requester === caller) return false;
  const conditions = [
    { field: 'nodeId', operator: '=', value: node.id },
    { field: 'type', operator: '=', value: 'node.passed' },
  ] as const;
  const passes = await listEvents(db, { conditions, direction: 'asc', limit: BATCH });
  const former = await ordersById(
    db,
    passes.map(({ details }) => (JSON.parse(details ?? '{}') as { from: string }).from),
  );
  return former.some(({ kind, requester }) => kind === 'scale' && requester === caller);
}

/** A caller's deletion of nodes of one pool, which may have ended already. Each gives back its place, once. */
export async function deleteNodes(tx: Tx, pool: Pool, nodes: readonly Node[], deletion: Deletion): Promise<Node[]> {
  const { actor, force = false, replace = false } = deletion;
  const pauses = await Pauses.read(tx);
  if (!replace && nodes.some(isServing)) await giveBackCarried(tx, pool);
  const base = baseOf(placesOf(await placeCounts(tx, { pool: pool.name })), pool.minNodes);
  const overCap = base - pool.maxNodes;
  // A floor's place can be given back only while callers' orders keep the pool above it.
  const mayShrink = (kind: Order['kind']): boolean => isCallers({ kind }) || (kind === 'floor' && base > pool.minNodes);
  const place = replace ? 'keep' : 'give back';
  const departures = new Map<string, Departure>();
  const results = new Map<string, Node>();
  const logged: Node[] = [];

  for (let node of nodes) {
    const exit = exitOf(node);
    const ownsPlace = !!exit?.place && exit.reason !== 'deleted' && !replace && mayShrink(node.orderKind);
    if (ownsPlace) {
      const standIn = await reclaimPlace(tx, node);
      // The force was meant for the node that was named. Its replacement drains.
      const message = `It stood in for ${node.name}, which was deleted`;
      if (standIn && !departures.has(standIn.id))
        departures.set(standIn.id, { node: standIn, reason: 'deleted', message, actor, place });
      node = await changeNode(tx, node, { type: 'place', place: null });
    }
    results.set(node.id, node);
    // A pause is holding back this node's deletion. Only a force gets it past that, so the caller's deletion counts as
    // one.
    const isHeld = node.phase === 'terminating' && !REASONS[node.exit.reason].asked && pauses.covers(node);
    if (node.phase !== 'terminated')
      departures.set(node.id, { node, reason: 'deleted', actor, force: force || isHeld, place });
    const drains = node.phase !== 'terminating' && node.phase !== 'terminated';
    if (ownsPlace || isHeld || (drains && (force || exit?.reason !== 'deleted'))) logged.push(node);
  }

  const how = `${force ? 'with' : 'without'} force${replace ? ', to be replaced' : ''}`;
  const details = { force: String(force), replace: String(replace) };
  await appendEvents(
    tx,
    logged.map((node) =>
      eventAbout(node, { type: 'node.deleted', actor, message: `${actor} deleted ${node.name}, ${how}`, details }),
    ),
  );
  for (const node of await retire(tx, pool, [...departures.values()])) results.set(node.id, node);

  // Say that a caller ordered 30 and `maxNodes` is now 20. Its 10 unfilled places would replace the node that it has
  // just deleted, so they go too.
  const requesters = new Set(replace ? [] : nodes.filter(isServing).map((node) => node.requester));
  const teams = [...new Set(nodes.map(({ team }) => team))];
  if (overCap > 0 && requesters.size)
    await giveBackUnfilled(tx, pool.name, teams, overCap, (order) => requesters.has(order.requester));
  return nodes.map(({ id }) => results.get(id) as Node);
}
