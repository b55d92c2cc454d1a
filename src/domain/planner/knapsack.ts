import type { Effort } from './effort.js';
import type { Item } from './packing.js';
import { copyOf, type Kind, type Shape, shareOf, take, timesIn } from './problem.js';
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

const MOST_VISITS = 400;
const COUNTS_TRIED = 6;

function levelsOf(kind: Kind, candidates: readonly Candidate[]): Level[] {
  const density = ({ shape, worth }: Candidate): number => worth / shareOf(shape, kind);
  let rates = { cpu: 0, memory: 0, disk: 0, gpu: 0 };
  return candidates
    .toSorted((a, b) => density(a) - density(b))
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

/** No filling of `space` is worth more. A resource that some task does without sets no bound. */
function ceiling({ rates }: Level, space: Resources): number {
  const by = (rate: number, amount: number): number => (Number.isFinite(rate) ? rate * amount : rate);
  return Math.min(
    by(rates.cpu, space.cpu),
    by(rates.memory, space.memory),
    by(rates.gpu, space.gpu),
    by(rates.disk, space.disk),
  );
}

/** Adds a part at a time of whatever is worth most for the space that is left, which mixes tasks on a large node. */
function fillEvenly(levels: readonly Level[], space: Resources, effort: Effort): number {
  for (let total = 0; ; ) {
    let best: Level | undefined;
    let bestDensity = 0;
    for (const level of levels) {
      const share = shareOf(level.shape, space);
      if (level.worth / share <= bestDensity || level.count === level.most || timesIn(level.shape, space) < 1) continue;
      [best, bestDensity] = [level, level.worth / share];
    }
    effort.spent += levels.length;
    if (!best) return total;
    const count = Math.min(best.most - best.count, Math.ceil(timesIn(best.shape, space) / 4));
    best.count += count;
    total += best.worth * count;
    take(space, best.shape, count);
  }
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
  let best: Item[] | undefined;
  let bestWorth = bar;
  const consider = (worth: number): void => {
    if (worth <= bestWorth) return;
    bestWorth = worth;
    best = levels.filter(({ count }) => count > 0).map(({ shape, count }) => ({ shape, count }));
  };
  consider(fillEvenly(levels, copyOf(kind), effort));
  for (const level of levels) level.count = 0;

  const space = copyOf(kind);
  let visits = 0;
  const search = (depth: number, worth: number): void => {
    const level = levels[depth];
    if (!level) consider(worth);
    if (!level || visits++ > MOST_VISITS || worth + ceiling(level, space) <= bestWorth) return;
    const most = Math.min(level.most, timesIn(level.shape, space));
    const stride = Math.ceil(most / COUNTS_TRIED);
    for (level.count = most; level.count > 0; level.count -= stride) {
      take(space, level.shape, level.count);
      search(depth + 1, worth + level.worth * level.count);
      take(space, level.shape, -level.count);
    }
    level.count = 0;
    search(depth + 1, worth);
  };
  search(0, 0);
  effort.spent += 3 * visits;
  return best;
}
