import { improve } from './improve.js';
import { bestLoad } from './knapsack.js';
import { beats, Packing } from './packing.js';
import { fits } from './problem.js';
import { canRelax, packByRelaxation } from './relaxation.js';
import type { Steps } from './types.js';

const IMPROVE_BUDGET = 60_000;
const MOST_ROUNDS = 60;

/** The same packing less a few nodes of each load, and at times with a gang sent to another pool. */
function loosen({ problem, bins, gangPools }: Packing): Packing {
  const { effort, kinds, shapes } = problem;
  const packing = new Packing(problem, gangPools);
  const gangs = shapes.filter((shape) => shape.gang && shape.value > 0);
  let moved = false;
  for (let odds = 0.8; effort.scatter() < odds; odds /= 3) {
    const gang = effort.pick(gangs);
    const kind = gang && effort.pick(kinds.filter((other) => gang.allowed[other.index] && fits(gang, other)));
    if (!gang || !kind) break;
    packing.gangPools.set(gang, kind.offer.pool);
    moved = true;
  }
  if (moved) return packing;
  for (const bin of bins) {
    const nodes = bin.nodes - Math.floor(effort.scatter() * 4);
    if (nodes > 0) packing.add(bin, nodes);
  }
  return packing;
}

/** Opens one well-filled node of any kind, since a kind that is poor value in bulk may be just right for the rest. */
function tryKind(packing: Packing): void {
  const { effort, kinds } = packing.problem;
  const kind = effort.pick(kinds);
  if (!kind) return;
  const candidates = packing
    .open()
    .filter((shape) => packing.accepts(kind, shape))
    .map((shape) => ({ shape, worth: shape.value * (1 + effort.scatter()), most: packing.left(shape) }));
  packing.addUpTo({ kind, items: bestLoad(kind, candidates, 0, effort) ?? [] }, 1);
}

/** Solves large parts again, to escape what rounding and the first choice of each gang's pool have fixed. */
export function* rebuild(start: Packing, until: number): Steps<Packing> {
  const { effort, shapes, kinds } = start.problem;
  const rounds = Math.min(MOST_ROUNDS, 2 * (shapes.length * kinds.length - 1));
  let best = start;
  for (let round = 0; round < rounds && effort.spent < until; round++) {
    const packing = loosen(best);
    if (!canRelax(packing)) break;
    if (round % 2 === 1) tryKind(packing);
    yield* packByRelaxation(packing, best.bins, { until, stray: true });
    if (!packing.gangsAreWhole()) continue;
    yield* improve(packing, effort.spent + IMPROVE_BUDGET);
    if (!beats(best, packing)) best = packing;
  }
  return best;
}
