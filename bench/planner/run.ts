// Usage: npm run bench:planner -- [speed | quality] [FIRST_SEED]
import { runToEnd } from '../../src/model/planner/effort.js';
import { plan } from '../../src/model/planner/plan.js';
import type { Plan, PlanInput } from '../../src/model/planner/types.js';
import { FAMILIES, largeCase, smallCase } from './cases.js';
import { exactSolver, firstFitDecreasing, type Outcome, priceToBuy, TOLERANCE } from './rivals.js';

const CASES = 200;
const TARGETS = { meanGap: 0.02, worstGap: 0.1, cpuMs: 1000 };

const percent = (fraction: number): string => `${(100 * fraction).toFixed(2)}%`;
const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

function outcomeOf({ shares }: Plan): Outcome {
  const all = [...shares.values()].flat();
  return {
    placed: all.reduce((sum, { tasks }) => sum + tasks, 0),
    cost: all.reduce((sum, { offer, owned }) => sum + owned * priceToBuy(offer), 0),
  };
}

function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

function timed(input: PlanInput): Outcome & { cpu: number; longestSlice: number } {
  function* planAndExplain(): Generator<void, Plan> {
    const result = yield* plan(input);
    yield* result.explain('a');
    return result;
  }
  const steps = planAndExplain();
  const start = cpuMs();
  for (let longestSlice = 0; ; ) {
    const before = cpuMs();
    const step = steps.next();
    longestSlice = Math.max(longestSlice, cpuMs() - before);
    if (step.done) return { ...outcomeOf(step.value), cpu: cpuMs() - start, longestSlice };
  }
}

/** CPU time is the whole process's, so it includes the collector's threads and, in a first run, the compiler's. */
function speed(): boolean {
  const cases = [
    [10_000, 10_000, 1000],
    [10_000, 10_000, 5],
    [10_000, 500, 1000],
    [10_000, 50, 1000],
    [10_000, 10, 1000],
    [1_000_000, 50, 10_000],
  ] as const;
  const rows = cases.map(([tasks, shapes, maxNodes]) => {
    const input = largeCase(tasks, shapes, maxNodes);
    const first = timed(input);
    const later = Array.from({ length: 5 }, () => timed(input)).sort((a, b) => a.cpu - b.cpu)[2] ?? first;
    const rival = tasks <= 10_000 ? firstFitDecreasing(input) : undefined;
    return {
      tasks,
      shapes,
      maxNodes,
      'first CPU ms': Math.round(first.cpu),
      'median CPU ms': Math.round(later.cpu),
      'longest slice ms': Math.round(later.longestSlice),
      placed: first.placed,
      cost: Math.round(first.cost / 1e6),
      'FFD placed': rival?.placed,
      'FFD cost': rival && Math.round(rival.cost / 1e6),
    };
  });
  console.table(rows);
  return rows.every((row) => row['median CPU ms'] < TARGETS.cpuMs);
}

/** A gap is the cost above the optimum for as many tasks, plus the share of placeable tasks that were left waiting. */
async function quality(firstSeed: number): Promise<boolean> {
  const solve = await exactSolver();
  const results = Array.from({ length: CASES }, (_, index) => {
    const seed = firstSeed + index;
    const input = smallCase(seed);
    const ours = outcomeOf(runToEnd(plan(input)));
    const best = solve(input, ours.placed);
    const above = (cost: number): number => (cost === 0 ? 0 : cost / best.cost - 1);
    if (best.cost > 0 && above(ours.cost) < -1e-3) throw new Error(`Case ${seed} costs less than its optimum`);
    const rival = firstFitDecreasing(input);
    console.error(`case ${seed}: ${ours.placed} of ${best.most} tasks, ${percent(above(ours.cost))} above the optimum`);
    return {
      seed,
      gap: Math.max(0, above(ours.cost)) + (best.most === 0 ? 0 : 1 - ours.placed / best.most),
      exact: best.exact,
      short: ours.placed < best.most,
      rivalGap: rival.placed === ours.placed ? [above(rival.cost)] : [],
      rivalShort: rival.placed < best.most,
    };
  });
  const summary = (cases: typeof results): Record<string, string | number> => {
    const gaps = cases.map(({ gap }) => gap);
    const rivalGaps = cases.flatMap(({ rivalGap }) => rivalGap);
    return {
      cases: cases.length,
      'bound only': cases.filter(({ exact }) => !exact).length,
      'within 0.1%': gaps.filter((gap) => gap <= TOLERANCE).length,
      mean: percent(mean(gaps)),
      worst: percent(Math.max(...gaps)),
      'worst seed': cases.reduce((a, b) => (b.gap > a.gap ? b : a)).seed,
      'placed fewer': cases.filter(({ short }) => short).length,
      'FFD mean': percent(mean(rivalGaps)),
      'FFD worst': percent(Math.max(...rivalGaps)),
      'FFD placed fewer': cases.filter(({ rivalShort }) => rivalShort).length,
    };
  };
  const byFamily = FAMILIES.map((family, at) => [
    family,
    summary(results.filter(({ seed }) => seed % FAMILIES.length === at)),
  ]);
  console.table({ ...Object.fromEntries(byFamily), all: summary(results) });
  const gaps = results.map(({ gap }) => gap);
  return mean(gaps) <= TARGETS.meanGap && Math.max(...gaps) <= TARGETS.worstGap;
}

const [part, firstSeed = '1'] = process.argv.slice(2);
const met = [part === 'quality' || speed(), part === 'speed' || (await quality(Number(firstSeed)))];
if (met.includes(false)) {
  console.error(`A target was missed: ${JSON.stringify(TARGETS)}`);
  process.exitCode = 1;
}
