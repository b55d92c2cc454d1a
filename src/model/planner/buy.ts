// Chooses new nodes, one load at a time.
import { sumOf } from '../lists.js';
import { join } from './join.js';
import { costRatio, trustInRoom, worthOfRoom } from './lifetime.js';
import { accepts, allowedBy, type Item, isEmpty, type Packing } from './packing.js';
import { type Buyable, mayRunOn, ownerOf, preferred, type Shape } from './puzzle.js';
import { copyOf, fits, type Resources, shareOf, take, timesIn } from './resources.js';
import type { Steps, Supply } from './types.js';

/** To fill a node, this many shapes are compared at each step, out of at most `MOST_MATES`. */
const COMPARED = 24;
const MOST_MATES = 256;
/** How many offerings `promising` takes from each of its rankings. */
const FILLINGS = 4;
/** A node with room for later tasks may cost at most this many times the cheapest that holds its load. */
const MOST_HEADROOM = 2.1;
/** How many of the latest new nodes a task may still join. */
const RECENT = 64;

/** `cost`: the smallest bill. `tasks`: the most tasks within the caps. */
export type Goal = 'cost' | 'tasks';

interface Search {
  packing: Packing;
  goal: Goal;
  /** `lead` is the task that the node is bought for. `mates` are those that may share it, and none lasts longer. */
  lead: Shape;
  mates: readonly Shape[];
}

interface Filling {
  buyable: Buyable;
  items: Item[];
  used: Resources;
}

/** The waiting shapes that might share a node with the one at `from`: those that come next, and a spread of the rest. */
function matesOf(packing: Packing, queue: readonly Shape[], from: number): Shape[] {
  const mates: Shape[] = [];
  const room = (queue[from] as Shape).usable.at(-1)?.offering.capacity.cpu ?? Infinity;
  let at = from;
  for (let cpu = 0; at < queue.length && mates.length < MOST_MATES && (cpu < room || mates.length < COMPARED); at++) {
    const shape = queue[at] as Shape;
    if (packing.left(shape) > 0) mates.push(shape);
    cpu += shape.cpu * packing.left(shape);
  }
  const spread: Shape[] = [];
  for (const stride = Math.ceil((2 * (queue.length - at)) / COMPARED); at < queue.length; at += stride) {
    const end = Math.min(queue.length, at + stride, at + COMPARED);
    let next = at;
    while (next < end && packing.left(queue[next] as Shape) === 0) next++;
    if (next < end) spread.push(queue[next] as Shape);
  }
  packing.puzzle.effort.spend(10 * (mates.length + COMPARED));
  mates.splice(COMPARED / 2, 0, ...spread);
  return mates;
}

/**
 * What a task saves by sharing the lead's node: the price of a node of its own, scaled by its duration over the lead's.
 */
function gainOf({ goal, lead }: Search, shape: Shape, { boot }: Supply): number {
  if (goal === 'tasks') return 1;
  const [own, longest] = [shape.sample.duration, lead.sample.duration];
  return own === undefined || longest === undefined ? shape.alone : (shape.alone * (own + boot)) / (longest + boot);
}

function leanOf({ cpu, memory }: Resources, capacity: Resources): number {
  return cpu / (capacity.cpu || 1) - memory / (capacity.memory || 1);
}

/** Fills a node with one of the lead's tasks, and then with those that gain most and match the room that is left. */
function fill(search: Search, supply: Supply): Pick<Filling, 'items' | 'used'> {
  const { packing, goal, lead, mates } = search;
  const { capacity } = supply;
  const free = copyOf(capacity);
  const counts = new Map([[lead, 1]]);
  take(free, lead);
  let compared: { shape: Shape; left: number; gain: number; lean: number }[] = [];
  for (let next = 0; ; ) {
    compared = compared.filter(({ shape, left }) => left > 0 && fits(shape, free));
    for (; next < mates.length && compared.length < COMPARED; next++) {
      const shape = mates[next] as Shape;
      const left = packing.left(shape) - Number(shape === lead);
      if (left === 0 || !fits(shape, free) || !mayRunOn(shape.sample, supply)) continue;
      const gain =
        goal === 'tasks' ? 1 / (shareOf(shape, capacity) * shape.usable.length) : gainOf(search, shape, supply);
      compared.push({ shape, left, gain, lean: leanOf(shape, capacity) });
    }
    const lean = leanOf(free, capacity);
    let best = compared[0];
    let bestScore = 0;
    for (const mate of compared) {
      const score = goal === 'tasks' ? mate.gain : mate.gain / (0.15 + Math.abs(lean - mate.lean));
      if (score <= bestScore) continue;
      best = mate;
      bestScore = score;
    }
    packing.puzzle.effort.spend(4 * COMPARED);
    if (!best) break;
    // Only a third of what fits is added at a time, so that tasks that need mostly CPU and mostly memory get to share a
    // node.
    const count = Math.min(best.left, Math.ceil(timesIn(best.shape, free) / 3));
    counts.set(best.shape, (counts.get(best.shape) ?? 0) + count);
    best.left -= count;
    take(free, best.shape, count);
  }
  const used = copyOf(capacity);
  take(used, free);
  return { items: [...counts].map(([shape, count]) => ({ shape, count })), used };
}

/** What a node costs in the goal's terms: money, or its share of the tightest cap. */
function outlayOf({ packing, goal }: Search, { cost, takes }: Buyable): number {
  if (goal === 'cost') return cost;
  return Math.max(1e-12, ...takes.map(([path, amount]) => (amount && amount / (packing.room[path] ?? Infinity)) || 0));
}

function lowest(buyables: readonly Buyable[], measure: (buyable: Buyable) => number): Buyable[] {
  const best: { buyable: Buyable; value: number }[] = [];
  for (const buyable of buyables) {
    const value = measure(buyable);
    // Two equal prices per CPU may differ by rounding, which must not decide the order.
    const at = best.findIndex((other) => value < other.value * (1 - 1e-6));
    if (at >= 0) best.splice(at, 0, { buyable, value });
    else if (best.length < FILLINGS) best.push({ buyable, value });
    if (best.length > FILLINGS) best.pop();
  }
  return best.map(({ buyable }) => buyable);
}

/**
 * The offerings worth trying: the cheapest, those where the lead's share costs least, and those that tasks like it
 * would fill best.
 */
function promising(search: Search, buyables: readonly Buyable[]): Set<Buyable> {
  const { packing, lead } = search;
  const tasks = (buyable: Buyable): number => Math.min(packing.waiting, timesIn(lead, buyable.offering.capacity));
  return new Set([
    ...buyables.slice(0, 1),
    ...lowest(buyables, (buyable) => outlayOf(search, buyable) * shareOf(lead, buyable.offering.capacity)),
    ...lowest(buyables, (buyable) => outlayOf(search, buyable) / tasks(buyable)).slice(0, 2),
  ]);
}

function holds({ offering }: Buyable, { items, used }: Pick<Filling, 'items' | 'used'>): boolean {
  return fits(used, offering.capacity) && items.every(({ shape }) => mayRunOn(shape.sample, offering));
}

/** A somewhat dearer node is the better buy if tasks like those that run now could use its spare room. */
function withHeadroom({ packing, lead }: Search, filling: Filling, buyables: readonly Buyable[]): Buyable {
  const { pool, boot } = filling.buyable.offering;
  const samples = packing.puzzle.samples.get(ownerOf(filling.buyable.offering)) ?? [];
  const trust = lead.weighed ? trustInRoom(samples.length, packing.bought.length, lead.sample.duration, boot) : 0;
  let best = filling.buyable;
  let bestCost = Infinity;
  for (const buyable of trust > 0.05 ? buyables : []) {
    if (buyable.cost > MOST_HEADROOM * filling.buyable.cost) break;
    if (buyable.offering.pool !== pool || !holds(buyable, filling)) continue;
    const room = copyOf(buyable.offering.capacity);
    take(room, filling.used);
    const cost = buyable.cost - trust * worthOfRoom(room, samples);
    if (cost < bestCost) [best, bestCost] = [buyable, cost];
    packing.puzzle.effort.spend(2 * samples.length);
  }
  return best;
}

/** The load that gains most for its outlay, on the cheapest offering that holds it. Among equals, the smaller node. */
function bestFilling(search: Search, buyables: readonly Buyable[]): Filling | undefined {
  let best: Filling | undefined;
  let bestYield = 0;
  for (const tried of promising(search, buyables)) {
    const filled = fill(search, tried.offering);
    const cheaper = (other: Buyable): boolean => outlayOf(search, other) <= outlayOf(search, tried);
    const buyable = buyables.find((other) => holds(other, filled) && cheaper(other)) ?? tried;
    const gain = sumOf(filled.items, ({ shape, count }) => count * gainOf(search, shape, buyable.offering));
    const ratio = gain / outlayOf(search, buyable) / (bestYield || Number.MIN_VALUE);
    if (best && (ratio < 1 - 1e-6 || (ratio < 1 + 1e-6 && buyable.cost >= best.buyable.cost))) continue;
    best = { buyable, ...filled };
    bestYield = gain / outlayOf(search, buyable);
  }
  search.packing.puzzle.effort.spend(12 * buyables.length);
  return best && search.goal === 'cost' ? { ...best, buyable: withHeadroom(search, best, buyables) } : best;
}

/** Buys nodes for these shapes in turn, until the caps allow none for those that still wait. */
export function* buy(packing: Packing, queue: readonly Shape[], goal: Goal, stalled: boolean): Steps {
  const { effort, buyables: all } = packing.puzzle;
  const forSale = (): Set<Buyable> =>
    new Set(all.filter((buyable) => !!buyable.offering.stalled === stalled && allowedBy(packing.room, buyable) > 0));
  let open = forSale();
  for (const [at, lead] of queue.entries()) {
    if (open.size === 0) return;
    if (packing.left(lead) > 0) join(packing, lead, packing.bought.slice(-RECENT));
    while (packing.left(lead) > 0) {
      if (effort.pauseDue()) yield;
      const buyables = preferred(
        open.size === all.length ? lead.usable : lead.usable.filter((buyable) => open.has(buyable)),
      );
      effort.spend(3 * lead.usable.length);
      const filling =
        buyables.length > 0 && bestFilling({ packing, goal, lead, mates: matesOf(packing, queue, at) }, buyables);
      if (!filling) break;
      const nodes = Math.min(packing.repeats(filling.items), allowedBy(packing.room, filling.buyable));
      if (nodes > 0) packing.buy(filling.buyable, filling.items, nodes);
      else open = forSale();
    }
  }
}

/** An empty node that is too dear for any one task may still be worth using for several. */
export function* fillEmptyNodes(packing: Packing, queue: readonly Shape[]): Steps {
  let from = 0;
  for (const bin of packing.existing.filter(isEmpty)) {
    while (from < queue.length && packing.left(queue[from] as Shape) === 0) from++;
    if (from === queue.length) return;
    const mates = matesOf(packing, queue, from);
    const lead = mates.find((shape) => accepts(bin, shape));
    if (!lead) continue;
    const search: Search = { packing, goal: 'cost', lead, mates: mates.slice(mates.indexOf(lead)) };
    const { items } = fill(search, bin.supply);
    const { price = 0, boot } = bin.supply;
    const alone = sumOf(items, ({ shape, count }) => count * gainOf(search, shape, bin.supply));
    const { duration } = lead.sample;
    if (costRatio(bin.lifetime, { duration, price, alone, readyIn: bin.readyIn, boot }) <= 1) packing.add(bin, items);
    if (packing.puzzle.effort.pauseDue()) yield;
  }
}
