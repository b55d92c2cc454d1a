import type { Config, Pool } from '../config/types.js';
import {
  type Allocation,
  addUsage,
  allocate,
  type Cap,
  type Room,
  roomFor,
  type Scope,
  type Unit,
  type Usage,
  uncounted,
  usageOf,
  used,
} from '../model/caps.js';
import { departing, holdingOf, type Node, serving } from '../model/node.js';
import { fromMicros, toMicros } from '../model/units.js';
import { optionsLike } from './options.js';
import type { Option, PoolState } from './pool-state.js';
import { shortlistOf, spread } from './spread.js';

const SCALE: Record<Unit, (amount: number) => number> = {
  nodes: (nodes) => nodes,
  cpus: (cpus) => Math.round(cpus * 1000),
  gpus: (gpus) => gpus,
  cost: toMicros,
};

/** Converts thousandths of a CPU and millionths of a dollar back to the configuration's units. */
export function inUserUnits(unit: Unit, amount: number): number {
  return unit === 'cost' ? fromMicros(amount) : unit === 'cpus' ? amount / 1000 : amount;
}

const UNITS = { maxNodes: 'nodes', maxCpus: 'cpus', maxGpus: 'gpus', maxCostPerHour: 'cost' } as const;

function capsUnder(path: string, scope: Scope, limits: Partial<Record<keyof typeof UNITS, number>>): Cap[] {
  const caps: Cap[] = [];
  for (const [key, unit] of Object.entries(UNITS)) {
    const limit = limits[key as keyof typeof UNITS];
    if (limit !== undefined) caps.push({ path: `${path}.${key}`, scope, unit, limit: SCALE[unit](limit) });
  }
  return caps;
}

/** The caps that the configuration states for a pool, whoever orders. */
export function capsOf(config: Config, pool: Pool): Cap[] {
  const provisioners = [...new Set(pool.machines.map((machine) => machine.provisioner))];
  return [
    ...capsUnder(`pools.${pool.name}`, `pool:${pool.name}`, pool),
    ...capsUnder('limits', 'all', config.limits),
    ...provisioners.flatMap((each) => capsUnder(`provisioners.${each.name}`, `provisioner:${each.name}`, each)),
  ];
}

/** A team that has left the configuration may still have orders, which get nothing. */
export function capsOfTeam({ teams }: Config, team: string): Cap[] {
  const [path, scope, limits] = [`teams.${team}`, `team:${team}` as const, teams.get(team)];
  if (limits) return capsUnder(path, scope, limits);
  return [{ path, scope, unit: 'nodes', limit: 0, why: `there is no team ${team} any more` }];
}

export interface Need {
  count: number;
  /** All on one machine. */
  gang?: boolean;
  /** No spare will do. */
  fresh?: boolean;
  /** They are to be spares themselves. */
  warm?: boolean;
}

/** `granted` counts the spares too, and `picks` has the new nodes. */
export interface Grant extends Allocation<Option> {
  spares: Node[];
  buyer: string;
}

export function optionsFor(
  options: Option[],
  { onDemandOnly, warm }: { onDemandOnly?: boolean; warm?: boolean },
): Option[] {
  if (!onDemandOnly && !warm) return options;
  return options.filter(({ market, spec }) => market === 'on-demand' && !(warm && spec.cannotStop));
}

/** Whether a stopped spare's type is now larger or dearer than it was booked, so that its start would slip past a cap. */
export function isUnderbooked({ options }: PoolState, spare: Node): boolean {
  const alike = spare.run?.isOff ? optionsLike(options, spare) : [];
  const exceeds = (option: Option): boolean =>
    (['cpus', 'gpus', 'cost'] as const).some((part) => (option[part] ?? 0) > (spare[part] ?? Infinity));
  return alike.length > 0 && alike.every(exceeds);
}

/** The gate for a spare, which holds its slot already. What it will take beyond that is added to `taken`. */
export function admitSpare(state: PoolState, spare: Node, taken: Usage[]): boolean {
  const { caps, usage, buyer, pauses, recovering, restoredSpares } = state;
  const isSound =
    !spare.run?.drifted && !isUnderbooked(state, spare) && (spare.run?.agent.boot ?? 'booting') === 'booting';
  if (!isSound || recovering || restoredSpares.has(spare.id) || pauses.covers(spare)) return false;
  const [held, running] = [holdingOf(spare), { ...spare, team: buyer }];
  if (roomFor(caps, [...usage, ...taken, usageOf(held, -1)], running).nodes < 1) return false;
  addUsage(taken, held, -1);
  addUsage(taken, running, 1);
  return true;
}

/** What the gate would grant: spares first, and then new nodes. Every way in passes here, in the write that reserves them. */
export function admit(before: PoolState, { count, gang, fresh, warm }: Need): Grant {
  const spares: Node[] = [];
  const taken: Usage[] = [];
  for (const spare of gang || fresh || warm ? [] : before.spares)
    if (spares.length < count && admitSpare(before, spare, taken)) spares.push(spare);
  const state = taken.length ? withUsage(before, taken) : before;
  const options = optionsFor(state.options, { warm });
  const allocation = allocate(state.caps, state.usage, shortlistOf(options), count - spares.length, gang);
  const { granted, picks, limit } = gang ? allocation : spread(state, options, allocation);
  return { granted: granted + spares.length, picks, limit, spares, buyer: state.buyer };
}

function withUsage(state: PoolState, added: Usage[]): PoolState {
  return { ...state, usage: state.usage.concat(added.map((row) => Object.assign(row, { phase: 'waiting' as const }))) };
}

/** As the gate will see the pool once these nodes are reserved. */
export function withGranted(state: PoolState, { picks, spares, buyer }: Grant): PoolState {
  const added = picks.map(({ candidate, nodes }) => usageOf(candidate, nodes));
  if (!spares.length) return withUsage(state, added);
  for (const spare of spares) {
    addUsage(added, holdingOf(spare), -1);
    addUsage(added, { ...spare, team: buyer }, 1);
  }
  const gone = new Set(spares);
  return { ...withUsage(state, added), spares: state.spares.filter((spare) => !gone.has(spare)) };
}

/** How many of each team's places wait for a node. */
export function unfilledByTeam({ placeCounts }: PoolState): Map<string, number> {
  const sums = new Map<string, number>();
  for (const { team, unfilled } of placeCounts) if (unfilled) sums.set(team, (sums.get(team) ?? 0) + unfilled);
  return sums;
}

export function headroomOf(state: PoolState): Grant {
  return admit(state, { count: Number.MAX_SAFE_INTEGER });
}

/** The largest size that the caps allow, counting the slots of nodes on their way out, and the cap that sets it. */
export function ceilingOf(
  state: PoolState,
  { granted, limit } = headroomOf(state),
): { nodes: number; limitedBy?: string } {
  const { pool, counts } = state;
  const nodes = serving(counts) + departing(counts) + granted;
  return nodes >= pool.maxNodes
    ? { nodes: pool.maxNodes, limitedBy: `pools.${pool.name}.maxNodes` }
    : { nodes, limitedBy: limit?.cap?.path };
}

export function describeLimit({ usage }: PoolState, { cap, unknown }: Room): string {
  if (!cap) return 'no machine fits';
  const subject = { nodes: 'count', cpus: 'CPU count', gpus: 'GPU count', cost: 'price' }[cap.unit];
  if (unknown === 'machine') return `${cap.path} can't be kept, because the machine's ${subject} is not known`;
  if (unknown)
    return `${cap.path} can't be kept, because the ${subject} of ${uncounted(cap, usage)} running node(s) is not known`;
  if (cap.why) return cap.why;
  const [limit, taken] = [cap.limit, used(cap, usage)].map((amount) => inUserUnits(cap.unit, amount));
  return `${cap.path} is ${limit}, with ${taken} in use`;
}
