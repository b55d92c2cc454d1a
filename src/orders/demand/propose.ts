// Makes a plan, and works out what it changes in each pool. It reads and writes nothing.

import { productOf } from '../../fleet/offerings.js';
import type { Option } from '../../fleet/pool-state.js';
import { spread } from '../../fleet/spread.js';
import type { Move } from '../../ledger/moves.js';
import { addUsage, roomFor, type Usage } from '../../model/caps.js';
import { groupBy, sumOf } from '../../model/lists.js';
import { hasWork, isServing, isSpare, isUnique, type Node } from '../../model/node.js';
import { isAtLeast } from '../../model/offering.js';
import { plan } from '../../model/planner/plan.js';
import { MANY, mayRunOn } from '../../model/planner/puzzle.js';
import { fits } from '../../model/planner/resources.js';
import type { Load, Plan, Purchase, Steps } from '../../model/planner/types.js';
import { type Clock, sleep } from '../../runtime/clock.js';
import { carryOn } from './carried.js';
import { isTeamCap, offerFloor } from './floor.js';
import { advanceMoves, makeWayFor, type NewMove, nextMove } from './moves.js';
import type { Snapshot } from './snapshot.js';
import { consolidationOf, type PlanInForce, teamOfSource } from './store.js';
import { type PoolNode, type PoolOffering, type PoolSupply, roomOf, suppliesOf } from './supply.js';
import { type ListedTask, listsOf, textOf } from './tasks.js';

const MOST_WAITING_ASKED = 100;

/** What a node is for. */
export interface Purpose {
  tasks: string | null;
  onDemandOnly: boolean;
}

export interface NodeUpdate extends Purpose {
  id: string;
  /** The source whose order it passes to. */
  passTo?: string;
}

export interface NewNodes extends Purpose {
  option: Option;
  nodes: number;
  source: string;
  load: Load;
}

export interface PoolChanges {
  supply: PoolSupply;
  updates: NodeUpdate[];
  /** By source: the places of its order, before anything is bought. */
  places: Map<string, number>;
  /** The nodes that carry tasks or have work, before anything is bought. */
  needed: number;
  /** The teams whose idle nodes take up room that tasks wait for, and so should not wait for `idleTimeout`. */
  crowding: string[];
  purchases: NewNodes[];
  moves: Move[];
  newMove?: NewMove;
  /** The places of the order that `carried.ts` keeps, if they change. */
  carried?: number;
}

export interface Proposal {
  snapshot: Snapshot;
  /** Those of all sources, as the plan numbers them. */
  tasks: ListedTask[];
  plan: Plan<PoolOffering>;
  /** By the id of a node. The new ones are added as they are bought. */
  loads: Map<string, Load>;
  pools: PoolChanges[];
  next: PlanInForce;
}

/** Lets waiting requests be served between the slices of a computation. */
export async function runInSlices<Result>(clock: Clock, steps: Steps<Result>): Promise<Result> {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    await sleep(clock, 0);
  }
}

function sourcesOf(load: Load | undefined, tasks: readonly ListedTask[]): string[] {
  return [...(load?.keys() ?? [])].map((at) => (tasks[at] as ListedTask).source);
}

function purposeOf(load: Load, tasks: readonly ListedTask[]): Purpose {
  return { tasks: textOf(load, tasks), onDemandOnly: [...load.keys()].some((at) => !tasks[at]?.preemptible) };
}

/**
 * The nodes to buy. If an offering can't launch now and nodes already wait for it, the plan keeps those rather than
 * buying more.
 */
function purchasesOf(
  { usable }: PoolSupply,
  purchases: readonly Purchase<PoolOffering>[],
  { tasks, loads }: Proposal,
): NewNodes[] {
  const waiting = new Set(
    usable.flatMap(({ node, isStuck }) => (isStuck && !node.replacement && !loads.has(node.id) ? node : [])),
  );
  return purchases.flatMap(({ offering: { option, stalled: isStalled }, nodes, load }) => {
    let lacking = nodes;
    for (const node of isStalled ? waiting : []) {
      if (lacking === 0) break;
      if (node.team !== (option.team ?? '') || node.market !== option.market || !isAtLeast(node, option)) continue;
      waiting.delete(node);
      loads.set(node.id, load);
      lacking--;
    }
    const [source = ''] = sourcesOf(load, tasks);
    return lacking > 0 ? { ...purposeOf(load, tasks), option, nodes: lacking, source, load } : [];
  });
}

/** Shares new spot nodes out among types that are as large and nearly as cheap, as far as the caps leave room. */
function spreadOverSpot({ teams }: PoolSupply, purchases: readonly NewNodes[], planned: Usage[]): NewNodes[] {
  return purchases.flatMap((purchase, turn) => {
    const { option, nodes } = purchase;
    const state = teams.get(option.team ?? '');
    if (!state || option.market !== 'spot' || !option.machine.require || option.obstacle) return purchase;
    const large = state.options.filter(
      (each) => isAtLeast(each, option) && (each.spec.disk ?? 0) >= (option.spec.disk ?? 0),
    );
    addUsage(planned, option, -nodes);
    const alone = { granted: nodes, picks: [{ candidate: option, nodes, room: { nodes } }] };
    const { picks } = spread({ ...state, usage: [...state.usage, ...planned] }, large, alone, turn);
    for (const pick of picks) addUsage(planned, pick.candidate, pick.nodes);
    return picks.map((pick) => ({ ...purchase, option: pick.candidate, nodes: pick.nodes }));
  });
}

/**
 * Any node satisfies a floor. So if a floor's node is unused while a demand's is busy, or is of a type that the tasks
 * don't need, the demand's node takes its place in the floor, and the unused one goes.
 */
function lendToFloor(places: Map<string, number>, own: readonly Node[], unused: readonly Node[]): void {
  const floor = unused.filter((node) => node.orderKind === 'floor' && !isUnique(node));
  const wanted = new Set(own.flatMap((node) => (hasWork(node) ? [] : productOf(node))));
  const unlike = floor.filter((node) => !wanted.has(productOf(node)));
  let lent = Math.min(floor.length, unlike.length + own.filter(hasWork).length);
  for (const [source, count] of places) {
    const less = source === consolidationOf('') || teamOfSource(source) ? 0 : Math.min(count, lent);
    places.set(source, count - less);
    lent -= less;
  }
}

/** Gives each node its tasks, and each demand the places for those of its nodes that are in use. */
function shareOut(
  { state, nodes, orders }: PoolSupply,
  held: ReadonlySet<string>,
  moves: readonly Move[],
  { snapshot: { demands }, tasks, loads }: Proposal,
): Pick<PoolChanges, 'updates' | 'places' | 'needed'> {
  const standing = new Set(demands.map(({ source }) => source));
  const sourceOfOrder = new Map(orders.map(({ id, source }) => [id, source ?? '']));
  // A demand may end while its nodes are still busy. For each team, this is the demand that inherits them.
  const heirs = new Map(
    [...groupBy(demands, ({ source }) => teamOfSource(source))].map(([team, own]) => [
      team,
      own.find(({ pools }) => pools?.includes(state.pool.name) ?? true) ?? own[0],
    ]),
  );
  const replacements = new Set(moves.flatMap(({ from, replacement }) => (from.length > 0 && replacement) || []));
  const updates: NodeUpdate[] = [];
  const places = new Map<string, number>();
  const kept: Node[] = [];
  const unused: Node[] = [];
  let needed = 0;

  for (const node of nodes.filter((each) => isServing(each) || loads.has(each.id))) {
    const load = loads.get(node.id);
    const sources = sourcesOf(load, tasks);
    for (const source of sources) places.set(source, places.get(source) ?? 0);
    const purpose = load ? purposeOf(load, tasks) : { tasks: held.has(node.id) ? '[]' : null, onDemandOnly: false };
    const isNeeded = purpose.tasks !== null || hasWork(node) || node.phase === 'cordoned';
    if (isNeeded) needed++;
    else unused.push(node);

    let passTo: string | undefined;
    const changesTeam = sources.some((source) => teamOfSource(source) !== node.team);
    if (isNeeded && (node.orderKind === 'demand' || node.phase === 'leaving' || isSpare(node) || changesTeam)) {
      const own = sourceOfOrder.get(node.orderId) ?? '';
      const stays = replacements.has(node.id) || (standing.has(own) && node.phase !== 'leaving');
      const source = stays ? own : (sources[0] ?? heirs.get(node.team)?.source);
      if (source !== undefined) places.set(source, (places.get(source) ?? 0) + 1);
      if (!stays) passTo = source;
      if (!node.team && !changesTeam) kept.push(node);
    }
    const onDemandOnly = purpose.onDemandOnly || (node.onDemandOnly && isNeeded);
    if (passTo !== undefined || purpose.tasks !== node.tasks || onDemandOnly !== node.onDemandOnly)
      updates.push({ id: node.id, tasks: purpose.tasks, onDemandOnly, passTo });
  }
  lendToFloor(places, kept, unused);
  return { updates, places, needed: places.size + held.size > 0 ? needed : 0 };
}

/** A task that waits for room under its team's own caps is no reason for another team's nodes to go. */
function crowdingOf(
  { offerings, teams }: PoolSupply,
  { plan: { unplaced }, tasks }: Proposal,
  bought: Usage[],
): string[] {
  const waiting = unplaced
    .map(({ task }) => tasks[task] as ListedTask)
    .filter(({ gang, running }) => !gang && !running);
  const crowding = new Set<string>();
  for (const task of waiting.slice(0, MOST_WAITING_ASKED)) {
    const suitable = offerings(task.team).filter(
      (each) => !each.closed && !each.stalled && fits(task, each.capacity) && mayRunOn(task, each),
    );
    const { caps = [], usage = [] } = teams.get(task.team) ?? {};
    const [own, all] = [caps.filter(isTeamCap), [...usage, ...bought]];
    if (suitable.some(({ option }) => roomFor(own, all, option).nodes > 0)) return [...teams.keys()];
    if (suitable.length > 0) crowding.add(task.team);
  }
  return [...crowding];
}

/** Nodes that can't launch keep their tasks, unless a plan without those nodes gets more tasks a node that can. */
function* planAround(
  supplies: readonly PoolSupply[],
  tasks: readonly ListedTask[],
  offers: ReadonlyMap<string, PoolNode> = new Map(),
  taken: readonly Usage[] = [],
): Steps<Plan<PoolOffering>> {
  const nodes = supplies
    .flatMap(({ usable }) => usable.map((each) => offers.get(each.id) ?? each))
    .filter(({ node, isStuck }) => !(isStuck && node.replacement));
  const teams = [...new Set(tasks.map(({ team }) => team))];
  const offerings = supplies.flatMap((supply) => teams.flatMap(supply.offerings));
  const kept = yield* plan({ tasks, nodes, offerings, room: roomOf(supplies, taken) });
  if (!nodes.some(({ isStuck }) => isStuck)) return kept;

  const freed: Usage[] = [];
  for (const { usable, state } of supplies)
    for (const { node, isStuck } of usable)
      if (isStuck && node.orderKind === 'demand' && !state.pauses.covers(node)) addUsage(freed, node, -1);
  const others = nodes.filter(({ isStuck }) => !isStuck);
  const without = yield* plan({ tasks, nodes: others, offerings, room: roomOf(supplies, [...taken, ...freed]) });
  const countOf = (load?: Load): number => sumOf([...(load?.values() ?? [])], Number);
  const served = ({ loads, purchases }: Plan): number =>
    sumOf(nodes, ({ id, stalled }) => (stalled ? 0 : countOf(loads.get(id)))) +
    sumOf(purchases, ({ offering, nodes: count, load }) => (offering.stalled ? 0 : count * countOf(load)));
  return served(without) > served(kept) ? without : kept;
}

/** Plans all demands together, and then what to consolidate. */
export async function propose(clock: Clock, snapshot: Snapshot): Promise<Proposal> {
  const { inForce, changes, demands } = snapshot;
  const lists = listsOf(snapshot);
  const { tasks, seen } = lists;
  const callers = new Map(demands.map(({ source, actor }) => [source, actor]));
  const isLarge =
    Math.max(
      tasks.length,
      sumOf(snapshot.pools, ({ nodes }) => nodes.length),
    ) > MANY;
  if (isLarge) await sleep(clock, 0);
  const parts = suppliesOf(snapshot, lists).map((supply) => {
    const moves = advanceMoves(supply, lists, callers);
    return { supply, moves, held: makeWayFor(supply, moves) };
  });
  const supplies = parts.map(({ supply }) => supply);
  if (isLarge) await sleep(clock, 0);
  let result = await runInSlices(clock, planAround(supplies, tasks));
  const unplacedBy = (each: Plan): number =>
    sumOf(each.unplaced, ({ task, count }) => (tasks[task]?.running ? 0 : count));
  let bought: Usage[] = [];
  const offers = offerFloor(supplies, tasks, result, bought);
  const withFloor = offers.size > 0 && (await runInSlices(clock, planAround(supplies, tasks, offers, bought)));
  // A floor's node that is offered to a team counts under its caps even if no task gets it, so this plan may place
  // fewer tasks.
  if (withFloor && unplacedBy(withFloor) <= unplacedBy(result)) result = withFloor;
  else bought = [];
  const changesHands = [...offers.keys()].some((id) => result.loads.has(id));
  for (const { offering, nodes: count } of result.purchases) addUsage(bought, offering.option, count);

  const next: PlanInForce = { serial: inForce.serial, changes, pools: [], unplaced: unplacedBy(result), seen };
  const proposal: Proposal = { snapshot, tasks, plan: result, loads: new Map(result.loads), pools: [], next };
  for (const { supply, moves, held } of parts) {
    if (isLarge) await sleep(clock, 0);
    const { name: pool } = supply.state.pool;
    const own = result.purchases.filter(({ offering }) => offering.pool === pool);
    const purchases = spreadOverSpot(supply, purchasesOf(supply, own, proposal), bought);
    const shares = shareOut(supply, held, moves, proposal);
    for (const source of purchases.flatMap(({ load }) => sourcesOf(load, tasks)))
      shares.places.set(source, shares.places.get(source) ?? 0);
    const room = roomOf(supplies, bought);
    const newMove = changesHands ? undefined : nextMove(supply, { held, loads: result.loads, tasks, room });
    const crowding = crowdingOf(supply, proposal, bought);
    const change: PoolChanges = { supply, ...shares, crowding, purchases, moves, newMove };
    proposal.pools.push(change);
    const hold = inForce.carried?.find((each) => each.pool === pool);
    const rest = hold && carryOn(hold, change, proposal);
    if (rest) next.carried = [...(next.carried ?? []), rest];
    if (rest?.extra !== hold?.extra) change.carried = rest?.extra ?? 0;
    const planned = sumOf(own, (each) => each.nodes) + supply.usable.filter(({ id }) => result.loads.has(id)).length;
    if (planned > 0) next.pools.push({ pool, planned });
  }
  return proposal;
}
