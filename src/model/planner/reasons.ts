import type { Packing } from './packing.js';
import { fits, hasLabels, inPools, type Kind, type Shape, suitsMarket, timesIn } from './problem.js';
import type { Choice, Resources, Share, Steps } from './types.js';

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

/** The caps that leave no room for so many more nodes of a kind. */
function capsAgainst(packing: Packing, kind: Kind, nodes: number): string[] {
  const paths: string[] = [];
  for (const { limit, amount } of kind.charges) {
    const path = packing.problem.limits[limit]?.path;
    if (path && packing.room(limit) < amount * nodes) paths.push(path);
  }
  return paths;
}

function whyTooLarge(shape: Shape, kinds: readonly Kind[]): string {
  for (const resource of RESOURCES) {
    const largest = kinds.reduce((a, b) => (b[resource] > a[resource] ? b : a));
    if (shape[resource] <= largest[resource]) continue;
    if (largest[resource] === 0) return `It needs ${amountOf(resource, shape)}, and no pool that it may use has any`;
    const most = `${amountOf(resource, largest)} (pool ${largest.offer.pool})`;
    return `It needs ${amountOf(resource, shape)}, and the most that a node offers it is ${most}`;
  }
  const lacking = RESOURCES.filter((resource) => kinds.some((kind) => kind[resource] < shape[resource]));
  return `No pool offers it ${sizeOf(shape, lacking)} on one node`;
}

function whyNoRoom(packing: Packing, shape: Shape, kinds: readonly Kind[]): string {
  const caps = new Set<string>();
  for (const kind of kinds) {
    if (caps.size > MOST_NAMED) break;
    const nodes = shape.gang ? Math.max(1, Math.ceil(shape.count / timesIn(shape, kind))) : 1;
    for (const path of capsAgainst(packing, kind, nodes)) caps.add(path);
  }
  const room = shape.gang ? `No pool has room for the whole gang of ${shape.count}` : 'No room for another node';
  return caps.size > 0 ? `${room}: limited by ${listed(caps)}` : `${room}: no pool that fits it can launch one`;
}

/** Narrows the offers down rule by rule, and names the rule that leaves none. */
export function whyUnplaced(packing: Packing, shape: Shape): string {
  const task = shape.sample;
  const { kinds } = packing.problem;
  const usable = kinds.filter((kind) => shape.allowed[kind.index] && fits(shape, kind));
  if (usable.length > 0) return whyNoRoom(packing, shape, usable);

  if (task.running) return 'It runs on a node that is not one of these';
  const visible = kinds.filter(({ offer }) => inPools(task, offer));
  if (visible.length === 0) return 'There is no pool that its source may use';
  const labelled = visible.filter(({ offer }) => hasLabels(task, offer));
  if (labelled.length === 0) {
    return `No pool has the labels ${listed(Object.entries(task.labels ?? {}).map((pair) => pair.join('=')))}`;
  }
  const open = labelled.filter(({ offer }) => !offer.closed);
  const fitting = labelled.filter((kind) => fits(shape, kind));
  if (open.length > 0 && fitting.length === 0) return whyTooLarge(shape, open);
  const obstacles = (fitting.length > 0 ? fitting : labelled).map(
    ({ offer }) => `${offer.pool} (${offer.closed ?? 'only its spot machines fit, and the task is not preemptible'})`,
  );
  return `No pool that matches it can be used: ${listed(obstacles)}`;
}

function whyPassedOver(packing: Packing, kind: Kind, shapes: readonly Shape[]): string {
  const { offer } = kind;
  if (offer.closed) return offer.closed;
  if (!shapes.some((shape) => shape.allowed[kind.index] && fits(shape, kind))) {
    packing.problem.effort.spent += 3 * shapes.length;
    const labelled = shapes.filter(({ sample }) => hasLabels(sample, offer));
    if (labelled.length === 0) return 'its labels match no task';
    const suited = labelled.filter(({ sample }) => suitsMarket(sample, offer));
    if (suited.length === 0) return 'spot serves only preemptible tasks';
    const lacking = RESOURCES.filter((resource) => suited.some((shape) => shape[resource] > kind[resource]));
    return `no task fits in its ${sizeOf(kind, lacking)}`;
  }
  const allWait = shapes.every((shape) => packing.left(shape) > 0 || !shape.allowed[kind.index] || !fits(shape, kind));
  if (offer.existing !== undefined) {
    if (packing.supply(kind) < 1) return 'its idle and pending nodes are taken by other tasks';
    return `its idle and pending nodes ${allWait ? 'have no room for a whole gang' : 'are not needed for these tasks'}`;
  }
  const caps = capsAgainst(packing, kind, 1);
  if (caps.length > 0) return `limited by ${listed(caps)}`;
  if (allWait) return 'it has no room for a whole gang';
  return (
    offer.stalled ?? (offer.price === undefined ? 'its price is unknown' : 'other nodes run these tasks for no more')
  );
}

function whyChosen(packing: Packing, kind: Kind, { tasks }: Share): string {
  const placed = counted(tasks, 'task');
  if (kind.offer.existing !== undefined) return `Already idle or pending, for ${placed}`;
  if (kind.offer.stalled) return `For ${placed} with nowhere else to go, but waiting: ${kind.offer.stalled}`;
  const caps = capsAgainst(packing, kind, 1);
  const why = kind.offer.price === undefined ? 'at an unknown price, as a last resort' : 'at the lowest cost found';
  return `New, for ${placed}, ${why}${caps.length > 0 ? `; more are limited by ${listed(caps)}` : ''}`;
}

/** A verdict on every offer that these shapes may use. */
export function* explain(packing: Packing, shapes: readonly Shape[], shares: readonly Share[]): Steps<Choice[]> {
  const { kinds, effort } = packing.problem;
  const chosen: Choice[] = [];
  const passedOver: Choice[] = [];
  for (const kind of kinds) {
    const { offer } = kind;
    const share = shares.find((candidate) => candidate.offer === offer);
    if (share) chosen.push({ offer, nodes: share.nodes, reason: whyChosen(packing, kind, share) });
    else if (shapes.some(({ sample }) => inPools(sample, offer))) {
      passedOver.push({ offer, nodes: 0, reason: `Passed over: ${whyPassedOver(packing, kind, shapes)}` });
    }
    effort.spent += shapes.length;
    if (effort.pauseDue()) yield;
  }
  return [...chosen, ...passedOver];
}
