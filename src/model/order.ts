import type { Reason } from './states.js';

/** The API shows `minIdle` and `warm` as kinds of `floor`, and `scale` as `owner` in a pool that has one. */
export const STORED_KINDS = ['scale', 'size', 'floor', 'minIdle', 'alert', 'runner', 'demand', 'warm'] as const;
export type OrderKind = (typeof STORED_KINDS)[number];

/** An integration says how many places these have, and they end unless it renews them. */
export const HOLD_KINDS = ['alert', 'runner'] as const;
export type HoldKind = (typeof HOLD_KINDS)[number];

export function isHold(kind: OrderKind): kind is HoldKind {
  return (HOLD_KINDS as readonly OrderKind[]).includes(kind);
}

/** Why nodes exist. Each of its `count` places is filled by one node, or waits for one. */
export interface Order {
  id: string;
  kind: OrderKind;
  pool: string;
  /** Tells apart a pool's orders of one kind: an alert's or a demand's name. Null for `scale`. */
  source: string | null;
  requester: string;
  /** Empty for none. Its nodes never pass to another team's orders. */
  team: string;
  count: number;
  /** The nodes that serve it. While there are more than `count`, it has a surplus. */
  filled: number;
  /** Why it has a surplus, and which caller caused that. Without a cause, the surplus may wait for `idleTimeout`. */
  cause: Reason | null;
  causedBy: string | null;
  expiresAt: number | null;
  /** How long each renewal lasts. Null where the expiry is fixed. */
  ttl: number | null;
  /** What a `scale` asked for and was answered. A `size` has `limitedBy` only as `giveBackCarried` says. */
  requested: number | null;
  granted: number | null;
  limitedBy: string | null;
  /** 1 once one of a `scale`'s first nodes has left it before it registered, so that its request is never ready. */
  unready: 0 | 1;
  /**
   * Of a `size`: how many of the floor's places are part of the size that was set. If `minNodes` is lowered, this order
   * takes them over.
   */
  floorShare: number;
  /** 1 for a `scale` that came with credentials for its nodes. */
  hasCredentials: 1 | null;
  createdAt: number;
  endedAt: number | null;
}

export type OrderPatch = Partial<Omit<Order, 'id' | 'kind' | 'pool' | 'source' | 'team' | 'createdAt' | 'endedAt'>>;

export function newOrder(
  { id, kind, pool, source, requester, team }: Pick<Order, 'id' | 'kind' | 'pool' | 'source' | 'requester' | 'team'>,
  now: number,
): Order {
  return {
    id,
    kind,
    pool,
    source,
    requester,
    team,
    count: 0,
    filled: 0,
    cause: null,
    causedBy: null,
    expiresAt: null,
    ttl: null,
    requested: null,
    granted: null,
    limitedBy: null,
    unready: 0,
    floorShare: 0,
    hasCredentials: null,
    createdAt: now,
    endedAt: null,
  };
}

/** Whether it wants anything. A demand may have no place of its own, and still count on the nodes of other orders. */
export function stands({ kind, count, expiresAt, floorShare }: Order): boolean {
  return count > 0 || floorShare > 0 || (kind === 'demand' && expiresAt !== null);
}

export function isCallers({ kind }: Pick<Order, 'kind'>): boolean {
  return kind === 'scale' || kind === 'size';
}

/** The one way to change an order. */
export function amend(order: Order, patch: OrderPatch, now: number): Order {
  const next = { ...order, ...patch };
  // A silent node may yet return to a caller's order that has ended, and must then go for the same cause.
  const keepsCause = next.count === 0 && isCallers(next);
  if (next.filled <= next.count && !keepsCause) Object.assign(next, { cause: null, causedBy: null });
  next.endedAt = stands(next) || next.filled > 0 ? null : (order.endedAt ?? now);
  return next;
}

/** Whether removing one of its nodes lowers its count. The others follow a rule or a source, and get a new node. */
export function givesPlacesBack(kind: OrderKind): boolean {
  return kind === 'scale' || kind === 'size' || kind === 'floor' || kind === 'warm';
}

/** The sums over a pool's orders. */
export interface Places extends Record<OrderKind, number> {
  /** Places that have no node. */
  unfilled: number;
  /** Nodes that have no place. */
  surplus: number;
  /** Of orders without a team: the places of `scale` and `size`, and those held. Only these count toward the floors. */
  common: { ordered: number; held: number };
}

/** The sums over a pool's orders of one kind and team. */
export interface PlaceCount {
  kind: OrderKind;
  team: string;
  places: number;
  unfilled: number;
  surplus: number;
}

export function placesOf(counts: readonly PlaceCount[]): Places {
  const common = { ordered: 0, held: 0 };
  const sums = {
    scale: 0,
    size: 0,
    floor: 0,
    minIdle: 0,
    alert: 0,
    runner: 0,
    demand: 0,
    warm: 0,
    unfilled: 0,
    surplus: 0,
    common,
  };
  for (const { kind, team, places, unfilled, surplus } of counts) {
    if (!team && (kind === 'scale' || kind === 'size')) common.ordered += places;
    if (!team && (isHold(kind) || kind === 'demand')) common.held += places;
    sums[kind] += places;
    sums.unfilled += unfilled;
    sums.surplus += surplus;
  }
  return sums;
}

/**
 * The floor's places. That is `minNodes`, or fewer if its nodes were deleted while callers' orders kept the pool above
 * `minNodes`.
 */
export function floorOf({ floor, common }: Places, minNodes: number): number {
  return Math.min(minNodes, Math.max(floor, minNodes - common.ordered));
}

/** What callers and `minNodes` ask for between them. */
export function baseOf(places: Places, minNodes: number): number {
  return places.scale + places.size + floorOf(places, minNodes);
}

export function heldOf({ alert, runner, demand }: Places): number {
  return alert + runner + demand;
}

/** The places that `minIdle` adds. With 4 nodes in use, `minIdle: 2` and 5 places in other orders, that is 1. */
export function placesForMinIdle(places: Places, pool: { minNodes: number; minIdle: number }, inUse: number): number {
  const others = floorOf(places, pool.minNodes) + places.common.ordered + places.common.held;
  return pool.minIdle > 0 ? Math.max(0, inUse + pool.minIdle - others) : 0;
}
