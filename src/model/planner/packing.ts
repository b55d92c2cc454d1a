import { extend, type Lifetime, lifetimeOf } from './lifetime.js';
import { type Buyable, mayRunOn, type Puzzle, type Shape } from './puzzle.js';
import { copyOf, fits, type Resources, roomBeside, take } from './resources.js';
import type { PlanNode, Supply } from './types.js';

/** One existing node, or several new ones with the same load. */
export interface Bin {
  supply: Supply;
  node?: PlanNode;
  buyable?: Buyable;
  nodes: number;
  readyIn: number;
  free: Resources;
  /**
   * It is busy with work of unknown size. It takes no task, except one that is already running and is assumed to be
   * that work.
   */
  full: boolean;
  load: Map<number, number>;
  lifetime: Lifetime;
}

export interface Item {
  shape: Shape;
  count: number;
}

export function isEmpty({ load, node }: Bin): boolean {
  return load.size === 0 && !node?.full && !node?.work.length;
}

export function accepts(bin: Bin, shape: Shape): boolean {
  return fits(shape, bin.free) && (!bin.full || !!shape.sample.running) && mayRunOn(shape.sample, bin.supply);
}

/** How many more nodes of an offering the caps allow. */
export function allowedBy(room: Readonly<Record<string, number>>, { takes }: Buyable): number {
  let nodes = Infinity;
  for (const [path, amount] of takes) if (amount > 0) nodes = Math.min(nodes, (room[path] ?? Infinity) / amount);
  return Math.max(0, Math.floor(nodes));
}

export function takeRoom(room: Record<string, number>, { takes }: Buyable, nodes: number): void {
  for (const [path, amount] of takes) room[path] = (room[path] ?? Infinity) - amount * nodes;
}

/** A plan under construction, with the tasks and the room under each cap that it leaves. */
export class Packing {
  readonly existing: Bin[];
  readonly bought: Bin[] = [];
  readonly room: Record<string, number>;
  /** By the index of a task. */
  readonly tasksLeft: number[];
  waiting = 0;
  private readonly shapesLeft: number[];
  /** By shape: how many of its members are wholly placed. */
  private readonly served: number[];

  constructor(readonly puzzle: Puzzle) {
    const { tasks, shapes, nodes } = puzzle;
    this.room = { ...puzzle.room };
    this.tasksLeft = tasks.map(({ count }) => count);
    this.shapesLeft = shapes.map(({ members }) => members.reduce((sum, at) => sum + (this.tasksLeft[at] ?? 0), 0));
    this.served = shapes.map(() => 0);
    for (const { count } of tasks) this.waiting += count;
    this.existing = nodes.map((node) => ({
      supply: node,
      node,
      buyable: undefined,
      nodes: 1,
      readyIn: node.readyIn,
      free: roomBeside(node.capacity, node.work),
      full: node.full,
      load: new Map(),
      lifetime: lifetimeOf(node),
    }));
  }

  left(shape: Shape): number {
    return this.shapesLeft[shape.index] ?? 0;
  }

  /** Puts `count` of one task on each node of a bin. */
  place(bin: Bin, task: number, count: number): void {
    const shape = this.puzzle.shapeOf[task] as Shape;
    bin.load.set(task, (bin.load.get(task) ?? 0) + count);
    take(bin.free, shape, count);
    extend(bin.lifetime, bin.readyIn, shape.sample.duration, count);
    if (shape.sample.running) bin.full = false;
    this.tasksLeft[task] = (this.tasksLeft[task] ?? 0) - count * bin.nodes;
    this.shapesLeft[shape.index] = this.left(shape) - count * bin.nodes;
    this.waiting -= count * bin.nodes;
  }

  /** How many times the waiting tasks can make up these items. */
  repeats(items: readonly Item[]): number {
    return items.reduce((times, { shape, count }) => Math.min(times, Math.floor(this.left(shape) / count)), Infinity);
  }

  /** Puts these items on as many of a bin's nodes as there are tasks for. The bin splits where their loads differ. */
  add(bin: Bin, items: readonly Item[]): void {
    for (let nodes = Math.min(bin.nodes, this.repeats(items)); nodes > 0; ) {
      const runs = items.map(({ shape, count }) => Math.floor((this.tasksLeft[this.first(shape)] ?? 0) / count));
      const alike = Math.max(1, Math.min(nodes, ...runs));
      const part = alike === bin.nodes ? bin : this.splitOff(bin, alike);
      for (const { shape, count } of items) {
        for (let lacking = count; lacking > 0; ) {
          const task = this.first(shape);
          const taken = Math.min(lacking, this.tasksLeft[task] ?? 0);
          this.place(part, task, taken);
          lacking -= taken;
        }
      }
      nodes -= alike;
      this.puzzle.effort.spend(30 * items.length);
    }
  }

  buy(buyable: Buyable, items: readonly Item[], nodes: number): void {
    const { offering } = buyable;
    const bin: Bin = {
      supply: offering,
      node: undefined,
      buyable,
      nodes,
      readyIn: offering.boot,
      free: copyOf(offering.capacity),
      full: false,
      load: new Map(),
      lifetime: { end: 0, open: false, company: 0 },
    };
    takeRoom(this.room, buyable, nodes);
    this.bought.push(bin);
    this.add(bin, items);
  }

  /** The earliest of a shape's tasks that still waits. */
  private first({ index, members }: Shape): number {
    let served = this.served[index] ?? 0;
    while (this.tasksLeft[members[served] as number] === 0) served++;
    this.served[index] = served;
    return members[served] as number;
  }

  private splitOff(bin: Bin, nodes: number): Bin {
    const part = { ...bin, nodes, free: copyOf(bin.free), load: new Map(bin.load), lifetime: { ...bin.lifetime } };
    bin.nodes -= nodes;
    this.bought.push(part);
    return part;
  }
}
