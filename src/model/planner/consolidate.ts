// Finds nodes whose work would cost less elsewhere: in free room, on one cheaper node, or both.
import { sumOf } from '../lists.js';
import { timeLeft } from './lifetime.js';
import { allowedBy } from './packing.js';
import { type Buyable, buyablesOf, preferred, suitsMarket, worthOf } from './puzzle.js';
import { copyOf, fits, type Resources, shareOf, take, totalOf } from './resources.js';
import type { PlanOffering, Supply, Work } from './types.js';

/** How many of the most wasteful nodes are tried together, and how many of the roomiest as places for their work. */
const MOST_TRIED = 7;
const MOST_MERGED = 3;
const MOST_TARGETS = 100;
/** A move must repay its cost this many times over, and save this part of the price, so that none is ever undone. */
const PAYBACK = 2;
const LEAST_SAVING = 0.05;
/** Spot nodes are spread over types of nearly the same price on purpose. */
const LEAST_SAVING_ON_SPOT = 0.2;

/** A registered node that is idle, or whose work may all be moved. */
export interface Movable<W extends Work = Work> extends Supply {
  id: string;
  price: number;
  /** How long it has been registered. */
  age: number;
  work: readonly W[];
  /** Its work may run on spot. */
  preemptible: boolean;
  /** Some of its work has no size, so it needs a node that is as large. */
  whole: boolean;
  /** Its order wants a node whatever the work, so only the pool's first choice can take its place. */
  ordered: boolean;
}

export interface Target extends Supply {
  id: string;
  free: Resources;
}

export interface ConsolidationInput<O extends PlanOffering, W extends Work> {
  /** All of one pool. */
  movable: readonly Movable<W>[];
  targets: readonly Target[];
  /** Those that can launch now, at a known price. */
  offerings: readonly O[];
  firstChoice?: O;
  room: Readonly<Record<string, number>>;
  /** How many nodes may go at once. */
  most: number;
}

export interface Consolidation<O extends PlanOffering = PlanOffering, W extends Work = Work> {
  from: Movable<W>[];
  replacement?: O;
  /** Work without a `target` goes to the replacement. */
  places: { work: W; from: Movable<W>; target?: string }[];
  /** For an hour, in millionths. */
  saving: number;
  /** What it saves until the first of its work ends, less what it costs. */
  gain: number;
}

function* setsOf<T>(items: readonly T[], most: number): Iterable<T[]> {
  for (const [at, item] of most > 0 ? items.entries() : []) {
    yield [item];
    for (const others of setsOf(items.slice(at + 1), most - 1)) yield [item, ...others];
  }
}

/** The largest work first, each into the tightest room. */
function placesFor<W extends Work>(
  from: readonly Movable<W>[],
  targets: readonly Target[],
): Consolidation<never, W>['places'] {
  const rooms = targets
    .filter(({ id }) => from.every((node) => node.id !== id && !node.whole && !node.ordered))
    .map((target) => ({ target, free: copyOf(target.free) }));
  return from
    .flatMap((node) => node.work.map((work) => ({ work, from: node })))
    .sort((a, b) => b.work.cpu - a.work.cpu || b.work.memory - a.work.memory)
    .map((place) => {
      let best: (typeof rooms)[number] | undefined;
      for (const room of rooms) {
        if (!fits(place.work, room.free) || !suitsMarket(place.from, room.target)) continue;
        if (!best || shareOf(place.work, room.free) > shareOf(place.work, best.free)) best = room;
      }
      if (best) take(best.free, place.work);
      return { ...place, target: best?.target.id };
    });
}

/** The best move, if any saves enough to be worth it. */
export function consolidate<O extends PlanOffering, W extends Work>(
  input: ConsolidationInput<O, W>,
): Consolidation<O, W> | undefined {
  const { movable, firstChoice, room, most } = input;
  const all = buyablesOf(input.offerings);
  const buyables = all.filter((buyable) => allowedBy(room, buyable) > 0);
  const worths = new Map(movable.map((node) => [node, sumOf(node.work, (work) => worthOf(work, all))]));
  const targets = input.targets.toSorted((a, b) => b.free.cpu - a.free.cpu).slice(0, MOST_TARGETS);

  function replacementFor(from: readonly Movable<W>[], rest: Consolidation<O, W>['places']): O | undefined {
    const [first] = from as [Movable<W>];
    const need = first.whole ? first.capacity : totalOf(rest.map(({ work }) => work));
    const suits = (offering: PlanOffering): boolean =>
      fits(need, offering.capacity) &&
      [first, ...rest.map((place) => place.from)].every((node) => suitsMarket(node, offering));
    if (first.ordered) return firstChoice && suits(firstChoice) ? firstChoice : undefined;
    return (preferred(buyables.filter(({ offering }) => suits(offering)))[0] as Buyable | undefined)?.offering as O;
  }

  function weigh(from: Movable<W>[]): Consolidation<O, W> | undefined {
    const [{ boot, ordered }] = from as [Movable<W>];
    const places = placesFor(from, targets);
    const rest = places.filter(({ target }) => target === undefined);
    const needsNode = ordered || rest.length > 0;
    const replacement = needsNode ? replacementFor(from, rest) : undefined;
    if (needsNode && !replacement) return undefined;
    const price = sumOf(from, (node) => node.price);
    const saving = price - (replacement?.price ?? 0);
    const horizon = Math.min(...from.flatMap(({ work, age }) => (work.length > 0 ? work.map(timeLeft) : age)));
    // The replacement is paid for while it boots, and moved work is taken to lose as much time.
    const cost = boot * ((replacement?.price ?? 0) + sumOf(from, (node) => worths.get(node) ?? 0));
    const gain = saving * horizon - PAYBACK * cost;
    const least = replacement && from.length === 1 && from[0]?.market === 'spot' ? LEAST_SAVING_ON_SPOT : LEAST_SAVING;
    return saving > least * price && gain > 0 ? { from, replacement, places, saving, gain } : undefined;
  }

  // Work that is about to end can't repay a move, however much its node wastes.
  const promise = (node: Movable<W>): number =>
    (node.price - (worths.get(node) ?? 0)) * Number(node.work.every((work) => timeLeft(work) > PAYBACK * node.boot));
  const mergeable = movable.filter(({ whole, ordered }) => !whole && !ordered).sort((a, b) => promise(b) - promise(a));
  const sets = [
    ...setsOf(mergeable.slice(0, MOST_TRIED), Math.min(most, MOST_MERGED)),
    ...(most > 0
      ? [...mergeable.slice(MOST_TRIED, MOST_TARGETS), ...movable.filter((node) => node.whole || node.ordered)]
      : []
    ).map((node) => [node]),
  ];
  let best: Consolidation<O, W> | undefined;
  for (const from of sets) {
    const move = weigh(from);
    if (move && move.gain > (best?.gain ?? 0)) best = move;
  }
  return best;
}
