import { type Item, type Load, type Packing, spaceLeft, withItem } from './packing.js';
import { copyOf, fits, type Kind, type Shape, shareOf, take, timesIn } from './problem.js';
import type { Resources, Steps } from './types.js';

/** How many shapes are looked at for each place in a node, and how many kinds of node are tried for each task. */
const SAMPLE = 24;
const TRIALS = 4;

/** Fills one node at a time from a set of shapes. With `noise`, it strays from its best guesses. */
class Filler {
  private readonly candidates = new Map<number, Shape[]>();
  private cursor = 0;

  constructor(
    private readonly packing: Packing,
    private readonly shapes: readonly Shape[],
    private readonly noise: number,
  ) {}

  blur(): number {
    return this.noise === 0 ? 1 : 1 + this.noise * this.packing.problem.effort.scatter();
  }

  /** The waiting tasks to add to `space` on a node of this kind, besides one task of `first`. */
  fill(kind: Kind, space: Resources, first?: Shape): Item[] {
    const counts = new Map<Shape, number>();
    if (first) {
      counts.set(first, 1);
      take(space, first, 1);
    }
    for (let shape = this.next(kind, space, counts); shape; shape = this.next(kind, space, counts)) {
      const had = counts.get(shape) ?? 0;
      // A part at a time, so that tasks which lean on different resources come to share a node.
      const count = Math.min(this.packing.left(shape) - had, Math.ceil(timesIn(shape, space) / 3));
      counts.set(shape, had + count);
      take(space, shape, count);
    }
    const items: Item[] = [];
    counts.forEach((count, shape) => void items.push({ shape, count }));
    return items;
  }

  /** Prefers a large task whose proportions match the space that is left. */
  private next(kind: Kind, space: Resources, counts: ReadonlyMap<Shape, number>): Shape | undefined {
    const list = this.candidates.get(kind.club) ?? this.narrow(this.shapes, kind);
    const { perCpu, perMemory, perGpu } = kind.unit;
    const lean = space.cpu * perCpu - space.memory * perMemory;
    let best: Shape | undefined;
    let bestScore = 0;
    // A long list is sampled across its length, since it is in order of size.
    const stride = Math.max(1, Math.floor(list.length / SAMPLE));
    let spent = 0;
    for (let at = this.cursor++ % stride; at < list.length; at += stride) {
      const shape = list[at] as Shape;
      const left = this.packing.left(shape);
      if (left === 0) spent++;
      if (left === 0 || !fits(shape, space)) continue;
      const imbalance = Math.abs(lean - shape.cpu * perCpu + shape.memory * perMemory);
      const score = ((shape.value * (1 + shape.gpu * perGpu)) / (0.15 + imbalance)) * this.blur();
      if (score <= bestScore || left === counts.get(shape) || !this.packing.accepts(kind, shape)) continue;
      best = shape;
      bestScore = score;
    }
    this.packing.problem.effort.spent += 10 + list.length / stride;
    if (spent * stride * 4 <= list.length) return best;
    this.narrow(list, kind);
    return best ?? this.next(kind, space, counts);
  }

  /** Keeps those of the shapes that still wait, and that this kind's club allows, as its candidates. */
  private narrow(shapes: readonly Shape[], kind: Kind): Shape[] {
    const list = shapes.filter((shape) => this.packing.left(shape) > 0 && shape.allowed[kind.index] === 1);
    this.packing.problem.effort.spent += shapes.length;
    this.candidates.set(kind.club, list);
    return list;
  }
}

interface Trial {
  kind: Kind;
  cost: number;
}

/** The kinds on which a task's share costs least, and the cheapest that takes it at all. */
function promisingKinds(packing: Packing, kinds: readonly Kind[], shape: Shape, filler: Filler): Kind[] {
  const best: Trial[] = [];
  let cheapest: Kind | undefined;
  let bar = Number.POSITIVE_INFINITY;
  for (const kind of kinds) {
    if (kind.cost * kind.unit.perCpu * shape.cpu >= bar || !packing.accepts(kind, shape)) continue;
    const cost = kind.cost * shareOf(shape, kind.unit) * filler.blur();
    if (cost >= bar || packing.supply(kind) < 1) continue;
    cheapest ??= kind;
    let at = Math.min(best.length, TRIALS - 1);
    for (; at > 0 && (best[at - 1] as Trial).cost > cost; at--) best[at] = best[at - 1] as Trial;
    best[at] = { kind, cost };
    bar = best[TRIALS - 1]?.cost ?? bar;
  }
  packing.problem.effort.spent += kinds.length;
  const promising = best.map(({ kind }) => kind);
  return cheapest && !promising.includes(cheapest) ? [...promising, cheapest] : promising;
}

/** The same tasks on the cheapest kind that holds them. */
function shrink(packing: Packing, kinds: readonly Kind[], load: Load, space: Resources): Load {
  const used = copyOf(load.kind);
  take(used, space, 1);
  for (const kind of kinds) {
    if (kind.cost >= load.kind.cost) break;
    if (fits(used, kind) && packing.canOpen(kind, load.items)) return { kind, items: load.items };
  }
  return load;
}

function bestLoadWith(packing: Packing, kinds: readonly Kind[], shape: Shape, filler: Filler): Load | undefined {
  let best: Load | undefined;
  let bestYield = 0;
  for (const kind of promisingKinds(packing, kinds, shape, filler)) {
    const space = copyOf(kind);
    const load = shrink(packing, kinds, { kind, items: filler.fill(kind, space, shape) }, space);
    let value = 0;
    for (const item of load.items) value += item.shape.value * item.count;
    const forCost = (value / load.kind.cost) * filler.blur();
    packing.problem.effort.spent += 50 + kinds.length / 4;
    if (forCost <= bestYield) continue;
    best = load;
    bestYield = forCost;
  }
  return best;
}

/**
 * Opens nodes for these shapes, largest first, each time with the load that gives most value for its cost.
 * Afterwards, no node can be opened for any of their tasks that still wait.
 */
export function* packGreedily(packing: Packing, shapes: readonly Shape[], noise = 0): Steps {
  const { effort } = packing.problem;
  let kinds = packing.problem.kinds.filter((kind) => packing.supply(kind) > 0);
  const ordered = shapes
    .map((shape) => ({ shape, size: shape.value * (1 + 4 * noise * effort.scatter()) }))
    .sort((a, b) => Number(b.shape.gang) - Number(a.shape.gang) || b.size - a.size)
    .map(({ shape }) => shape);
  const filler = new Filler(packing, ordered, noise);
  effort.spent += packing.problem.kinds.length + 20 * shapes.length;
  for (const shape of ordered) {
    while (packing.left(shape) > 0) {
      if (effort.pauseDue()) yield;
      const best = bestLoadWith(packing, kinds, shape, filler);
      if (!best) break;
      packing.add(best, Math.min(packing.repeats(best.items), packing.supply(best.kind)));
      if (packing.supply(best.kind) < 1) kinds = kinds.filter((kind) => packing.supply(kind) > 0);
    }
  }
}

/** Puts waiting tasks into the space left on the nodes that the packing already has. */
export function* topUp(packing: Packing): Steps {
  const largestFirst = packing.open().sort((a, b) => b.value - a.value);
  const filler = new Filler(packing, largestFirst, 0);
  for (const bin of [...packing.bins]) {
    while (bin.nodes > 0) {
      if (packing.problem.effort.pauseDue()) yield;
      const extra = filler.fill(bin.kind, spaceLeft(bin));
      if (extra.length === 0) break;
      const nodes = Math.min(bin.nodes, packing.repeats(extra));
      const items = extra.reduce((all, { shape, count }) => withItem(all, shape, count), bin.items);
      packing.resize(bin, -nodes);
      packing.add({ kind: bin.kind, items }, nodes);
    }
  }
  packing.dropEmptyBins();
}
