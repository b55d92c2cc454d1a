// Turns the planner's input into what its search works on.
import { groupBy } from '../lists.js';
import { copyOf, fits, type Resources, shareOf } from './resources.js';
import type { PlanInput, PlanOffering, Steps, Supply, Task } from './types.js';

/** Tasks that are interchangeable, from any source; or one gang. */
export interface Shape extends Resources {
  index: number;
  sample: Task;
  /** Indexes of the input's tasks. */
  members: number[];
  /** The offerings that it may use and fits, cheapest first. */
  usable: Buyable[];
  /** What a node of its own would cost. It is 0 if none can be bought. */
  alone: number;
  /**
   * It has an id or a duration, so it may get a new node even where there is free room, if that costs less over time.
   */
  weighed: boolean;
}

/** An offering with its place in the search. */
export interface Buyable {
  offering: PlanOffering;
  /** Its price, on a scale that also ranks what is free or unpriced. */
  cost: number;
  takes: [path: string, amount: number][];
}

/** The size of some of the work that runs now, and what its share of a node costs at best. */
export interface Sample extends Resources {
  worth: number;
}

/** Beyond this many tasks or nodes, other work gets a turn between the passes over them. */
export const MANY = 1000;
const SLICE = 100_000;
const MOST_SAMPLES = 96;

/** Counts work in elementary steps, never in time, so that equal inputs give equal plans. */
export class Effort {
  private spent = 0;

  spend(steps: number): void {
    this.spent += steps;
  }

  /** True once for each slice of work. */
  pauseDue(): boolean {
    if (this.spent < SLICE) return false;
    this.spent = 0;
    return true;
  }
}

export interface Puzzle extends PlanInput {
  shapes: Shape[];
  /** By the index of a task. */
  shapeOf: Shape[];
  /** Cheapest first. */
  buyables: Buyable[];
  /** By `ownerOf`: the running work, as a guide to what comes next. */
  samples: Map<string, Sample[]>;
  effort: Effort;
}

export function isOpenTo(task: Task, { pool, team = '' }: Supply): boolean {
  return (task.team ?? '') === team && (task.pools?.includes(pool) ?? true);
}

export function hasLabels(task: Task, { labels }: Supply): boolean {
  for (const name in task.labels) if (labels[name] !== task.labels[name]) return false;
  return true;
}

export function suitsMarket(task: Pick<Task, 'preemptible'>, { market }: Supply): boolean {
  return market !== 'spot' || task.preemptible === true;
}

export function mayRunOn(task: Task, supply: Supply): boolean {
  return suitsMarket(task, supply) && isOpenTo(task, supply) && hasLabels(task, supply);
}

/** Free offerings come first, then priced ones by price, then unpriced ones by size. */
function costScale(offerings: readonly PlanOffering[]): (offering: PlanOffering) => number {
  const highest = offerings.reduce((most, { price = 0 }) => Math.max(most, price), 1);
  const mostCpu = offerings.reduce((most, { capacity }) => Math.max(most, capacity.cpu), 1);
  return ({ price, capacity }) => {
    const size = 0.1 + Math.max(0, capacity.cpu) / mostCpu;
    return price === undefined ? 1000 * highest * size : price || 0.01 * size;
  };
}

/** Cheapest first, without those that a rival beats in every way. Of a whole region's types, few are left. */
export function buyablesOf(offerings: readonly PlanOffering[]): Buyable[] {
  const costOf = costScale(offerings);
  const all = offerings
    .map((offering) => ({ offering, cost: costOf(offering), takes: Object.entries(offering.takes) }))
    .sort((a, b) => a.cost - b.cost);
  const rivals = new Map<string, Buyable[]>();
  return all.filter((buyable) => {
    const { market, rank, closed, stalled, capacity, takes } = buyable.offering;
    const key = `${ownerOf(buyable.offering)} ${market} ${rank} ${!closed} ${!stalled}`;
    const kept = rivals.get(key) ?? [];
    const beats = (rival: Buyable): boolean =>
      fits(capacity, rival.offering.capacity) && rival.takes.every(([path, amount]) => amount <= (takes[path] ?? 0));
    if (kept.some(beats)) return false;
    kept.push(buyable);
    rivals.set(key, kept);
    return true;
  });
}

/** Of each pool, the offerings of its best rank. */
export function preferred(buyables: readonly Buyable[]): readonly Buyable[] {
  if (buyables.every(({ offering }) => offering.rank === 0)) return buyables;
  const ranks = new Map<string, number>();
  for (const { offering } of buyables)
    if (offering.rank < (ranks.get(offering.pool) ?? Infinity)) ranks.set(offering.pool, offering.rank);
  return buyables.filter(({ offering }) => offering.rank === ranks.get(offering.pool));
}

/** The least that this size's share of a node costs. */
export function worthOf(size: Resources, buyables: readonly Buyable[]): number {
  let worth = Infinity;
  for (const { offering, cost } of buyables)
    if (fits(size, offering.capacity)) worth = Math.min(worth, cost * shareOf(size, offering.capacity));
  return worth === Infinity ? 0 : worth;
}

/** Tasks can share a node only within one pool and team. */
export function ownerOf({ pool, team = '' }: Supply): string {
  return `${pool} ${team}`;
}

function samplesOf({ nodes }: PlanInput, buyables: readonly Buyable[]): Puzzle['samples'] {
  const samples: Puzzle['samples'] = new Map();
  for (const [owner, own] of groupBy(nodes, ownerOf)) {
    const work = own.flatMap((node) => node.work);
    const stride = Math.ceil(work.length / MOST_SAMPLES);
    const sold = buyables.filter(({ offering }) => ownerOf(offering) === owner && !offering.closed);
    samples.set(
      owner,
      work.filter((_, at) => at % stride === 0).map((size) => ({ ...copyOf(size), worth: worthOf(size, sold) })),
    );
  }
  return samples;
}

/** The same for a team's tasks that may use the same nodes. */
export function ruleOf({ labels = {}, preemptible, pools }: Pick<Task, 'labels' | 'preemptible' | 'pools'>): string {
  const pairs = Object.entries(labels).sort(([a], [b]) => (a < b ? -1 : 1));
  return (preemptible ? 'p' : '') + (pairs.length > 0 || pools ? JSON.stringify([pairs, pools]) : '');
}

export function* compile(input: PlanInput): Steps<Puzzle> {
  const effort = new Effort();
  const buyables = buyablesOf(input.offerings);
  const isAnyStalled = buyables.some(({ offering }) => offering.stalled);
  const allowedByRule = new Map<string, Buyable[]>();
  const shapes = new Map<string, Shape>();
  const shapeOf: Shape[] = [];
  for (const [member, task] of input.tasks.entries()) {
    const { cpu, memory, disk, gpu, duration, running } = task;
    const rule = `${task.team ?? ''} ${ruleOf(task)}`;
    const weighed = task.id !== undefined || duration !== undefined;
    const key = task.gang ? `${member}` : `${cpu} ${memory} ${disk} ${gpu} ${duration} ${weighed} ${!running} ${rule}`;
    let shape = shapes.get(key);
    if (!shape) {
      const allowed =
        allowedByRule.get(rule) ?? buyables.filter(({ offering }) => !offering.closed && mayRunOn(task, offering));
      allowedByRule.set(rule, allowed);
      const size = copyOf(task);
      const usable = running ? [] : allowed.filter(({ offering }) => fits(size, offering.capacity));
      const [own] = preferred(isAnyStalled ? usable.filter(({ offering }) => !offering.stalled) : usable);
      const alone = (own ?? usable[0])?.cost ?? 0;
      shape = { cpu, memory, disk, gpu, index: shapes.size, sample: task, members: [], usable, alone, weighed };
      shapes.set(key, shape);
      effort.spend(3 * buyables.length);
    }
    shape.members.push(member);
    shapeOf.push(shape);
    effort.spend(50);
    if (effort.pauseDue()) yield;
  }
  return { ...input, shapes: [...shapes.values()], shapeOf, buyables, samples: samplesOf(input, buyables), effort };
}
