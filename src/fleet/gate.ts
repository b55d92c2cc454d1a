import type { Config, Pool } from '../config/types.js';
import {
  type Allocation,
  allocate,
  type Cap,
  type Room,
  type Scope,
  type Unit,
  uncounted,
  usageOf,
  used,
} from '../model/caps.js';
import { departing, serving } from '../model/node.js';
import { fromMicros, toMicros } from '../model/units.js';
import type { Option, PoolState } from './pool-state.js';
import { shortlistOf, spread } from './spread.js';

const SCALE: Record<Unit, (amount: number) => number> = {
  nodes: (nodes) => nodes,
  cpus: (cpus) => Math.round(cpus * 1000),
  gpus: (gpus) => gpus,
  cost: toMicros,
};

/** From the gate's integers back to what the configuration says. */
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
  onDemandOnly?: boolean;
}

export function optionsFor(state: PoolState, onDemandOnly: boolean | undefined): Option[] {
  return onDemandOnly ? state.options.filter((option) => option.market === 'on-demand') : state.options;
}

/** What the gate would grant. Every way in passes here, in the write that reserves the nodes. */
export function admit(state: PoolState, { count, gang, onDemandOnly }: Need): Allocation<Option> {
  const options = shortlistOf(state.options).filter(({ market }) => !onDemandOnly || market === 'on-demand');
  const allocation = allocate(state.caps, state.usage, options, count, gang);
  return gang ? allocation : spread(state, state.options, allocation);
}

/** As the gate will see the pool once these nodes are reserved. */
export function withGranted(state: PoolState, { picks }: Allocation<Option>): PoolState {
  const added = picks.map(({ candidate, nodes }) =>
    Object.assign(usageOf(candidate, nodes), { phase: 'waiting' as const }),
  );
  return { ...state, usage: state.usage.concat(added) };
}

/** How many of each team's places wait for a node. */
export function unfilledByTeam({ placeCounts }: PoolState): Map<string, number> {
  const sums = new Map<string, number>();
  for (const { team, unfilled } of placeCounts) if (unfilled) sums.set(team, (sums.get(team) ?? 0) + unfilled);
  return sums;
}

export function headroomOf(state: PoolState): Allocation<Option> {
  return admit(state, { count: Number.MAX_SAFE_INTEGER });
}

/** The largest size that the caps allow, counting the slots of nodes on their way out, and the cap that sets it. */
export function ceilingOf(state: PoolState): { nodes: number; limitedBy?: string } {
  const { pool, counts } = state;
  const { granted, limit } = headroomOf(state);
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
