// The yardsticks. They share nothing with the planner but its input.
import loadHighs from 'highs';
import type { Offer, PlanInput, Task } from '../../src/model/planner/types.js';

export interface Outcome {
  placed: number;
  /** Of the nodes bought, in millionths. */
  cost: number;
}

export const TOLERANCE = 0.001;
const MOST_BRANCHES = 2000;

const needs = ({ cpu, memory, gpu, disk }: Task): number[] => [cpu, memory, gpu, disk];
const holds = ({ capacity }: Offer): number[] => [capacity.cpu, capacity.memory, capacity.gpu, capacity.disk ?? 1e12];
const less = (space: number[], task: Task): number[] => needs(task).map((need, at) => (space[at] ?? 0) - need);
const fitsIn = (space: number[], task: Task): boolean => less(space, task).every((rest) => rest >= 0);
export const priceToBuy = (offer: Offer): number => (offer.existing === undefined ? (offer.price ?? 0) : 0);

function mayUse(task: Task, offer: Offer): boolean {
  const labelled = Object.entries(task.labels ?? {}).every(([name, value]) => offer.labels[name] === value);
  return labelled && (offer.market === 'on-demand' || task.preemptible === true) && fitsIn(holds(offer), task);
}

/** Every load of one node to which no task can be added, as a count for each task. */
function fullLoads(tasks: readonly Task[], offer: Offer): number[][] {
  const loads: number[][] = [];
  const most = tasks.map((task) => (mayUse(task, offer) ? task.count : 0));
  const extend = (counts: number[], space: number[]): void => {
    const task = tasks[counts.length];
    if (!task) {
      const full = tasks.every((other, at) => counts[at] === most[at] || !fitsIn(space, other));
      if (full && counts.some(Boolean)) loads.push(counts);
      return;
    }
    for (let count = 0, rest = space; count <= (most[counts.length] ?? 0); count++, rest = less(rest, task)) {
      if (rest.some((amount) => amount < 0)) break;
      extend([...counts, count], rest);
    }
  };
  extend([], holds(offer));
  return loads;
}

/** An integer program over all full loads, whose variables `t…` are tasks placed and `n…` nodes of an offer. */
function formulate({ tasks, offers, room }: PlanInput): { rows: string[]; integers: string[]; placed: string } {
  const columns = offers.flatMap((offer, o) =>
    fullLoads(tasks, offer).map((counts, at) => ({ name: `x${o}_${at}`, offer, counts })),
  );
  const integers = [...columns.map(({ name }) => name), ...offers.map((_, o) => `n${o}`)];
  const places = (t: number, pool?: string): string =>
    columns
      .filter(({ offer, counts }) => counts[t] && (pool ?? offer.pool) === offer.pool)
      .map(({ name, counts }) => ` - ${counts[t]} ${name}`)
      .join('');
  const rows = offers.flatMap((offer, o) => [
    `n${o}${columns.map((column) => (column.offer === offer ? ` - ${column.name}` : '')).join('')} = 0`,
    ...(offer.existing === undefined ? [] : [`n${o} <= ${offer.existing}`]),
  ]);
  for (const [path, limit] of Object.entries(room)) {
    const terms = offers.flatMap(({ charges }, o) => (charges?.[path] ? [`${charges[path]} n${o}`] : []));
    if (terms.length > 0) rows.push(`${terms.join(' + ')} <= ${limit}`);
  }
  const pools = [...new Set(offers.map(({ pool }) => pool))];
  for (const [t, { count, gang }] of tasks.entries()) {
    rows.push(`t${t} <= ${count}`, `t${t}${places(t)} <= 0`);
    integers.push(`t${t}`);
    if (!gang) continue;
    integers.push(...pools.map((pool) => `g${t}${pool}`));
    rows.push(`t${t}${pools.map((pool) => ` - ${count} g${t}${pool}`).join('')} = 0`);
    rows.push(...pools.map((pool) => `${count} g${t}${pool}${places(t, pool)} <= 0`));
  }
  return { rows, integers, placed: tasks.map((_, t) => `t${t}`).join(' + ') };
}

export interface Optimum {
  /** The most tasks that can be placed. */
  most: number;
  /** The least that it costs to place a given number. */
  cost: number;
  /** Both are proven bounds, which can only overstate a gap. They are within the tolerance of the truth if this is set. */
  exact: boolean;
}

export async function exactSolver(): Promise<(input: PlanInput, placed: number) => Optimum> {
  const highs = await loadHighs();
  return (input, atLeast) => {
    const { rows, integers, placed } = formulate(input);
    let exact = true;
    const solve = (goal: string, extra: string[]): number => {
      const constraints = [...rows, ...extra].map((row, at) => ` r${at}: ${row}`).join('\n');
      const data = `${goal}\nSubject To\n${constraints}\nGenerals\n ${integers.join('\n ')}\nEnd`;
      return highs.withModel({ format: 'lp', data }, (model) => {
        model.options.set({
          output_flag: false,
          presolve: 'off',
          mip_max_nodes: MOST_BRANCHES,
          mip_rel_gap: TOLERANCE,
        });
        model.run();
        const bound = Number(model.info.get('mip_dual_bound'));
        if (!Number.isFinite(bound)) throw new Error(`HiGHS found no bound (status ${model.getModelStatus()})`);
        if (Number(model.info.get('mip_gap')) > TOLERANCE) exact = false;
        return bound;
      });
    };
    const all = input.tasks.reduce(
      (sum, task) => sum + (input.offers.some((o) => mayUse(task, o)) ? task.count : 0),
      0,
    );
    const price = input.offers.map((offer, o) => `${priceToBuy(offer) / 1000} n${o}`).join(' + ');
    return {
      most: atLeast === all ? all : Math.floor(solve(`Maximize\n goal: ${placed}`, []) + 1e-6),
      cost: 1000 * solve(`Minimize\n goal: ${price}`, [`${placed} >= ${atLeast}`]),
      exact,
    };
  };
}

/** Largest task first, into the first open node with space, else a new one of the cheapest offer. It ignores gangs. */
export function firstFitDecreasing({ tasks, offers, room }: PlanInput): Outcome {
  const left = new Map(Object.entries(room));
  const supply = new Map(offers.map((offer) => [offer, offer.existing ?? Number.POSITIVE_INFINITY]));
  const cheapestFirst = offers.toSorted((a, b) => priceToBuy(a) - priceToBuy(b));
  const nodes: { offer: Offer; space: number[] }[] = [];
  const open = (task: Task): (typeof nodes)[number] | undefined => {
    for (const offer of cheapestFirst) {
      const charges = Object.entries(offer.charges ?? {}).filter(([path]) => left.has(path));
      if (!supply.get(offer) || !mayUse(task, offer)) continue;
      if (charges.some(([path, amount]) => (left.get(path) ?? 0) < amount)) continue;
      for (const [path, amount] of charges) left.set(path, (left.get(path) ?? 0) - amount);
      supply.set(offer, (supply.get(offer) ?? 0) - 1);
      nodes.push({ offer, space: holds(offer) });
      return nodes.at(-1);
    }
    return undefined;
  };
  let placed = 0;
  for (const task of tasks.toSorted((a, b) => b.gpu - a.gpu || b.cpu - a.cpu || b.memory - a.memory)) {
    for (let count = 0; count < task.count; count++, placed++) {
      const node = nodes.find(({ offer, space }) => fitsIn(space, task) && mayUse(task, offer)) ?? open(task);
      if (!node) break;
      node.space = less(node.space, task);
    }
  }
  return { placed, cost: nodes.reduce((sum, { offer }) => sum + priceToBuy(offer), 0) };
}
