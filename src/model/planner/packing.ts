import { copyOf, fits, type Kind, type Problem, type Shape, take } from './problem.js';
import type { Resources } from './types.js';

export interface Item {
  shape: Shape;
  count: number;
}

/** What one node holds. */
export interface Load {
  kind: Kind;
  items: readonly Item[];
}

/** So many nodes with the same load, which is how a million tasks stay cheap to plan. */
export interface Bin extends Load {
  nodes: number;
}

export interface Score {
  waiting: number;
  cost: number;
}

/** Placing more tasks comes before costing less. */
export function beats(a: Score, b: Score): boolean {
  return a.waiting !== b.waiting ? a.waiting < b.waiting : a.cost < b.cost - 1e-8 - b.cost * 1e-12;
}

export function spaceLeft({ kind, items }: Load): Resources {
  const space = copyOf(kind);
  for (const { shape, count } of items) take(space, shape, count);
  return space;
}

export function withItem(items: readonly Item[], shape: Shape, count: number): Item[] {
  const had = items.find((item) => item.shape === shape)?.count ?? 0;
  return [...items.filter((item) => item.shape !== shape), { shape, count: had + count }];
}

/** A plan under construction, with the tasks and the room under each limit that it leaves. */
export class Packing implements Score {
  bins: Bin[] = [];
  waiting = 0;
  cost = 0;
  /** The one pool of each gang that is admitted. */
  readonly gangPools: Map<Shape, string>;
  private readonly tasksLeft: number[];
  private readonly roomLeft: number[];

  constructor(
    readonly problem: Problem,
    gangPools: ReadonlyMap<Shape, string> = new Map(),
  ) {
    this.gangPools = new Map(gangPools);
    this.tasksLeft = problem.shapes.map(({ count }) => count);
    this.roomLeft = problem.limits.map(({ room }) => room);
    for (const { count } of problem.shapes) this.waiting += count;
  }

  left(shape: Shape): number {
    return this.tasksLeft[shape.index] ?? 0;
  }

  room(limit: number): number {
    return this.roomLeft[limit] ?? 0;
  }

  /** The shapes with tasks that are waiting, and that some node could take. */
  open(): Shape[] {
    return this.problem.shapes.filter(
      (shape) => this.left(shape) > 0 && shape.value > 0 && (!shape.gang || this.gangPools.has(shape)),
    );
  }

  gangsAreWhole(): boolean {
    return [...this.gangPools.keys()].every((gang) => this.left(gang) === 0);
  }

  /** How many more nodes of a kind the limits allow. */
  supply(kind: Kind): number {
    let nodes = Number.POSITIVE_INFINITY;
    for (const { limit, amount } of kind.charges) nodes = Math.min(nodes, this.room(limit) / amount);
    return Math.floor(nodes);
  }

  accepts(kind: Kind, shape: Shape): boolean {
    return (
      shape.allowed[kind.index] === 1 &&
      fits(shape, kind) &&
      (!shape.gang || this.gangPools.get(shape) === kind.offer.pool)
    );
  }

  canOpen(kind: Kind, items: readonly Item[]): boolean {
    for (const { shape } of items) if (!this.accepts(kind, shape)) return false;
    return this.supply(kind) > 0;
  }

  /** How many times the waiting tasks can make up these items. */
  repeats(items: readonly Item[]): number {
    let times = Number.POSITIVE_INFINITY;
    for (const { shape, count } of items) times = Math.min(times, this.left(shape) / count);
    return Math.floor(times);
  }

  add({ kind, items }: Load, nodes: number): Bin {
    const bin = { kind, items, nodes: 0 };
    this.bins.push(bin);
    this.resize(bin, nodes);
    return bin;
  }

  /** Adds up to `most` nodes with this load, less the tasks that run out on the way. Returns how many. */
  addUpTo({ kind, items }: Load, most: number): number {
    let added = 0;
    for (;;) {
      const rest = items
        .map(({ shape, count }) => ({ shape, count: Math.min(count, this.left(shape)) }))
        .filter(({ count }) => count > 0);
      const nodes = Math.min(most - added, this.supply(kind), this.repeats(rest));
      if (rest.length === 0 || nodes <= 0) return added;
      this.add({ kind, items: rest }, nodes);
      added += nodes;
    }
  }

  resize(bin: Bin, change: number): void {
    bin.nodes += change;
    this.cost += bin.kind.cost * change;
    for (const { limit, amount } of bin.kind.charges) this.roomLeft[limit] = this.room(limit) - amount * change;
    for (const { shape, count } of bin.items) {
      this.tasksLeft[shape.index] = this.left(shape) - count * change;
      this.waiting -= count * change;
    }
  }

  /** Takes back the bins that were added since there were `length` of them. */
  truncate(length: number): void {
    for (const bin of this.bins.splice(length)) this.resize(bin, -bin.nodes);
  }

  dropEmptyBins(): void {
    this.bins = this.bins.filter(({ nodes }) => nodes > 0);
  }
}
