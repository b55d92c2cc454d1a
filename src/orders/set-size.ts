// What callers do to orders that they did not just make: set a pool's size, and cancel one order.
import type { Caller } from '../access/scope.js';
import type { Config, Pool } from '../config/types.js';
import type { Core } from '../fleet/core.js';
import { ceilingOf, unfilledByTeam } from '../fleet/gate.js';
import { type PoolState, readPoolState, shareOf, wantedSize } from '../fleet/pool-state.js';
import { appendEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { silentWithoutPlace, undeletedOfOrder } from '../ledger/nodes.js';
import { amendOrders, openOrders, ordersById, ordersWithSurplus } from '../ledger/orders.js';
import type { Db } from '../ledger/sql.js';
import { groupBy } from '../model/lists.js';
import type { Node } from '../model/node.js';
import { baseOf, floorOf, type Order, placesOf, stands } from '../model/order.js';
import { BATCH } from '../model/states.js';
import { watcherOf } from '../nodes/claims.js';
import { giveBackUnfilled } from '../nodes/delete.js';
import { cheapestNodes } from '../nodes/disrupt/surplus.js';
import { type Departure, retire } from '../nodes/drain.js';
import { passToOtherSources } from './demand/shared-nodes.js';
import { resize } from './size.js';
import { floorKey, setOrder, sizeKey, standingOrder } from './standing.js';

/**
 * The pool's `requested`. With `minNodes: 2` and a request for 3, that is 5: the floor counts once callers have asked
 * for more than it.
 */
export async function requestedOf(db: Db, { pool, places }: PoolState): Promise<number> {
  const base = baseOf(places, pool.minNodes);
  if (base > pool.minNodes) return base;
  const share = pool.minNodes ? ((await standingOrder(db, sizeKey(pool.name)))?.floorShare ?? 0) : 0;
  return Math.min(base, places.scale + places.size + share);
}

export function clampSize(state: PoolState, desired: number): { requested: number; limitedBy?: string } {
  const { nodes, limitedBy } = ceilingOf(state);
  return desired > nodes ? { requested: nodes, limitedBy } : { requested: desired };
}

/** The places that `scale` and `size` orders have too many, or with a minus too few, for this size. */
export function excessOver({ pool, places }: PoolState, requested: number): number {
  return places.scale + places.size - Math.max(0, requested - floorOf(places, pool.minNodes));
}

/** How many nodes a `size` would remove: those whose places it takes, and those that linger without one. */
export function nodesRemoved(before: PoolState, after: PoolState): number {
  const cut = wantedSize(before) - wantedSize(after);
  // A team's nodes never pass to the orders of another.
  const own = placesOf(before.placeCounts.filter(({ team }) => team === (before.team ?? '')));
  const unfilled = cut > 0 ? before.places.unfilled : own.unfilled;
  return before.places.surplus - own.surplus + Math.max(0, own.surplus + cut - unfilled);
}

/** Takes up to `excess` places from one batch of orders: first those without a node, then the cheapest to lose. */
async function shrinkOrders(tx: Tx, state: PoolState, excess: number, causedBy: string): Promise<void> {
  const { pool, places, team } = state;
  if (places.unfilled && (await giveBackUnfilled(tx, pool.name, [...unfilledByTeam(state).keys()], excess))) return;
  const kinds = (['size', 'scale'] as const).filter((kind) => places[kind] > 0);
  const lower = (orders: readonly Order[], by: (order: Order) => number): Promise<unknown> =>
    amendOrders(
      tx,
      orders.map((order) => [order, { count: Math.max(0, order.count - by(order)), cause: 'resized', causedBy }]),
    );

  const endsAll = excess === places.scale + places.size;
  const nodes = endsAll ? [] : await cheapestNodes(tx, pool.name, kinds, Math.min(BATCH, excess), team);
  const losses = groupBy(nodes, (node) => node.orderId);
  const losers = (await ordersById(tx, [...losses.keys()])).filter(({ count }) => count > 0);
  if (losers.length) return void (await lower(losers, ({ id }) => losses.get(id)?.length ?? 0));

  // Either there is no choice of nodes, or those that are cheapest to lose are a surplus already and can't go yet. So
  // orders are lowered in turn.
  let left = excess;
  const orders = await openOrders(tx, { pool: pool.name, kind: kinds[0] ?? 'scale', team, limit: BATCH, least: 1 });
  await lower(orders, ({ count }) => {
    const taken = Math.min(left, count);
    left -= taken;
    return taken;
  });
}

/** What lingers for `idleTimeout` goes at once, since a caller has said how many nodes it wants. */
async function hurrySurplus(tx: Tx, { pool, places, team }: PoolState, causedBy: string): Promise<void> {
  const orders = places.surplus ? await ordersWithSurplus(tx, { pool: pool.name, after: 0, limit: BATCH }) : [];
  const lingering = orders
    .filter((order) => order.team === (team ?? order.team))
    .filter(({ cause, kind }) => cause !== 'resized' && cause !== 'cancelled' && (kind !== 'minIdle' || !pool.minIdle));
  await amendOrders(
    tx,
    lingering.map((order) => [order, { cause: 'resized', causedBy }]),
  );
}

export interface Sized {
  state: PoolState;
  limitedBy?: string;
}

/** One call of `size`, which for a team's caller is about that team's share. Run `step` in one write after another, until it has a result. */
export class Sizing {
  #target: ReturnType<typeof clampSize> | undefined;
  #shrinks = false;

  constructor(
    private readonly core: Core,
    private readonly caller: Caller,
    private readonly desired: number,
  ) {}

  async step(tx: Tx, config: Config, pool: Pool): Promise<Sized | undefined> {
    const { random } = this.core;
    this.#target ??= await this.#begin(tx, await readPoolState(tx, config, pool, tx.now));
    const { requested, limitedBy } = this.#target;
    // Surplus nodes go before orders are lowered further. Otherwise the same nodes would be picked again.
    let { state, done } = await this.#shed(tx, config, pool, requested);
    if (!done || excessOver(state, requested) > 0) return undefined;
    if (this.#shrinks && !(await this.#barReturns(tx, pool))) return undefined;

    const floorShare = Math.min(
      requested - Math.min(requested, state.places.scale + state.places.size),
      state.places.floor,
    );
    await setOrder(tx, random, sizeKey(pool.name, state.team), { floorShare, limitedBy: null });
    await hurrySurplus(tx, state, this.caller.name);
    ({ state, done } = await this.#resize(tx, config, pool));
    return done ? { state, limitedBy } : undefined;
  }

  async #shed(tx: Tx, config: Config, pool: Pool, requested: number): ReturnType<typeof resize> {
    const state = await this.#read(tx, config, pool);
    const excess = excessOver(state, requested);
    if (excess > 0 && state.places.surplus > 0) {
      const earlier = await this.#resize(tx, config, pool);
      if (!earlier.done || earlier.state.places.surplus < state.places.surplus) return { ...earlier, done: false };
    }
    if (excess > 0) await shrinkOrders(tx, await this.#read(tx, config, pool), excess, this.caller.name);
    return this.#resize(tx, config, pool);
  }

  /** Keeps a batch of silent nodes from bringing their places back to a pool that was shrunk. Says whether none is left. */
  async #barReturns(tx: Tx, pool: Pool): Promise<boolean> {
    const { name: actor, team = null } = this.caller;
    const nodes = await silentWithoutPlace(tx, { pool: pool.name, orderId: null, team, limit: BATCH });
    await retire(
      tx,
      pool,
      nodes.map((node) => ({ node, reason: 'resized', actor, place: 'none' })),
    );
    return nodes.length < BATCH;
  }

  async #read(tx: Tx, config: Config, pool: Pool): Promise<PoolState> {
    return shareOf(tx, await readPoolState(tx, config, pool, tx.now), this.caller.team);
  }

  async #resize(tx: Tx, config: Config, pool: Pool): ReturnType<typeof resize> {
    const { state, done } = await resize(tx, this.core.random, config, pool);
    return { state: await shareOf(tx, state, this.caller.team), done };
  }

  async #begin(tx: Tx, whole: PoolState): Promise<ReturnType<typeof clampSize>> {
    const { core, desired } = this;
    const { name: actor, team } = this.caller;
    const state = await shareOf(tx, whole, team);
    const { name: pool } = state.pool;
    const { requested, limitedBy } = clampSize(state, desired);
    if (requested !== (await requestedOf(tx, state)) || limitedBy) {
      const message = `${actor} set the size to ${requested}${limitedBy ? `, not ${desired}, limited by ${limitedBy}` : ''}`;
      await appendEvent(tx, {
        type: 'pool.resized',
        actor,
        pool,
        team,
        message,
        details: { requested: desired, granted: requested, limitedBy },
      });
    }
    if (limitedBy) tx.afterCommit(() => core.telemetry.refused(pool, limitedBy, desired - requested));
    // The floor's count is stored first. Otherwise the new places would count toward `minNodes`, and the floor would
    // shrink.
    await setOrder(tx, core.random, floorKey(pool), { count: floorOf(whole.places, whole.pool.minNodes) });
    const growth = -excessOver(state, requested);
    this.#shrinks = growth < 0 || requested === 0;
    if (growth > 0) {
      const { count = 0 } = (await standingOrder(tx, sizeKey(pool, team))) ?? {};
      await setOrder(tx, core.random, sizeKey(pool, team), { count: count + growth, requester: actor });
    }
    return { requested, limitedBy };
  }
}

/** Their nodes become a surplus that goes at once, despite `idleTimeout` or a pause. */
export function endOrders(tx: Tx, orders: readonly Order[], actor: string): Promise<unknown> {
  const ended = { count: 0, floorShare: 0, cause: 'cancelled', causedBy: actor } as const;
  return amendOrders(
    tx,
    orders.map((order) => [order, { ...ended, expiresAt: order.kind === 'scale' ? order.expiresAt : null }]),
  );
}

/** Ends an order, and its nodes drain. With `force`, a batch of them is deleted at once. Says whether none is left to do. */
export async function cancelOrder(tx: Tx, pool: Pool, order: Order, caller: Caller, force: boolean): Promise<boolean> {
  const { name: actor } = caller;
  if (order.kind === 'demand' && stands(order) && (await passToOtherSources(tx, order))) return false;
  await endOrders(tx, [order], actor);
  const departures = (nodes: Node[], byForce: boolean): Departure[] =>
    nodes.map((node) => ({ node, reason: 'cancelled', actor, force: byForce, place: 'none' }));
  // A demand may have put another caller's work on any order's node.
  const claimers = caller.role === 'admin' ? undefined : [actor, order.requester, watcherOf(pool) ?? actor];
  const forced = force ? await undeletedOfOrder(tx, order.id, claimers, BATCH) : [];
  await retire(tx, pool, departures(forced, true));
  const limit = BATCH - forced.length;
  const silent = await silentWithoutPlace(tx, { pool: pool.name, orderId: order.id, team: null, limit });
  await retire(tx, pool, departures(silent, false));
  return silent.length < limit;
}
