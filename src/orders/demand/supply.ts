import { optionsFor } from '../../fleet/gate.js';
import { poolObstacle } from '../../fleet/obstacles.js';
import type { Option, PoolState } from '../../fleet/pool-state.js';
import type { NodeGroup } from '../../ledger/nodes.js';
import { allocate, covers, type Usage, usageOf, used } from '../../model/caps.js';
import { sumOf } from '../../model/lists.js';
import { STATE_OF } from '../../model/node.js';
import { isSameProduct } from '../../model/offering.js';
import type { Offer } from '../../model/planner/types.js';
import { MARKETS, type Market } from '../../model/states.js';
import { busyNodes, placeOf, type Snapshot } from './snapshot.js';
import type { NodeCounts } from './store.js';

export interface PoolOffer extends Offer {
  /** The machine that the gate would book. Existing nodes may be of several. */
  option?: Option;
  /** What one node costs for an hour, in millionths. `price` also carries the order of the pool's machines. */
  cost?: number;
  /** These existing nodes are of a machine that has left the pool, and can't stand in for those that it buys now. */
  former?: NodeGroup;
}

export interface Supply {
  offers: PoolOffer[];
  room: Record<string, number>;
  /** The busy nodes that are offered, since the demands' own tasks are taken to be their work. */
  started: NodeCounts;
}

/**
 * A task stays in its source's list until the next call, though it may have started. So a planned node that has become
 * busy since that call still counts for the list; otherwise each start would buy another node.
 */
function startedNodes({ demands, inForce, groups }: Snapshot): NodeCounts {
  const shares = new Map(inForce.shares);
  const started: NodeCounts = {};
  for (const [place, busy] of Object.entries(busyNodes(groups))) {
    let planned = 0;
    let most = 0;
    for (const demand of demands) {
      const share = shares.get(demand.source)?.[place] ?? 0;
      if (share === 0) continue;
      const since = demand.tasks.some((task) => task.running) ? busy : Math.max(0, busy - (demand.busy[place] ?? 0));
      planned += Math.min(share, since);
      most = Math.max(most, since);
    }
    started[place] = Math.min(planned, most);
  }
  return started;
}

function whyStalled(state: PoolState, onDemandOnly: boolean): string | undefined {
  const { code } = poolObstacle(state) ?? {};
  if (code) return code === 'paused' ? 'it is paused' : 'its nodes keep failing to boot';
  return optionsFor(state, onDemandOnly)[0]?.obstacle?.message;
}

/** What tasks can count on, whichever of the machines a node turns out to be. */
function smallestOf({ pool }: PoolState, options: readonly Option[]): Pick<Offer, 'capacity' | 'closed'> {
  const least = (resource: 'cpu' | 'memory' | 'gpu'): number =>
    Math.min(...options.map(({ spec }) => spec[resource] ?? 0));
  const disks = options.flatMap(({ spec }) => spec.disk ?? []);
  const capacity = {
    cpu: least('cpu') - pool.reserved.cpu,
    memory: least('memory') - pool.reserved.memory,
    gpu: least('gpu'),
    disk: disks.length > 0 ? Math.min(...disks) - pool.reserved.disk : undefined,
  };
  if (pool.owner) return { capacity, closed: `${pool.owner} sizes it` };
  const unsized = options.find(({ spec }) => spec.cpu === undefined || spec.memory === undefined);
  return { capacity, closed: unsized && `the size of ${unsized.machine.key} is not known: set its cpu and memory` };
}

/** The machines that the gate would book, in its order: a later one only gets what a cap denies the earlier. */
function forSale(state: PoolState, options: readonly Option[], usage: Usage[], base: Offer): PoolOffer[] {
  const { picks } = allocate(state.caps, usage, options, Number.MAX_SAFE_INTEGER);
  const granted = picks.filter(({ nodes }) => nodes > 0);
  let floor = 0;
  return (granted.length > 0 ? granted : picks.slice(0, 1)).map(({ candidate: option, nodes, room }, at) => {
    const each = usageOf(option, 1);
    const caps = state.caps.filter((cap) => covers(cap.scope, option));
    const price = option.cost === null ? undefined : Math.max(option.cost, floor);
    floor = price ? price + 1 : floor;
    const subject = room.unknown === 'machine' ? option.machine.key : 'running nodes';
    const unknown = room.unknown && `${room.cap?.path} counts something that is not known of ${subject}`;
    // A dearer machine before it spends their common cap first, and this one gets only the change.
    const { cap } = room;
    const getsChange =
      cap &&
      granted
        .slice(0, at)
        .some(({ candidate }) => covers(cap.scope, candidate) && usageOf(candidate, 1)[cap.unit] > each[cap.unit]);
    return {
      ...base,
      option,
      price,
      cost: option.cost ?? undefined,
      charges: Object.fromEntries(caps.map((cap) => [cap.path, each[cap.unit]])),
      most: getsChange ? { nodes, path: cap.path } : undefined,
      closed: base.closed ?? unknown,
      stalled: base.stalled ?? option.obstacle?.message,
    };
  });
}

function isFree({ phase, reclaimable }: NodeGroup): boolean {
  return reclaimable === 1 || phase === 'idle' || STATE_OF[phase] === 'pending';
}

/** What tasks can count on, if these nodes are smaller than the pool's machines of today, or of another market. */
function formerCapacity(
  { pool, options }: PoolState,
  group: NodeGroup,
  usual: Offer['capacity'],
): Offer['capacity'] | undefined {
  const isCurrent = (option: Option): boolean =>
    isSameProduct(option, group) &&
    (['cpus', 'memory', 'gpus'] as const).every((part) => (group[part] ?? option[part]) === option[part]);
  if (group.phase === 'waiting' || options.some(isCurrent)) return undefined;
  const own = {
    cpu: Math.min(usual.cpu, (group.cpus ?? Infinity) / 1000 - pool.reserved.cpu),
    memory: Math.min(usual.memory, (group.memory ?? Infinity) - pool.reserved.memory),
    gpu: Math.min(usual.gpu, group.gpus ?? Infinity),
  };
  const smaller = own.cpu < usual.cpu || own.memory < usual.memory || own.gpu < usual.gpu;
  return smaller || pool.machines.every(({ market }) => market !== group.market) ? { ...usual, ...own } : undefined;
}

function meanCost(groups: readonly NodeGroup[]): number | undefined {
  if (groups.some(({ cost }) => cost === null)) return undefined;
  return sumOf(groups, ({ cost, nodes }) => (cost ?? 0) * nodes) / sumOf(groups, ({ nodes }) => nodes);
}

/** Turns the pools, their nodes and the caps into what the planner takes. */
export function supplyOf(snapshot: Snapshot): Supply {
  const states = new Map(snapshot.states.map((state) => [state.pool.name, state]));
  // Nodes that can't be launched are left out, slots and all, so that their tasks may go to another pool.
  const groups = snapshot.groups.filter(({ pool, phase, orderKind, onDemandOnly }) => {
    const state = states.get(pool);
    return !(phase === 'waiting' && orderKind !== 'scale' && state && whyStalled(state, onDemandOnly === 1));
  });
  const kept = new Set(groups);
  const freed = snapshot.groups.filter((group) => !kept.has(group)).map((group) => usageOf(group, -group.nodes));
  const supply: Supply = { offers: [], room: {}, started: startedNodes(snapshot) };

  for (const state of snapshot.states) {
    const { pool, counts } = state;
    const usage = [...state.usage, ...freed];
    for (const cap of state.caps) supply.room[cap.path] ??= cap.limit - used(cap, usage);
    const startedOn = (market: Market): number => supply.started[placeOf({ pool: pool.name, market })] ?? 0;
    let allowed = pool.maxNodes - counts.busy - counts.cordoned + sumOf(MARKETS, startedOn);

    for (const market of MARKETS) {
      // A spot node may fall back to any of the pool's machines.
      const options = optionsFor(state, market === 'on-demand');
      const base = {
        pool: pool.name,
        market,
        labels: pool.labels,
        ...smallestOf(state, options.length > 0 ? options : state.options),
      };
      const here = groups.filter((group) => group.pool === pool.name && group.market === market);
      const offerExisting = (nodes: number, priced: readonly NodeGroup[], more?: Partial<PoolOffer>): void => {
        const existing = Math.min(allowed, nodes);
        if (existing <= 0 || base.closed) return;
        supply.offers.push({ ...base, existing, price: meanCost(priced), cost: meanCost(priced), ...more });
        allowed -= existing;
      };
      const free = here
        .filter(isFree)
        .map((group) => ({ group, capacity: formerCapacity(state, group, base.capacity) }));
      const usual = free.flatMap(({ group, capacity }) => (capacity ? [] : group));
      const started = here.filter(({ phase }) => phase === 'busy' && startedOn(market) > 0);
      offerExisting(sumOf(usual, ({ nodes }) => nodes) + startedOn(market), [...usual, ...started]);
      for (const { group, capacity } of free)
        if (capacity) offerExisting(group.nodes, [group], { capacity, former: group });
      if (!options.some(({ machine }) => machine.market === market)) continue;
      const stalled = whyStalled(state, market === 'on-demand');
      supply.offers.push(...forSale(state, options, usage, { ...base, stalled }));
    }
  }
  return supply;
}
