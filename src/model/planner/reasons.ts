import { groupBy, sumOf } from '../lists.js';
import { type Bin, isEmpty, type Packing } from './packing.js';
import { type Buyable, hasLabels, isOpenTo, mayRunOn, type Shape, suitsMarket } from './puzzle.js';
import { fits, type Resources, timesIn } from './resources.js';
import type { Choice, PlanOffering, Steps, Supply, Unplaced } from './types.js';

const RESOURCES = ['gpu', 'cpu', 'memory', 'disk'] as const;
const MOST_NAMED = 3;

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

function amountOf(resource: keyof Resources, { [resource]: amount }: Resources): string {
  if (resource === 'cpu') return counted(amount / 1000, 'CPU');
  if (resource === 'gpu') return counted(amount, 'GPU');
  return `${amount > 0 && amount % 1024 === 0 ? `${amount / 1024}Gi` : `${amount}Mi`} of ${resource}`;
}

function sizeOf(size: Resources, resources: readonly (keyof Resources)[]): string {
  return resources.map((resource) => amountOf(resource, size)).join(' and ');
}

function listed(texts: Iterable<string>): string {
  const all = [...new Set(texts)];
  return all.slice(0, MOST_NAMED).join(', ') + (all.length > MOST_NAMED ? ' and others' : '');
}

/** The caps that leave no room for so many more nodes. */
function capsAgainst({ room }: Packing, { takes }: Buyable, nodes: number): string[] {
  return takes.flatMap(([path, amount]) => (amount > 0 && (room[path] ?? Infinity) < amount * nodes ? path : []));
}

function lacking(sizes: readonly Resources[], spaces: readonly Supply[]): (keyof Resources)[] {
  return RESOURCES.filter((resource) =>
    spaces.some(({ capacity }) => sizes.some((size) => size[resource] > capacity[resource])),
  );
}

function whyTooLarge(shape: Shape, offerings: readonly PlanOffering[]): string {
  for (const resource of RESOURCES) {
    const { capacity, pool } = offerings.reduce((a, b) => (b.capacity[resource] > a.capacity[resource] ? b : a));
    if (shape[resource] <= capacity[resource]) continue;
    const needs = `It needs ${amountOf(resource, shape)}`;
    if (capacity[resource] === 0) return `${needs}, and no pool that it may use has any`;
    return `${needs}, and the most that a node offers it is ${amountOf(resource, capacity)} (pool ${pool})`;
  }
  return `No pool offers it ${sizeOf(shape, lacking([shape], offerings))} on one node`;
}

function whyNoRoom(packing: Packing, shape: Shape): string {
  const { gang, count } = shape.sample;
  const caps = new Set<string>();
  for (const buyable of shape.usable) {
    if (caps.size > MOST_NAMED) break;
    const nodes = gang ? Math.max(1, Math.ceil(count / timesIn(shape, buyable.offering.capacity))) : 1;
    for (const path of capsAgainst(packing, buyable, nodes)) caps.add(path);
  }
  const room = gang ? `No pool has room for the whole gang of ${count}` : 'No room for another node';
  return caps.size > 0 ? `${room}: limited by ${listed(caps)}` : `${room}: no pool that fits it can launch one`;
}

/** Narrows the offerings down rule by rule, and names the rule that leaves none. */
function whyUnplaced(packing: Packing, shape: Shape): string {
  const task = shape.sample;
  if (shape.usable.length > 0) return whyNoRoom(packing, shape);
  if (task.running) return 'It runs on a node that is not one of these';
  const visible = packing.puzzle.buyables.map(({ offering }) => offering).filter((each) => isOpenTo(task, each));
  if (visible.length === 0) return 'There is no pool that its source may use';
  const labelled = visible.filter((offering) => hasLabels(task, offering));
  if (labelled.length === 0) {
    return `No pool has the labels ${listed(Object.entries(task.labels ?? {}).map((pair) => pair.join('=')))}`;
  }
  const open = labelled.filter(({ closed }) => !closed);
  const fitting = labelled.filter(({ capacity }) => fits(shape, capacity));
  if (open.length > 0 && fitting.length === 0) return whyTooLarge(shape, open);
  const obstacles = (fitting.length > 0 ? fitting : labelled).map(
    ({ pool, closed }) => `${pool} (${closed ?? 'only its spot machines fit, and the task is not preemptible'})`,
  );
  return `No pool that matches it can be used: ${listed(obstacles)}`;
}

export function* unplacedOf(packing: Packing): Steps<Unplaced[]> {
  const { shapes, buyables, effort } = packing.puzzle;
  const unplaced: Unplaced[] = [];
  for (const shape of shapes.filter((each) => packing.left(each) > 0)) {
    const reason = whyUnplaced(packing, shape);
    for (const task of shape.members) {
      const count = packing.tasksLeft[task];
      if (count) unplaced.push({ task, count, reason });
    }
    effort.spend(10 * buyables.length);
    if (effort.pauseDue()) yield;
  }
  return unplaced.sort((a, b) => a.task - b.task);
}

/** Why none of these tasks can run on a node or an offering, unless some can. */
function whyUnfit(supply: Supply, shapes: readonly Shape[]): string | undefined {
  const labelled = shapes.filter(({ sample }) => hasLabels(sample, supply));
  if (labelled.length === 0) return 'its labels match no task';
  const suited = labelled.filter(({ sample }) => suitsMarket(sample, supply));
  if (suited.length === 0) return 'spot serves only preemptible tasks';
  if (suited.some((shape) => fits(shape, supply.capacity))) return undefined;
  return `no task fits in its ${sizeOf(supply.capacity, lacking(suited, [supply]))}`;
}

const suits = (supply: Supply) => (shape: Shape) => fits(shape, supply.capacity) && mayRunOn(shape.sample, supply);

function allWait(packing: Packing, supply: Supply, shapes: readonly Shape[]): boolean {
  return shapes.filter(suits(supply)).every((shape) => packing.left(shape) > 0);
}

function whyNotUsed(packing: Packing, bins: readonly Bin[], shapes: readonly Shape[]): string {
  const { supply } = bins.reduce((a, b) => (b.supply.capacity.cpu > a.supply.capacity.cpu ? b : a));
  const why = !bins.some(isEmpty)
    ? 'are taken by other tasks'
    : allWait(packing, supply, shapes)
      ? 'have no room for a whole gang'
      : 'are not needed for these tasks';
  return whyUnfit(supply, shapes) ?? `its idle and pending nodes ${why}`;
}

function whyNotBought(packing: Packing, buyable: Buyable, shapes: readonly Shape[]): string {
  const { offering } = buyable;
  const unfit = offering.closed ?? whyUnfit(offering, shapes);
  if (unfit) return unfit;
  const caps = capsAgainst(packing, buyable, 1);
  if (caps.length > 0) return `limited by ${listed(caps)}`;
  if (allWait(packing, offering, shapes)) return 'it has no room for a whole gang';
  if (offering.stalled || offering.price === undefined) return offering.stalled ?? 'its price is unknown';
  const isOutranked = ({ buyable: chosen }: Bin): boolean =>
    chosen?.offering.pool === offering.pool && chosen.offering.rank < offering.rank;
  return packing.bought.some(isOutranked)
    ? 'the pool prefers another machine'
    : 'other nodes run these tasks for no more';
}

function whyChosen(packing: Packing, bins: readonly Bin[], tasks: number): string {
  const placed = counted(tasks, 'task');
  const buyable = bins[0]?.buyable;
  const stalled = buyable?.offering.stalled ?? bins.find(({ node }) => node?.stalled)?.node?.stalled;
  if (stalled) return `For ${placed} with nowhere else to go, but waiting: ${stalled}`;
  if (!buyable)
    return `Already ${bins.some(({ node }) => node?.work.length) ? 'there with room' : 'idle or pending'}, for ${placed}`;
  const { price } = buyable.offering;
  const caps = capsAgainst(packing, buyable, 1);
  const why = price === undefined ? 'at an unknown price, as a last resort' : 'at the lowest cost found';
  return `New, for ${placed}, ${why}${caps.length > 0 ? `; more are limited by ${listed(caps)}` : ''}`;
}

/** What a source's tasks got, and a verdict on each pool and market where they got no node, or no new one. */
export function* explain(packing: Packing, source: string): Steps<Choice[]> {
  const { tasks, buyables, effort } = packing.puzzle;
  const shapes = packing.puzzle.shapes.filter(({ members }) => members.some((at) => tasks[at]?.source === source));
  const ownTasks = ({ load, nodes }: Bin): number =>
    nodes * sumOf([...load], ([task, count]) => (tasks[task]?.source === source ? count : 0));
  const placeOf = ({ pool, market }: Supply): string => `${pool} ${market}`;
  const isVisible = (supply: Supply): boolean => shapes.some(({ sample }) => isOpenTo(sample, supply));

  const used = [...packing.existing, ...packing.bought].filter((bin) => ownTasks(bin) > 0);
  const choices = [...groupBy(used, ({ buyable, supply }) => buyable ?? placeOf(supply)).values()].map(
    (bins): Choice => {
      const [{ supply, buyable }] = bins as [Bin];
      const isPriced = bins.every((bin) => bin.supply.price !== undefined);
      return {
        pool: supply.pool,
        market: supply.market,
        offering: buyable?.offering,
        nodes: sumOf(bins, ({ nodes }) => nodes),
        price: isPriced ? sumOf(bins, (bin) => (bin.supply.price ?? 0) * bin.nodes) : undefined,
        reason: whyChosen(packing, bins, sumOf(bins, ownTasks)),
      };
    },
  );
  const decided = new Set(used.map(({ supply, buyable }) => `${placeOf(supply)} ${!buyable}`));
  const passOver = ({ pool, market }: Supply, reason: string, offering?: PlanOffering): void => {
    choices.push({ pool, market, offering, nodes: 0, reason: `Passed over: ${reason}` });
    effort.spend(10 * shapes.length);
  };

  const idle = packing.existing.filter(({ node, supply }) => !node?.full && !node?.work.length && isVisible(supply));
  for (const [place, bins] of groupBy(idle, ({ supply }) => placeOf(supply))) {
    const [{ supply }] = bins as [Bin];
    if (!decided.has(`${place} true`)) passOver(supply, whyNotUsed(packing, bins, shapes));
    if (effort.pauseDue()) yield;
  }
  const visible = buyables.filter(({ offering }) => isVisible(offering));
  for (const [place, own] of groupBy(visible, ({ offering }) => placeOf(offering))) {
    if (decided.has(`${place} false`)) continue;
    const best =
      own.find(({ offering }) => !offering.closed && shapes.some(suits(offering))) ?? (own.at(-1) as Buyable);
    passOver(best.offering, whyNotBought(packing, best, shapes), best.offering);
    if (effort.pauseDue()) yield;
  }
  return choices;
}
