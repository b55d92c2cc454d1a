// How a place gets a node: another order passes one on, a draining one is taken back, a spare is started, or a new one is reserved.
import { admit, unfilledByTeam } from '../fleet/gate.js';
import type { Action } from '../fleet/lease.js';
import { forTeam, type Option, type PoolState } from '../fleet/pool-state.js';
import type { Tx } from '../ledger/ledger.js';
import { reclaimableNodes, spentVacancies, vacanciesOf } from '../ledger/nodes.js';
import { amendOrders, ordersWithUnfilled } from '../ledger/orders.js';
import { allProblems } from '../ledger/problems.js';
import { type Db, nameList } from '../ledger/sql.js';
import type { Allocation } from '../model/caps.js';
import { groupBy } from '../model/lists.js';
import {
  type Assignment,
  credentialsAllow,
  hasWork,
  inPhase,
  isSpare,
  isUnique,
  isUsedUp,
  type Node,
  reasonOf,
  type Slot,
  serving,
  stateOf,
} from '../model/node.js';
import { bookingOf } from '../model/offering.js';
import type { Order } from '../model/order.js';
import { BATCH, type Reason } from '../model/states.js';
import { type Change, changeNodes, insertNodes } from '../nodes/change.js';
import { surplusesOf } from '../nodes/disrupt/surplus.js';
import { undraining } from '../nodes/drain.js';
import { type Random, serialId } from '../runtime/random.js';
import { setOrder, warmKey } from './standing.js';

/** One write's worth of work on a pool, and how many nodes it changes. */
export interface Work {
  nodes: number;
  act: Action;
}

export function assignmentTo(order: Order, standsFor: string | null = null): Assignment {
  const { id, kind, requester, team } = order;
  return { orderId: id, orderKind: kind, requester, team, standsFor, hasCredentials: !!order.hasCredentials };
}

export function newIdentity(random: Random, pool: string): Pick<Slot, 'id' | 'name'> {
  const unique = serialId(random);
  return { id: `n${unique}`, name: `${pool}-${unique.slice(-10)}` };
}

/** The nodes that the gate has granted, each for its place. They hold their slots once they are inserted. */
export function draftNodes(
  random: Random,
  createdAt: number,
  { picks }: Allocation<Option>,
  placeAt: (index: number) => Assignment,
  traits: Partial<Pick<Slot, 'gang' | 'onDemandOnly' | 'tasks' | 'replacement'>> & { names?: readonly string[] },
): Node[] {
  const { gang = false, onDemandOnly = false, tasks = null, replacement = false, names } = traits;
  const drafts: Node[] = [];
  for (const { candidate, nodes } of picks) {
    const { pool } = candidate;
    const shared = Object.assign(bookingOf(candidate), {
      pool,
      named: !!names,
      gang,
      onDemandOnly,
      tasks,
      replacement,
      message: null,
      since: null,
      createdAt,
    });
    for (let made = 0; made < nodes; made++) {
      const { id, name } = newIdentity(random, pool);
      const slot = Object.assign(shared, placeAt(drafts.length), { id, name: names?.[drafts.length] ?? name });
      drafts.push(inPhase(slot, null, { phase: 'waiting', run: null, pin: null }));
    }
  }
  return drafts;
}

/** Turns a list of orders, one for each node to come, into places. A lost node's place is filled before a new one. */
async function takePlaces(tx: Tx, orders: readonly Order[]): Promise<Assignment[]> {
  const lost = new Map<string, Node[]>();
  for (const [orderId, { length: limit }] of groupBy(orders, ({ id }) => id))
    lost.set(orderId, await vacanciesOf(tx, { orderId, limit }));
  await changeNodes(
    tx,
    [...lost.values()].flat().map((node) => ({ node, event: { type: 'place', place: 'replaced' } })),
  );
  return orders.map((order) => {
    const node = lost.get(order.id)?.pop();
    // `standsFor` is null only on the nodes that a request was first granted, which is how they are told from later
    // ones.
    return assignmentTo(order, node ? (node.standsFor ?? node.id) : order.kind === 'scale' ? order.id : null);
  });
}

/** Otherwise a later node would stand in for a lost one whose place is long gone, and be deleted with it. */
export async function endVacancies(db: Db, { pool }: PoolState): Promise<Work | undefined> {
  const nodes = await spentVacancies(db, { pool: pool.name, limit: BATCH });
  const changes = nodes.map((node): Change => ({ node, event: { type: 'place', place: 'replaced' } }));
  return nodes.length ? { nodes: nodes.length, act: (tx) => changeNodes(tx, changes) } : undefined;
}

/** The places that wait for a node, oldest order first, as one entry for each. */
export async function unfilledPlaces(
  db: Db,
  state: PoolState,
  most = BATCH,
  teams = [...unfilledByTeam(state).keys()],
): Promise<Order[]> {
  if (!teams.length) return [];
  // Each order costs a look-up of its vacancies.
  const limit = Math.min(most, BATCH / 4);
  const orders = await ordersWithUnfilled(db, { pool: state.pool.name, teams: nameList(teams), after: 0, limit });
  const list: Order[] = [];
  for (const order of orders)
    for (let left = order.count - order.filled; left > 0 && list.length < most; left--) list.push(order);
  return list;
}

/** Whether a node that its own order gives up, for this cause, may serve another. */
function suits(node: Node, order: Order, cause: Reason | null): boolean {
  if (node.team !== order.team || isUsedUp(node) || !credentialsAllow(node, order)) return false;
  const isGentle = cause !== 'ttl' && cause !== 'cancelled';
  if (isUnique(node)) return order.kind === 'floor' && isGentle && stateOf(node) !== 'pending';
  const isInUse = hasWork(node) || node.phase === 'cordoned';
  return order.kind === 'scale' ? !isInUse && !node.run?.drifted : !isInUse || isGentle;
}

export interface Match {
  node: Node;
  order: Order;
  /** The order that it leaves shrinks by one. */
  givesBack?: boolean;
}

/** Takes out of `unfilled` the first place that suits the node. */
export function matchPlace(unfilled: Order[], node: Node, cause: Reason | null): Order | undefined {
  const at = unfilled.findIndex((order) => order.id !== node.orderId && suits(node, order, cause));
  return at < 0 ? undefined : unfilled.splice(at, 1)[0];
}

function nameOf({ id, kind, requester }: Order): string {
  return `the ${kind === 'minIdle' ? 'floor' : kind} order ${id} of ${requester}`;
}

export function passing({ node, order, givesBack = isSpare(node) }: Match, to: Assignment): Change {
  return {
    node,
    event: { type: 'pass', to },
    note: {
      type: 'node.passed',
      message: `${node.name} now serves ${nameOf(order)}`,
      details: { from: node.orderId, to: order.id },
    },
    places: givesBack ? -1 : undefined,
  };
}

export async function pass(tx: Tx, matches: readonly Match[]): Promise<void> {
  const places = await takePlaces(
    tx,
    matches.map(({ order }) => order),
  );
  await changeNodes(
    tx,
    matches.map((match, at) => passing(match, places[at] as Assignment)),
  );
}

/** Passes one order's surplus nodes to other orders that lack nodes, the most valuable first. */
export async function passSurplus(db: Db, state: PoolState): Promise<Work | undefined> {
  const unfilled = state.places.surplus ? await unfilledPlaces(db, state) : [];
  if (!unfilled.length) return undefined;
  for await (const { nodes, cause } of surplusesOf(db, state)) {
    const matches = nodes.toReversed().flatMap((node) => {
      const order = matchPlace(unfilled, node, cause);
      return order ? { node, order } : [];
    });
    if (matches.length) return { nodes: matches.length, act: (tx) => pass(tx, matches) };
  }
  return undefined;
}

async function takeBack(db: Db, { pool, counts }: PoolState, unfilled: Order[]): Promise<Work | undefined> {
  const draining = counts.leaving && !pool.owner ? await reclaimableNodes(db, { pool: pool.name, limit: BATCH }) : [];
  const matches: Match[] = [];
  for (const node of draining) {
    const own = unfilled.findIndex(({ id }) => id === node.orderId);
    const order = own < 0 ? matchPlace(unfilled, node, reasonOf(node)) : unfilled.splice(own, 1)[0];
    if (order) matches.push({ node, order });
  }
  if (!matches.length) return undefined;
  const act = async (tx: Tx): Promise<void> => {
    const nodes = await changeNodes(
      tx,
      matches.map(({ node }) => undraining(node)),
    );
    await pass(
      tx,
      matches.flatMap(({ node, order }, at) => (order.id === node.orderId ? [] : { node: nodes[at] as Node, order })),
    );
  };
  return { nodes: matches.length, act };
}

function reserve(random: Random, state: PoolState, unfilled: readonly Order[]): Work | undefined {
  const allocation = admit(state, { count: unfilled.length });
  const orders = unfilled.slice(0, allocation.granted);
  if (!orders.length) return undefined;
  const matches = allocation.spares.map((node, at) => ({ node, order: orders[at] as Order }));
  if (matches.length) return { nodes: matches.length, act: (tx) => pass(tx, matches) };
  const act = async (tx: Tx): Promise<void> => {
    const places = await takePlaces(tx, orders);
    await insertNodes(
      tx,
      draftNodes(random, tx.now, allocation, (at) => places[at] as Assignment, {}),
    );
    await amendOrders(
      tx,
      [...groupBy(orders, (order) => order)].map(([order, { length }]) => [order, { filled: order.filled + length }]),
    );
  };
  return { nodes: orders.length, act };
}

/** The first of these places, and those right after it of the same team, which the gate can take together. */
async function reserveFirst(
  db: Db,
  random: Random,
  state: PoolState,
  unfilled: readonly Order[],
): Promise<Work | undefined> {
  const team = unfilled[0]?.team;
  if (team === undefined) return undefined;
  const end = unfilled.findIndex((order) => order.team !== team);
  return reserve(random, await forTeam(db, state, team), end < 0 ? unfilled : unfilled.slice(0, end));
}

/** A team that is at its cap must not hold up the orders of those that came after it. */
async function teamsWithRoom(db: Db, state: PoolState): Promise<string[]> {
  const teams: string[] = [];
  for (const team of unfilledByTeam(state).keys())
    if (admit(await forTeam(db, state, team), { count: 1 }).granted) teams.push(team);
  return teams;
}

export async function addNodes(db: Db, random: Random, state: PoolState): Promise<Work | undefined> {
  const { pool, counts, places } = state;
  const room = Math.min(BATCH, pool.maxNodes - serving(counts));
  if (room <= 0 || !places.unfilled) return undefined;
  return (
    (await takeBack(db, state, counts.leaving ? await unfilledPlaces(db, state, room) : [])) ??
    reserveFirst(db, random, state, await unfilledPlaces(db, state, room, await teamsWithRoom(db, state)))
  );
}

/** Where the cloud refuses to stop spares, each runs at full price until it is given up. So one at a time is tried. */
async function mostToBuild(db: Db, { pool, spares }: PoolState): Promise<number> {
  const scopes = pool.machines.map(({ provisioner }) => `provisioner:${provisioner.name}`);
  const isRefused = (await allProblems(db)).some(({ scope, code }) => code === 'stop_failed' && scopes.includes(scope));
  return isRefused ? Number(spares.every(({ phase }) => phase === 'stopped')) : BATCH;
}

/** Builds the spares that `warm` lacks, in the room that other orders have left. Their order has no place without a node. */
export async function addSpares(db: Db, random: Random, state: PoolState): Promise<Work | undefined> {
  const { pool, spares } = state;
  const lacking = pool.warm - spares.length;
  const count = lacking > 0 ? Math.min(lacking, await mostToBuild(db, state)) : 0;
  // The catalog is about to tell which types can be stopped.
  const isDue = count > 0 && state.options.every(({ catalog }) => catalog !== 'unasked');
  const grant = isDue ? admit(state, { count, warm: true }) : undefined;
  if (!grant?.granted) return undefined;
  const act = async (tx: Tx): Promise<void> => {
    const size = spares.length + grant.granted;
    const order = await setOrder(tx, random, warmKey(pool.name), { count: size, filled: size });
    await insertNodes(
      tx,
      draftNodes(random, tx.now, grant, () => assignmentTo(order), { onDemandOnly: true }),
    );
  };
  return { nodes: grant.granted, act };
}
