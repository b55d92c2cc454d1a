// Every removal that Muster chooses by itself is decided here. None of them takes a busy node: they only begin a drain.

import { ceilingOf } from '../fleet/gate.js';
import { afterCatchUp, type Lease, splitDue } from '../fleet/lease.js';
import { brakeOf } from '../fleet/obstacles.js';
import { type PoolState, wantedSize } from '../fleet/pool-state.js';
import { claimsOn } from '../ledger/claims.js';
import { type Move, readMoves } from '../ledger/moves.js';
import {
  cheapestOfKind,
  cheapestOfOrders,
  countRolling,
  longestIdle,
  longestIn,
  nodesById,
  outdatedNodes,
  quietNodes,
  type Timed,
  uncheckedNodes,
} from '../ledger/nodes.js';
import { ordersById, ordersWithSurplus } from '../ledger/orders.js';
import { allProblems, type ProblemText } from '../ledger/problems.js';
import type { Db } from '../ledger/sql.js';
import { groupBy, sumOf } from '../model/lists.js';
import { awaitedBy, hasWork, isUnique, type Node, rankOf, serving, stateOf } from '../model/node.js';
import { givesPlacesBack, heldOf, type Order, type OrderKind, STORED_KINDS } from '../model/order.js';
import { BATCH, REASONS } from '../model/states.js';
import { formatDuration } from '../model/units.js';
import { NEVER } from '../runtime/loop.js';
import { isMovable } from './claims.js';
import type { Departure } from './drain.js';

export interface Verdict {
  departures?: Departure[];
  /** When the rule is next due. */
  next?: number;
  /** By code: the pool's problems that stand, and those that don't. */
  problems?: Record<string, ProblemText | undefined>;
}

export type Disruption = (db: Db, state: PoolState, lease: Lease) => Promise<Verdict>;

function timed({ pool, pauses, config }: PoolState, limit = BATCH): Timed {
  return { pool: pool.name, paused: pauses.provisionersOf(pool.name, config), limit };
}

/** Reads one node, so that the rest are read only when that one is due. */
async function dueAmong(
  oldest: (limit: number) => Promise<Node[]>,
  dueAt: (node: Node) => number,
  now: number,
): Promise<{ due: Node[]; next: number }> {
  const first = splitDue(await oldest(1), dueAt, now);
  return first.due.length ? splitDue(await oldest(BATCH), dueAt, now) : first;
}

function cheapestFirst(a: Node, b: Node): number {
  return (rankOf(a) ?? 0) - (rankOf(b) ?? 0);
}

/** The nodes of these kinds of order that are cheapest to lose. Among equals, the earlier kind comes first. */
export async function cheapestNodes(db: Db, pool: string, kinds: readonly OrderKind[], limit: number): Promise<Node[]> {
  const nodes: Node[] = [];
  for (const kind of kinds) nodes.push(...(await cheapestOfKind(db, { pool, kind, limit })));
  return nodes.sort(cheapestFirst).slice(0, limit);
}

// More nodes than places

/** Nodes that their orders have no place for, all for one cause. */
export interface Surplus extends Pick<Order, 'cause' | 'causedBy'> {
  nodes: Node[];
}

/** Orders of up to this many nodes are read together. */
const SMALL_ORDER = 32;

function* readsOf(orders: readonly Order[]): Iterable<Order[]> {
  let together: Order[] = [];
  for (const order of orders) {
    if (order.filled > SMALL_ORDER) yield [order];
    else together.push(order);
    if (sumOf(together, ({ filled }) => filled) < BATCH) continue;
    yield together;
    together = [];
  }
  if (together.length) yield together;
}

/** Gives a batch at a time. Each order gives up the nodes that are cheapest to lose. */
export async function* surplusesOf(
  db: Db,
  { pool, places }: PoolState,
  wanted = (_: Order): boolean => true,
): AsyncGenerator<Surplus> {
  for (let after = places.surplus ? 0 : undefined; after !== undefined; ) {
    const page = await ordersWithSurplus(db, { pool: pool.name, after, limit: BATCH });
    after = page.at(BATCH - 1)?.seq;
    for (const alike of groupBy(page.filter(wanted), ({ cause, causedBy }) => `${cause} ${causedBy}`).values()) {
      for (const orders of readsOf(alike)) {
        const over = new Map(orders.map(({ id, filled, count }) => [id, Math.min(BATCH, filled - count)]));
        const limit = orders.length > 1 ? sumOf(orders, ({ filled }) => filled) : sumOf([...over.values()], Number);
        const byOrder = groupBy(await cheapestOfOrders(db, [...over.keys()], limit), (node) => node.orderId);
        const { cause, causedBy } = orders[0] as Order;
        yield { cause, causedBy, nodes: [...byOrder].flatMap(([id, nodes]) => nodes.slice(0, over.get(id))) };
      }
    }
  }
}

/** No caller holds the ids of these orders' nodes, so one is as good to them as another. */
const INTERCHANGEABLE = STORED_KINDS.filter((kind) => kind !== 'scale');

/** Whether the demands' plan needs this very node. Its order's count may lag, until the next plan. */
function isPlanned({ row }: PoolState, node: Node): boolean {
  return row.planned > 0 && node.orderKind === 'demand' && (node.tasks !== null || hasWork(node));
}

/** The surplus nodes, or cheaper ones whose place a surplus node can then take. */
async function cheapestWayOut(db: Db, state: PoolState, { cause, nodes }: Surplus): Promise<Node[]> {
  const { pool, places } = state;
  // The nodes of an order that expired or was cancelled only stand in for those that are not yet launched.
  const hasEnded = cause === 'ttl' || cause === 'cancelled';
  if (hasEnded && !state.counts.waiting) return nodes;
  const isFixed = (node: Node): boolean => isUnique(node) || (hasEnded && (hasWork(node) || node.phase === 'cordoned'));
  const [fixed, movable] = [nodes.filter(isFixed), nodes.filter((node) => !isFixed(node))];
  const own = new Set(nodes.map((node) => node.orderId));
  const kinds = movable.length ? INTERCHANGEABLE.filter((kind) => places[kind] > 0) : [];
  const others = await cheapestNodes(db, pool.name, kinds, Math.min(BATCH, 2 * movable.length));
  const ids = new Set(nodes.map(({ id }) => id));
  const rivals = others
    .filter((node) => !ids.has(node.id) && !own.has(node.orderId) && !isPlanned(state, node))
    .filter((node) => !hasEnded || node.phase === 'waiting');
  return [...fixed, ...[...movable, ...rivals].sort(cheapestFirst).slice(0, movable.length)];
}

/** What orders have no place for, and then what a lowered `maxNodes` has no room for. */
export async function surplusNodes(db: Db, state: PoolState): Promise<Departure[]> {
  const { pool, counts, pauses } = state;
  const overCap = serving(counts) - pool.maxNodes;
  // With an `idleTimeout`, a surplus that has been launched waits for it, unless a caller or a ttl ended its order.
  const isPatient = pool.idleTimeout !== undefined && overCap <= 0;
  const isPaused = pauses.covers({ pool: pool.name });
  const mayShed = ({ cause }: Order): boolean =>
    cause ? !isPaused || REASONS[cause].asked : !isPaused && (!isPatient || counts.waiting > 0);

  for await (const surplus of surplusesOf(db, state, mayShed)) {
    const { cause, causedBy } = surplus;
    const reason = cause ?? 'surplus';
    let spareIdle = counts.idle - pool.minIdle;
    const mayGo = (node: Node): boolean => {
      if (!REASONS[reason].asked && pauses.covers(node)) return false;
      if (cause || overCap > 0) return true;
      if (isPlanned(state, node)) return false;
      if (isPatient) return node.phase === 'waiting';
      // A spare that has found work goes once it is idle again. Warm spares stay until the cold ones are up.
      if (node.orderKind === 'minIdle' && pool.minIdle > 0 && hasWork(node)) return false;
      return node.phase !== 'idle' || spareIdle-- > 0;
    };
    const going = (await cheapestWayOut(db, state, surplus)).filter(mayGo);
    if (going.length) return going.map((node) => ({ node, reason, actor: causedBy ?? undefined, place: 'none' }));
  }
  if (overCap <= 0) return [];
  const cheapest = await cheapestNodes(db, pool.name, STORED_KINDS.toReversed(), Math.min(BATCH, overCap));
  return cheapest.filter((node) => !pauses.covers(node)).map((node) => ({ node, reason: 'surplus', place: 'keep' }));
}

// Timers

export const idleNodes: Disruption = async (db, state, lease) => {
  const { config, pool, counts, places, row, now } = state;
  const { idleTimeout, minNodes, minIdle } = pool;
  const least = Math.max(minNodes + heldOf(places), minIdle && counts.busy + counts.cordoned + minIdle, row.planned);
  const spare = serving(counts) - least;
  if (idleTimeout === undefined || pool.owner || spare <= 0) return {};

  // Without `busyFrom`, "not busy" means nothing for a node that is older than the pool's `busyCheck`.
  const oldest = (limit: number): Promise<Node[]> =>
    longestIdle(db, { ...timed(state, limit), checkedOnly: pool.busyFrom ? 0 : 1, planStands: row.planned ? 1 : 0 });
  const { due, next } = await dueAmong(
    oldest,
    (node) => afterCatchUp(lease, config, (node.since ?? now) + idleTimeout, idleTimeout),
    now,
  );
  const orders = await ordersById(db, [...new Set(due.map((node) => node.orderId))]);
  const over = new Map(orders.map(({ id, filled, count }) => [id, filled - count]));
  const message = `It was idle for ${formatDuration(idleTimeout)}`;
  const departures: Departure[] = [];
  for (const node of due) {
    const surplus = over.get(node.orderId) ?? 0;
    over.set(node.orderId, surplus - 1);
    const isHeld = surplus <= 0 && !givesPlacesBack(node.orderKind);
    if (!isHeld) departures.push({ node, reason: 'idle', message, place: surplus > 0 ? 'none' : 'give back' });
  }
  // A surplus goes before any order is made smaller.
  departures.sort((a, b) => Number(a.place !== 'none') - Number(b.place !== 'none'));
  return { departures: departures.slice(0, spare), next };
};

function howFar({ pool }: PoolState, { run }: Node): string {
  if (run?.agent.step) return `, and was at the step ${run.agent.step}`;
  return pool.registerOn === 'bootstrap' && !run?.agent.keyHash ? ', and never joined' : '';
}

export const unregisteredNodes: Disruption = async (db, state, lease) => {
  const { config, pool, counts, now } = state;
  const { registrationTimeout: timeout } = pool;
  const dueAt = (node: Node): number => afterCatchUp(lease, config, (node.since ?? now) + timeout, timeout);
  let next = NEVER;
  for (const phase of (['booting', 'launching'] as const).filter((each) => counts[each] > 0)) {
    const found = await dueAmong((limit) => longestIn(db, { ...timed(state, limit), phase }), dueAt, now);
    next = Math.min(next, found.next);
    if (!found.due.length) continue;
    // A node may have joined, and taken work, while the integration that would register it could not see.
    if ((await allProblems(db)).some(({ code }) => code === `${pool.registerOn}_unreachable`)) return {};
    const messageOf = (node: Node): string =>
      `It did not register within ${formatDuration(timeout)}${howFar(state, node)}`;
    return {
      departures: found.due.map((node) => ({
        node,
        reason: 'registration_timeout',
        message: messageOf(node),
        place: 'keep',
      })),
    };
  }
  return { next };
};

export const keptNodes: Disruption = async (db, state) => {
  const { pool, counts, now } = state;
  const kept = counts.kept ? await longestIn(db, { ...timed(state), phase: 'kept' }) : [];
  const { due, next } = splitDue(kept, (node) => (node.since ?? now) + (pool.keepFailed ?? 0), now);
  return { departures: due.map((node) => ({ node, reason: 'boot_failed', place: 'keep' })), next };
};

// Health

/** More silent nodes than both of these point at the network, not at the nodes. */
const MANY = { nodes: 2, share: 0.2 };

function someNames(nodes: readonly Node[]): string {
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
  const quiet = heard.filter(({ node }) => node.run?.agent.boot === 'ready');
  const { due, next } = splitDue(quiet, ({ heardAt }) => lease.due(heardAt + unhealthyAfter, unhealthyAfter), now);
  const silent = due.map(({ node }) => node);
  const stopped =
    silent.length > 0 && quiet.length > Math.max(MANY.nodes, (counts.idle + counts.busy + counts.leaving) * MANY.share);
  const stuck = silent.filter((node) => ['claims', 'idle'].includes(awaitedBy(node) ?? ''));
  const failing = stopped ? [] : silent.filter((node) => node.phase !== 'leaving' && !pauses.covers(node));
  // Only reported, since whatever registered them may have given them work.
  const unchecked =
    pool.registerOn === 'bootstrap'
      ? []
      : await uncheckedNodes(db, { pool: pool.name, launchedBy: now - pool.registrationTimeout });

  const message = `It was silent for ${formatDuration(unhealthyAfter)}`;
  const problem = (stands: unknown, text: string, remedy: string): ProblemText | undefined =>
    stands ? { message: text, remedy } : undefined;
  return {
    departures: failing.slice(0, BATCH).map((node) => ({ node, reason: 'unhealthy', message, place: 'keep' })),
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

// Drift, age and consolidation, which share the disruption budget

function budgetOf(state: PoolState): { size: number; budget: number } {
  const { disruptionBudget: budget } = state.pool;
  const size = Math.max(Math.min(wantedSize(state), ceilingOf(state).nodes), serving(state.counts));
  return { size, budget: Math.max(1, 'nodes' in budget ? budget.nodes : Math.floor((size * budget.percent) / 100)) };
}

/** How many more nodes may be taken out of service. Those of `moves`, which are about to be, count already. */
export async function disruptionRoom(db: Db, state: PoolState, moves: readonly Move[]): Promise<number> {
  const { pool, counts } = state;
  const { size, budget } = budgetOf(state);
  const [rolling] = await countRolling(db, { pool: pool.name });
  const missing = size - counts.idle - counts.busy - counts.cordoned;
  return budget - Math.max((rolling?.nodes ?? 0) + sumOf(moves, ({ from }) => from.length), missing);
}

const ROLL_HALTED: ProblemText = {
  message: 'Drifted nodes are not being replaced, because a new node failed to register',
  remedy: 'Fix the cause and reload, or run `muster resume` to go on.',
};

/** So few at a time that no more than the disruption budget are out of service. */
export const outdated: Disruption = async (db, state) => {
  const { pool, row, now } = state;
  const { maxAge } = pool;
  const rollDrift = pool.onDrift === 'replace' && !pool.owner ? 1 : 0;
  const launchedBy = maxAge === undefined ? -1 : now - maxAge;
  const { budget } = budgetOf(state);
  const nodes =
    rollDrift || maxAge
      ? await outdatedNodes(db, { ...timed(state, Math.min(BATCH, budget)), rollDrift, launchedBy })
      : [];
  const isAged = ({ run }: Node): boolean => (run?.launchedAt ?? now) <= launchedBy;

  const halted = row.rollHalted === 1 && !nodes.every(isAged);
  const problems = { roll_halted: halted ? ROLL_HALTED : undefined };
  const candidates = nodes.filter((node) => (isAged(node) ? !brakeOf(state) : !halted));
  if (!candidates.length) return { problems, next: maxAge === undefined ? NEVER : now + maxAge / 10 };

  const room = await disruptionRoom(db, state, await readMoves(db, pool.name));
  const aged = { reason: 'max_age', message: `It is older than ${formatDuration(maxAge ?? 0)}` } as const;
  const going = candidates.slice(0, Math.max(0, room));
  return {
    problems,
    departures: going.map((node) => ({ node, ...(isAged(node) ? aged : { reason: 'drifted' }), place: 'keep' })),
  };
};

/** The nodes of a move go once all that takes their work has registered, if that work may still be moved. */
export const consolidated: Disruption = async (db, state) => {
  const { pool, pauses } = state;
  for (const { from, replacement, rooms } of pool.consolidate ? await readMoves(db, pool.name) : []) {
    const nodes = (await nodesById(db, from)).filter((node) => stateOf(node) === 'registered');
    if (nodes.length === 0 || nodes.length < from.length) continue;
    const targets = await nodesById(db, [
      ...new Set([...rooms.map(({ to }) => to), ...(replacement ? [replacement] : [])]),
    ]);
    const claims = await claimsOn(db, nodes);
    const mayGo = (node: Node): boolean => {
      const own = claims.get(node.id) ?? [];
      const haveRoom = own.every(({ name }) => rooms.some((room) => room.from === node.id && room.claim === name));
      return haveRoom && isMovable(pool, node, own) && !pauses.covers(node);
    };
    if (!nodes.every(mayGo) || targets.some((node) => stateOf(node) !== 'registered')) continue;
    if ((await disruptionRoom(db, state, [])) < nodes.length) continue;
    const heir = targets.find(({ id }) => id === replacement);
    const message = heir ? `${heir.name} replaces it for less` : 'Its work fits on other nodes';
    return {
      departures: nodes.map((node, at) => ({
        node,
        reason: 'consolidated',
        message,
        place: 'keep',
        heir: at ? undefined : heir,
      })),
    };
  }
  return {};
};
