import type { Effort } from './effort.js';
import type { Item } from './packing.js';
import { copyOf, fits, type Kind, reciprocalsOf, type Shape, shareOf, take, timesIn } from './problem.js';
import type { Resources } from './types.js';

export interface Candidate {
  shape: Shape;
  worth: number;
  most: number;
}

interface Level extends Candidate {
  count: number;
  /** The most that a unit of each resource is worth, from this level on. */
  rates: Resources;
}

interface Search {
  levels: readonly Level[];
  space: Resources;
  visits: number;
  bestWorth: number;
  best: Item[] | undefined;
}

const MOST_VISITS = 400;
const COUNTS_TRIED = 6;

function levelsOf(kind: Kind, candidates: readonly Candidate[]): Level[] {
  let rates = { cpu: 0, memory: 0, disk: 0, gpu: 0 };
  return candidates
    .toSorted((a, b) => a.worth / shareOf(a.shape, kind.unit) - b.worth / shareOf(b.shape, kind.unit))
    .map(({ shape, worth, most }) => {
      rates = {
        cpu: Math.max(rates.cpu, worth / shape.cpu),
        memory: Math.max(rates.memory, worth / shape.memory),
        disk: Math.max(rates.disk, worth / shape.disk),
        gpu: Math.max(rates.gpu, worth / shape.gpu),
      };
      return { shape, worth, most, count: 0, rates };
    })
    .reverse();
}

/** A resource that some task does without has an infinite rate, and sets no bound even when none is left. */
function worthAt(rate: number, amount: number): number {
  return rate === Number.POSITIVE_INFINITY ? rate : rate * amount;
}

/** No filling of `space` is worth more. */
function ceiling({ rates }: Level, space: Resources): number {
  return Math.min(
    worthAt(rates.cpu, space.cpu),
    worthAt(rates.memory, space.memory),
    worthAt(rates.gpu, space.gpu),
    worthAt(rates.disk, space.disk),
  );
}

/** Adds a part at a time of whatever is worth most for the space that is left, which mixes tasks on a large node. */
function fillEvenly(levels: readonly Level[], space: Resources, effort: Effort): number {
  for (let total = 0; ; ) {
    let best: Level | undefined;
    let bestDensity = 0;
    const unit = reciprocalsOf(space);
    for (const level of levels) {
      const share = shareOf(level.shape, unit);
      if (level.worth / share <= bestDensity || level.count === level.most || !fits(level.shape, space)) continue;
      best = level;
      bestDensity = level.worth / share;
    }
    effort.spent += levels.length;
    if (!best) return total;
    const count = Math.min(best.most - best.count, Math.ceil(timesIn(best.shape, space) / 4));
    best.count += count;
    total += best.worth * count;
    take(space, best.shape, count);
  }
}

function consider(search: Search, worth: number): void {
  if (worth <= search.bestWorth) return;
  search.bestWorth = worth;
  search.best = search.levels.filter(({ count }) => count > 0).map(({ shape, count }) => ({ shape, count }));
}

function branch(search: Search, depth: number, worth: number): void {
  const { levels, space } = search;
  const level = levels[depth];
  if (!level) consider(search, worth);
  if (!level || search.visits++ > MOST_VISITS || worth + ceiling(level, space) <= search.bestWorth) return;
  const most = fits(level.shape, space) ? Math.min(level.most, timesIn(level.shape, space)) : 0;
  const stride = Math.ceil(most / COUNTS_TRIED);
  for (let count = most; count > 0; count -= stride) {
    level.count = count;
    take(space, level.shape, count);
    branch(search, depth + 1, worth + level.worth * count);
    take(space, level.shape, -count);
  }
  level.count = 0;
  branch(search, depth + 1, worth);
}

/** The most valuable load for one node that a bounded search finds, if it is worth more than `bar`. */
export function bestLoad(
  kind: Kind,
  candidates: readonly Candidate[],
  bar: number,
  effort: Effort,
): Item[] | undefined {
  effort.spent += 10 * candidates.length;
  const levels = levelsOf(kind, candidates);
  if (!levels[0] || ceiling(levels[0], kind) <= bar) return undefined;
  const search: Search = { levels, space: copyOf(kind), visits: 0, bestWorth: bar, best: undefined };
  consider(search, fillEvenly(levels, copyOf(kind), effort));
  for (const level of levels) level.count = 0;
  branch(search, 0, 0);
  effort.spent += 3 * search.visits;
  return search.best;
}
