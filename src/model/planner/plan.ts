import { sumOf } from '../lists.js';
import { buy, fillEmptyNodes, type Goal } from './buy.js';
import { placeGangs } from './gangs.js';
import { type Earlier, earlierPlaces, joinAll, keepGangs, keepPlaces } from './join.js';
import { isEmpty, Packing } from './packing.js';
import { compile, MANY, type Puzzle, type Shape } from './puzzle.js';
import { explain, unplacedOf } from './reasons.js';
import type { Plan, PlanInput, PlanOffering, Steps } from './types.js';

const UNKNOWN = Number.MAX_SAFE_INTEGER;

/**
 * The order in which tasks get nodes. For cost: the longest, then the largest. Under tight caps: those with the fewest
 * pools, then the smallest.
 */
const PRIORITIES: Record<Goal, (a: Shape, b: Shape) => number> = {
  cost: (a, b) => (b.sample.duration ?? UNKNOWN) - (a.sample.duration ?? UNKNOWN) || b.alone - a.alone || b.cpu - a.cpu,
  tasks: (a, b) => poolsOf(a) - poolsOf(b) || a.alone - b.alone || a.cpu - b.cpu || a.memory - b.memory,
};

const poolCounts = new WeakMap<Shape, number>();

function poolsOf(shape: Shape): number {
  const count = poolCounts.get(shape) ?? new Set(shape.usable.map(({ offering }) => offering.pool)).size;
  poolCounts.set(shape, count);
  return count;
}

/** With `afresh`, only tasks that have an id or have started keep their places. */
function* pack(puzzle: Puzzle, goal: Goal, afresh: boolean): Steps<Packing> {
  if (puzzle.nodes.length > MANY) yield;
  const packing = new Packing(puzzle);
  if (puzzle.nodes.length > MANY) yield;
  const { existing } = packing;
  const queue = puzzle.shapes.filter(({ sample }) => !sample.gang).sort(PRIORITIES[goal]);
  const waiting = (): Shape[] => queue.filter((shape) => packing.left(shape) > 0);
  const running = queue.filter(({ sample }) => sample.running);
  const earlier = earlierPlaces(packing).filter(({ shape, started }) => started || !afresh || shape.sample.id);
  const turnOf = ({ shape: { sample }, bin, started }: Earlier): string =>
    started ? 'started' : sample.gang ? 'gang' : sample.id || bin.readyIn === 0 ? 'settled' : 'on its way';
  const places = (turn: string): Earlier[] => earlier.filter((place) => turnOf(place) === turn);

  yield* keepPlaces(packing, places('started'));
  yield* joinAll(
    packing,
    running,
    existing.filter(({ node }) => node?.full),
  );
  yield* keepGangs(packing, places('gang'));
  yield* keepPlaces(packing, places('settled'));
  // A task without an id leaves a node that is still booting for an idle one that would otherwise be deleted.
  const impatient = new Set(places('on its way').map(({ shape }) => shape));
  yield* joinAll(
    packing,
    [...impatient],
    existing.filter((bin) => bin.readyIn === 0 && isEmpty(bin) && bin.lifetime.end < Infinity),
  );
  yield* keepPlaces(packing, places('on its way'));

  yield* joinAll(packing, running, existing);
  yield* placeGangs(
    packing,
    puzzle.shapes.filter(({ sample }) => sample.gang),
  );
  yield* joinAll(packing, waiting(), existing, goal === 'tasks');
  const buyable = (): Shape[] => waiting().filter(({ usable }) => usable.length > 0);
  yield* fillEmptyNodes(packing, buyable());
  for (const stalled of [false, true]) {
    yield* buy(packing, buyable(), goal, stalled);
    yield* joinAll(packing, buyable(), existing, true);
    yield* joinAll(packing, buyable(), packing.bought, true);
  }
  return packing;
}

/** The better of two plans: the one that places more tasks, then buys less, then keeps less running. `a` wins a tie. */
function better(a: Packing, b: Packing): Packing {
  const stalled = ({ bought }: Packing): number =>
    sumOf(bought, ({ buyable, nodes }) => (buyable?.offering.stalled ? nodes : 0));
  const bought = ({ bought: bins }: Packing): number =>
    sumOf(bins, ({ buyable, nodes }) => (buyable?.cost ?? 0) * nodes);
  const held = ({ existing }: Packing): number =>
    sumOf(existing, (bin) => (isEmpty(bin) ? 0 : (bin.supply.price ?? 0) + 1));
  return (b.waiting - a.waiting || stalled(b) - stalled(a) || bought(b) - bought(a) || held(b) - held(a)) < 0 ? b : a;
}

/** Whether the tasks without ids that kept their places might pack better, now that others have left or need nodes. */
function mayPackBetter({ puzzle: { tasks, nodes }, bought }: Packing): boolean {
  const listed = new Map<string, number>();
  for (const { id, key, count } of tasks) if (!id) listed.set(key, (listed.get(key) ?? 0) + count);
  const named = new Set(tasks.flatMap(({ id, key }) => (id ? key : [])));
  const earlier = nodes.flatMap((node) => node.earlier).filter(({ key }) => !named.has(key));
  if (!earlier.some(({ key }) => listed.has(key))) return false;
  for (const { key, count } of earlier) listed.set(key, (listed.get(key) ?? 0) - count);
  return bought.length > 0 || [...listed.values()].some((count) => count < 0);
}

/** Places as many tasks as the caps allow, for the smallest bill that it can foresee. */
export function* plan<O extends PlanOffering>(input: PlanInput<O>): Steps<Plan<O>> {
  const puzzle = yield* compile(input);
  let best = yield* pack(puzzle, 'cost', false);
  if (mayPackBetter(best)) best = better(best, yield* pack(puzzle, 'cost', true));
  if (puzzle.shapes.some((shape) => best.left(shape) > 0 && shape.usable.length > 0))
    best = better(best, yield* pack(puzzle, 'tasks', false));
  const result: Plan = {
    loads: new Map(best.existing.flatMap(({ node, load }) => (node && load.size > 0 ? [[node.id, load]] : []))),
    purchases: best.bought.flatMap(({ buyable, nodes, load }) =>
      buyable ? { offering: buyable.offering, nodes, load } : [],
    ),
    unplaced: yield* unplacedOf(best),
    explain: (source) => explain(best, source),
  };
  // Every offering in it is one of the input's.
  return result as Plan<O>;
}
