import { Effort } from './effort.js';
import type { Offer, PlanInput, Resources, Steps, Task } from './types.js';

/** Tasks that are interchangeable, from any source; or one gang. Its CPUs, like a kind's, are in thousandths. */
export interface Shape extends Resources {
  index: number;
  key: string;
  count: number;
  gang: boolean;
  sample: Task;
  /** Indexes of the input's tasks. */
  members: number[];
  /** By kind: 1 where its labels, market and pools allow it. */
  allowed: Uint8Array;
  /** The least that one task's share of a node costs. It is 0 if no node can take it. */
  value: number;
}

/** They spare the hottest loops their divisions. */
export type Reciprocals = Record<`per${Capitalize<keyof Resources>}`, number>;

/** An offer as a kind of bin. */
export interface Kind extends Resources {
  index: number;
  offer: Offer;
  /** What the search minimises: the price, on a scale that also ranks existing, free and unpriced nodes. */
  cost: number;
  charges: { limit: number; amount: number }[];
  unit: Reciprocals;
  /** Kinds of one club are allowed to the same shapes. */
  club: number;
}

export interface Problem {
  shapes: Shape[];
  /** Cheapest first. */
  kinds: Kind[];
  /** The caps, and the supply of each offer of existing nodes, which has no path. */
  limits: { path?: string; room: number }[];
  effort: Effort;
}

const UNKNOWN_DISK = 2 ** 30 - 1;

export function fits(size: Resources, space: Resources): boolean {
  return size.cpu <= space.cpu && size.memory <= space.memory && size.gpu <= space.gpu && size.disk <= space.disk;
}

/** How many times `size` goes into `space`. */
export function timesIn(size: Resources, space: Resources): number {
  let times = Number.POSITIVE_INFINITY;
  if (size.cpu > 0) times = space.cpu / size.cpu;
  if (size.memory > 0) times = Math.min(times, space.memory / size.memory);
  if (size.gpu > 0) times = Math.min(times, space.gpu / size.gpu);
  if (size.disk > 0) times = Math.min(times, space.disk / size.disk);
  return Math.floor(times);
}

export function reciprocalsOf({ cpu, memory, disk, gpu }: Resources): Reciprocals {
  return { perCpu: 1 / (cpu || 1), perMemory: 1 / (memory || 1), perDisk: 1 / (disk || 1), perGpu: 1 / (gpu || 1) };
}

/** The largest fraction of any resource that `size` takes. It is never quite 0. */
export function shareOf(size: Resources, space: Reciprocals): number {
  let share = size.cpu * space.perCpu + 1e-9;
  if (size.memory * space.perMemory > share) share = size.memory * space.perMemory;
  if (size.gpu * space.perGpu > share) share = size.gpu * space.perGpu;
  return Math.max(share, size.disk * space.perDisk);
}

export function copyOf({ cpu, memory, disk, gpu }: Resources): Resources {
  return { cpu, memory, disk, gpu };
}

export function take(space: Resources, size: Resources, times: number): void {
  space.cpu -= size.cpu * times;
  space.memory -= size.memory * times;
  space.disk -= size.disk * times;
  space.gpu -= size.gpu * times;
}

export function inPools(task: Task, offer: Offer): boolean {
  return task.pools?.includes(offer.pool) ?? true;
}

export function hasLabels(task: Task, offer: Offer): boolean {
  for (const name in task.labels) if (offer.labels[name] !== task.labels[name]) return false;
  return true;
}

export function suitsMarket(task: Task, offer: Offer): boolean {
  return offer.market !== 'spot' || task.preemptible === true;
}

/** Ranks existing nodes first; then new ones that are free, priced (by price), unpriced (by size) and stalled. */
function costScale(offers: readonly Offer[]): (offer: Offer) => number {
  const prices = offers.flatMap(({ price }) => (price ? [price] : []));
  const lowest = prices.length > 0 ? Math.min(...prices) : 1;
  const highest = Math.max(lowest, ...prices);
  const mostCpu = Math.max(1, ...offers.map(({ capacity }) => capacity.cpu));
  return ({ price, existing, capacity, stalled }) => {
    const size = 0.1 + Math.max(0, capacity.cpu) / mostCpu;
    if (existing !== undefined) return 1e-4 * (0.01 + (price ? price / highest : size));
    const cost = price === undefined ? size : price === 0 ? 0.05 * size : price / lowest;
    if (stalled) return 2000 * (highest / lowest) * (1 + cost / (highest / lowest));
    return price === undefined ? 1000 * (highest / lowest) * cost : cost;
  };
}

function kindsOf({ offers, room }: PlanInput): Pick<Problem, 'kinds' | 'limits'> {
  const costOf = costScale(offers);
  const limits: Problem['limits'] = Object.entries(room).map(([path, left]) => ({ path, room: Math.max(0, left) }));
  const limitAt = new Map(limits.map(({ path }, index) => [path, index]));
  const chargesOf = ({ existing, most, charges = {} }: Offer): Kind['charges'] => {
    if (existing !== undefined) return [{ limit: limits.push({ room: existing }) - 1, amount: 1 }];
    const shared = Object.entries(charges).flatMap(([path, amount]) => {
      const limit = limitAt.get(path);
      return limit === undefined || amount <= 0 ? [] : [{ limit, amount }];
    });
    return most ? [...shared, { limit: limits.push({ path: most.path, room: most.nodes }) - 1, amount: 1 }] : shared;
  };
  const kinds = offers
    .toSorted((a, b) => costOf(a) - costOf(b))
    .map((offer, index) => {
      const cpu = Math.max(0, Math.floor(offer.capacity.cpu * 1000 + 1e-6));
      const memory = Math.max(0, offer.capacity.memory);
      const disk = Math.max(0, offer.capacity.disk ?? UNKNOWN_DISK);
      const { gpu } = offer.capacity;
      const unit = reciprocalsOf({ cpu, memory, disk, gpu });
      return { cpu, memory, disk, gpu, index, offer, cost: costOf(offer), charges: chargesOf(offer), unit, club: 0 };
    });
  return { kinds, limits };
}

function ruleOf({ labels, preemptible, running, pools }: Task): string {
  const market = (preemptible ? 'p' : '') + (running ? 'r' : '');
  if (!labels && !pools) return market;
  const pairs = Object.entries(labels ?? {}).sort(([a], [b]) => (a < b ? -1 : 1));
  return pairs.length > 0 || pools ? market + JSON.stringify([pairs, pools?.toSorted()]) : market;
}

/** Which kinds a task may use. It also splits each club whose kinds it tells apart. */
function allowedFor(task: Task, kinds: readonly Kind[]): Uint8Array {
  const allowed = new Uint8Array(kinds.length);
  const clubs: number[] = [];
  for (const kind of kinds) {
    const { offer } = kind;
    const open = !offer.closed && !(task.running && offer.existing === undefined);
    const allows = Number(open && inPools(task, offer) && suitsMarket(task, offer) && hasLabels(task, offer));
    allowed[kind.index] = allows;
    kind.club = clubs[2 * kind.club + allows] ??= kind.index;
  }
  return allowed;
}

function fairCost(shape: Shape, kinds: readonly Kind[]): number {
  let bought = Number.POSITIVE_INFINITY;
  let existing = 0;
  for (const kind of kinds) {
    if (kind.cost * kind.unit.perCpu * shape.cpu >= bought) continue;
    if (!shape.allowed[kind.index] || !fits(shape, kind)) continue;
    if (kind.offer.existing === undefined) bought = Math.min(bought, kind.cost * shareOf(shape, kind.unit));
    else existing ||= shareOf(shape, kind.unit);
  }
  return Number.isFinite(bought) ? bought : existing;
}

export function* compile(input: PlanInput): Steps<Problem> {
  const effort = new Effort();
  const { kinds, limits } = kindsOf(input);
  const allowedByRule = new Map<string, Uint8Array>();
  const shapes = new Map<string, Shape>();
  const equalGangs = new Map<string, number>();
  for (const [member, task] of input.tasks.entries()) {
    const rule = ruleOf(task);
    const cpu = Math.max(0, Math.ceil(task.cpu * 1000 - 1e-6));
    let key = `${cpu}/${task.memory}/${task.disk}/${task.gpu}/${rule}`;
    if (task.gang) {
      const gang = `${task.count}x${key}`;
      equalGangs.set(gang, (equalGangs.get(gang) ?? 0) + 1);
      key = `${equalGangs.get(gang)}:${gang}`;
    }
    let shape = shapes.get(key);
    if (!shape) {
      const allowed = allowedByRule.get(rule) ?? allowedFor(task, kinds);
      allowedByRule.set(rule, allowed);
      const { memory, disk, gpu, gang = false } = task;
      const index = shapes.size;
      shape = { cpu, memory, disk, gpu, index, key, count: 0, gang, sample: task, members: [], allowed, value: 0 };
      shape.value = fairCost(shape, kinds);
      shapes.set(key, shape);
      effort.spent += kinds.length;
    }
    shape.count += task.count;
    shape.members.push(member);
    effort.spent += 100;
    if (effort.pauseDue()) yield;
  }
  return { shapes: [...shapes.values()], kinds, limits, effort };
}
