import { placeGangs } from './gangs.js';
import { packGreedily, topUp } from './greedy.js';
import { improve } from './improve.js';
import { layoutOf, restore } from './layout.js';
import { beats, Packing } from './packing.js';
import { compile, type Problem } from './problem.js';
import { explain } from './reasons.js';
import { rebuild } from './rebuild.js';
import { canRelax, packByRelaxation } from './relaxation.js';
import { divide } from './shares.js';
import type { Layout, Offer, Plan, PlanInput, Steps } from './types.js';

/** In units of effort. Only a problem that was quick so far, and in which one node may matter, is rebuilt. */
const BUDGETS = { relax: 2_000_000, improve: 400_000, rebuildUntil: 5_000_000 };

/** Places what it can without moving anything. Afterwards, no waiting task or gang has room for a node of its own. */
function* extend(packing: Packing): Steps<Packing> {
  yield* placeGangs(packing);
  if (packing.waiting > 0 && packing.bins.length > 0) yield* topUp(packing);
  yield* packGreedily(packing, packing.open());
  return packing;
}

function* packAfresh(problem: Problem): Steps<Packing> {
  const { effort } = problem;
  const greedy = yield* extend(new Packing(problem));
  const relaxed = new Packing(problem, greedy.gangPools);
  const rivals = [greedy];
  if (canRelax(relaxed)) {
    yield* packByRelaxation(relaxed, greedy.bins, { until: effort.spent + BUDGETS.relax, stray: false });
    if (relaxed.gangsAreWhole()) rivals.push(relaxed);
  }
  for (const packing of rivals) yield* improve(packing, effort.spent + BUDGETS.improve);
  const best = rivals.reduce((a, b) => (beats(b, a) ? b : a));
  return yield* extend(effort.spent < BUDGETS.relax ? yield* rebuild(best, BUDGETS.rebuildUntil) : best);
}

/** A search may fail to find again what it found once, so the plan in force is always a rival, and wins a tie. */
function* pack(problem: Problem, previous: Layout | undefined): Steps<Packing> {
  if (!previous) return yield* packAfresh(problem);
  const { packing: kept, intact } = yield* restore(problem, previous);
  const { cost, waiting } = kept;
  yield* extend(kept);
  const openedNodes = beats({ cost, waiting }, { cost: kept.cost, waiting });
  if (intact && !openedNodes) return kept;
  const fresh = yield* packAfresh(problem);
  return beats(fresh, kept) ? fresh : kept;
}

/** Places as many tasks as the caps allow, at the lowest cost per hour that a bounded search finds. */
export function* plan<O extends Offer>(input: PlanInput<O>): Steps<Plan<O>> {
  const problem = yield* compile(input);
  const packing = yield* pack(problem, input.previous);
  const { shares, unplaced } = yield* divide(packing, input.tasks);
  const result: Plan = {
    shares,
    unplaced,
    layout: layoutOf(packing),
    explain(source) {
      const shapes = problem.shapes.filter(({ members }) => members.some((at) => input.tasks[at]?.source === source));
      return explain(packing, shapes, shares.get(source) ?? []);
    },
  };
  // Every offer in it is one of the input's.
  return result as Plan<O>;
}
