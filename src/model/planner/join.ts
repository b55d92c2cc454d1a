// Puts tasks on nodes that exist, or that the plan buys anyway.
import { groupBy, sumOf } from '../lists.js';
import { costRatio } from './lifetime.js';
import { accepts, type Bin, isEmpty, type Packing } from './packing.js';
import type { Shape } from './puzzle.js';
import { shareOf, timesIn } from './resources.js';
import type { PlanNode, Steps } from './types.js';

/** How many nodes with room are compared at a time. */
const MOST_COMPARED = 128;
/** These two only break ties in cost: towards a tight fit, and towards a node that ends soon after the task. */
const LOOSE_FIT = 0.01;
const LATE_END = 0.02;

/** The lower, the better a place the node is. Infinity if the tasks would cost less on nodes of their own. */
function scoreOf(bin: Bin, shape: Shape, count: number, atAnyCost: boolean): number {
  const { price = 0, boot, capacity } = bin.supply;
  const { readyIn, lifetime } = bin;
  const { duration } = shape.sample;
  const tightness = Math.min(1, count * shareOf(shape, bin.free));
  if (!shape.weighed || !shape.alone) {
    const isPaidFor = !isEmpty(bin) || lifetime.end === Infinity;
    return (isEmpty(bin) ? 2 : 0) + (isPaidFor ? 0 : 1) + (readyIn > 0 ? 0.5 : 0) + 0.1 * (1 - tightness);
  }
  const alone = shape.alone * count;
  const ratio = costRatio(lifetime, { duration, price, alone, readyIn, boot });
  if (ratio > 1 && !atAnyCost) return Infinity;
  const spare = (price * count * shareOf(shape, capacity) * (1 / tightness - 1)) / alone;
  if (duration === undefined) return spare + Math.max(0, ratio - 1);
  const outlasts = lifetime.end === Infinity ? 0 : Math.max(0, lifetime.end - readyIn - duration) / (duration + boot);
  return ratio + LOOSE_FIT * spare + LATE_END * outlasts;
}

/** Places what it can of a shape's tasks in the free room of these bins, the best first. */
export function join(packing: Packing, shape: Shape, bins: readonly Bin[], atAnyCost = false): void {
  const countFor = (bin: Bin): number => Math.min(packing.left(shape), timesIn(shape, bin.free));
  for (let at = 0; at < bins.length && packing.left(shape) > 0; ) {
    const start = at;
    const places: { bin: Bin; score: number }[] = [];
    for (; at < bins.length && places.length < MOST_COMPARED; at++) {
      const bin = bins[at] as Bin;
      const score = accepts(bin, shape) ? scoreOf(bin, shape, countFor(bin), atAnyCost) : Infinity;
      if (score < Infinity) places.push({ bin, score });
    }
    packing.puzzle.effort.spend((at - start) / 2 + 10 * places.length);
    for (const { bin } of places.sort((a, b) => a.score - b.score)) {
      // This runs twice for a bin of several nodes, since the last of them gets the tasks that are left over.
      while (countFor(bin) > 0) packing.add(bin, [{ shape, count: countFor(bin) }]);
      if (packing.left(shape) === 0) return;
    }
  }
}

export function* joinAll(packing: Packing, shapes: readonly Shape[], bins: readonly Bin[], atAnyCost = false): Steps {
  for (const shape of shapes) {
    join(packing, shape, bins, atAnyCost);
    if (packing.puzzle.effort.pauseDue()) yield;
  }
}

/** A place that the plan in force gave to a task which is still listed. */
export interface Earlier {
  bin: Bin;
  shape: Shape;
  /** The tasks that have its key. */
  tasks: readonly number[];
  count: number;
  started: boolean;
}

/** Those on registered nodes come first, so that a list that has shrunk gives up the nodes that are on their way. */
export function earlierPlaces(packing: Packing): Earlier[] {
  const { tasks, shapeOf } = packing.puzzle;
  const byKey = groupBy(tasks.keys(), (at) => tasks[at]?.key);
  return packing.existing
    .toSorted((a, b) => a.readyIn - b.readyIn)
    .flatMap((bin) =>
      (bin.node as PlanNode).earlier.flatMap(({ key, count, started }) => {
        const own = byKey.get(key);
        return own ? { bin, shape: shapeOf[own[0] as number] as Shape, tasks: own, count, started } : [];
      }),
    );
}

/** Puts tasks back where they were, as far as they still fit. */
export function* keepPlaces(packing: Packing, places: readonly Earlier[]): Steps {
  const { shapeOf, effort } = packing.puzzle;
  const served = new Map<readonly number[], number>();
  for (const { bin, tasks, count, started } of places) {
    let at = served.get(tasks) ?? 0;
    for (let lacking = count; lacking > 0 && at < tasks.length; ) {
      const task = tasks[at] as number;
      const shape = shapeOf[task] as Shape;
      const room = started ? lacking : accepts(bin, shape) ? timesIn(shape, bin.free) : 0;
      const taken = Math.min(lacking, room, packing.tasksLeft[task] ?? 0);
      if (taken > 0) packing.place(bin, task, taken);
      lacking -= taken;
      if (packing.tasksLeft[task] !== 0) break;
      at++;
    }
    served.set(tasks, at);
    effort.spend(40);
    if (effort.pauseDue()) yield;
  }
}

/** A gang keeps its places only if they still hold all of it. */
export function* keepGangs(packing: Packing, places: readonly Earlier[]): Steps {
  for (const [gang, own] of groupBy(places, ({ shape }) => shape)) {
    const held = sumOf(own, ({ bin, count }) => (accepts(bin, gang) ? Math.min(count, timesIn(gang, bin.free)) : 0));
    if (held >= packing.left(gang)) yield* keepPlaces(packing, own);
  }
}
