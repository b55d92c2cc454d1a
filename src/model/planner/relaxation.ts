import { packGreedily } from './greedy.js';
import { bestLoad } from './knapsack.js';
import type { Load, Packing } from './packing.js';
import type { Kind, Shape } from './problem.js';
import { type Column, Simplex } from './simplex.js';
import type { Steps } from './types.js';

const MOST_SHAPES = 64;
const MOST_LIMITS = 1000;
/** What the simplex method may spend beyond the budget, to make use of the loads generated last. */
const GRACE = 500_000;

interface Pattern extends Column {
  load?: Load;
}

/** The linear program of what a packing has left to do: a row for each shape, then one for each limit. */
class Relaxation {
  private readonly rowOf: Map<Shape, number>;
  private readonly simplex: Simplex<Pattern>;
  private readonly patterns: Pattern[];
  /** Each limit's row is divided by its largest charge, so that money and nodes are on one scale. */
  private readonly scales: number[];

  constructor(
    private readonly packing: Packing,
    private readonly shapes: readonly Shape[],
    known: readonly Load[],
  ) {
    const { kinds, limits, effort } = packing.problem;
    this.rowOf = new Map(shapes.map((shape, row) => [shape, row]));
    this.scales = limits.map(() => 1);
    for (const { limit, amount } of kinds.flatMap(({ charges }) => charges)) {
      this.scales[limit] = Math.max(this.scale(limit), amount);
    }
    const waitingCost = 100 * (kinds.at(-1)?.cost ?? 1);
    const unit = (row: number, amount: number, cost: number): Pattern => ({ cost, entries: [{ row, amount }] });
    const start = [
      ...shapes.map((shape, row) => ({
        column: unit(row, 1, shape.gang ? 100 * waitingCost : waitingCost),
        value: packing.left(shape),
      })),
      ...limits.map((_, limit) => ({
        column: unit(shapes.length + limit, 1, 0),
        value: packing.room(limit) / this.scale(limit),
      })),
    ];
    this.simplex = new Simplex(start, effort);
    this.patterns = [
      ...start.map(({ column }) => column),
      ...shapes.map((_, row) => unit(row, -1, 0)),
      ...known.filter(({ kind, items }) => packing.canOpen(kind, items)).map((load) => this.patternOf(load)),
    ];
  }

  /** Generates loads until none would lower the cost, and returns the fractional number of nodes with each. */
  *solve(until: number): Steps<{ load: Load; nodes: number }[]> {
    const { kinds, effort } = this.packing.problem;
    for (let grown = true; grown; ) {
      yield* this.optimise(until + GRACE);
      grown = false;
      for (const kind of kinds) {
        if (effort.pauseDue()) yield;
        if (effort.spent < until && this.packing.supply(kind) > 0 && this.addBestLoad(kind)) grown = true;
      }
    }
    return this.simplex
      .solution()
      .flatMap(({ column: { load }, value }) => (load && value > 1e-6 ? [{ load, nodes: value }] : []));
  }

  private *optimise(until: number): Steps {
    const { effort } = this.packing.problem;
    while (effort.spent < until) {
      let best: Pattern | undefined;
      let lowest = 0;
      for (const pattern of this.patterns) {
        const reduced = this.simplex.reducedCost(pattern);
        if (reduced < lowest && reduced < -1e-7 - 1e-6 * pattern.cost) [best, lowest] = [pattern, reduced];
      }
      effort.spent += this.patterns.length;
      if (!best || !this.simplex.enter(best)) return;
      if (effort.pauseDue()) yield;
    }
  }

  private addBestLoad(kind: Kind): boolean {
    const candidates = this.shapes
      .map((shape, row) => ({ shape, worth: this.simplex.dual(row), most: this.packing.left(shape) }))
      .filter(({ shape, worth }) => worth > 1e-12 && this.packing.accepts(kind, shape));
    const bar = this.simplex.reducedCost(this.patternOf({ kind, items: [] }));
    const items = bestLoad(kind, candidates, bar + 1e-6 + 1e-3 * kind.cost, this.packing.problem.effort);
    this.packing.problem.effort.spent += 20 + this.shapes.length;
    if (items) this.patterns.push(this.patternOf({ kind, items }));
    return items !== undefined;
  }

  private patternOf(load: Load): Pattern {
    const entries = load.kind.charges.map(({ limit, amount }) => ({
      row: this.shapes.length + limit,
      amount: amount / this.scale(limit),
    }));
    for (const { shape, count } of load.items) {
      const row = this.rowOf.get(shape);
      if (row !== undefined) entries.push({ row, amount: Math.min(count, this.packing.left(shape)) });
    }
    return { cost: load.kind.cost, entries, load };
  }

  private scale(limit: number): number {
    return this.scales[limit] ?? 1;
  }
}

export function canRelax(packing: Packing): boolean {
  return packing.open().length <= MOST_SHAPES && packing.problem.limits.length <= MOST_LIMITS;
}

/**
 * Packs by column generation, which weighs all pools and caps at once: it solves the program in fractions of nodes,
 * keeps the whole ones, and solves again for the rest. `hints` are loads to start from. With `stray`, it
 * rounds up loads other than the likeliest too.
 */
export function* packByRelaxation(
  packing: Packing,
  hints: readonly Load[],
  { until, stray }: { until: number; stray: boolean },
): Steps {
  const { effort } = packing.problem;
  let known = hints;
  while (effort.spent < until && packing.open().length > 0) {
    const solution = yield* new Relaxation(packing, packing.open(), known).solve(until);
    known = solution
      .map(({ load, nodes }) => ({ load, rank: stray ? Math.min(1, nodes) * effort.scatter() : nodes }))
      .sort((a, b) => b.rank - a.rank)
      .map(({ load }) => load);
    let added = 0;
    for (const { load, nodes } of solution) added += packing.addUpTo(load, Math.floor(nodes + 1e-6));
    if (added === 0 && !known.some((load) => packing.addUpTo(load, 1) > 0)) break;
  }
  yield* packGreedily(packing, packing.open());
}
