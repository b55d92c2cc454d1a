// Answers "why can't this launch?", for the launcher, the planner, the integrations and the API alike.
import { type Cap, covers, type Room, roomFor } from '../model/caps.js';
import { groupBy } from '../model/lists.js';
import { type Bench, benchCovers, entryOf, isBraking, type Offering, stockOf } from '../model/offering.js';
import { NEVER } from '../runtime/loop.js';
import { type Priced, productOf } from './offerings.js';
import type { Pauses } from './pauses.js';
import type { PoolState } from './pool-state.js';

export interface Obstacle {
  /** `paused`, `boot_failing`, `blocked`, the code of a `Lack`, or the class of a cloud's error. */
  code: string;
  message: string;
  /** When it ends by itself, if it does. */
  until: number;
}

/** Whether an offering can be launched now, given its pool's benches and pauses. */
export interface Availability {
  offering: Offering;
  /** Why it can't be launched now. */
  obstacle?: Obstacle;
  /** It is benched, and so is used only where nothing else will do. */
  lastResort: boolean;
  benchedUntil?: number;
  /** The cloud has refused it lately. */
  refused: boolean;
  /** The benches that let only one node at a time be launched on it. */
  brakes: Bench[];
}

export interface Conditions {
  now: number;
  pauses: Pauses;
  benches: readonly Bench[];
  /** What other pools have lately found out of stock. */
  stockouts: readonly Bench[];
  /** The benches whose one probing node is still on its way. */
  probing: ReadonlySet<Bench>;
}

/**
 * Another pool's `stockout` only makes the offering a last resort here, since that pool may have asked for more nodes
 * at once.
 */
function availabilityOf(
  offering: Offering,
  own: Bench[],
  stockout: Bench | undefined,
  conditions: Conditions,
): Availability {
  const { now, pauses, probing } = conditions;
  const closing = own.findLast((bench) => bench.retryAt > now || probing.has(bench));
  let obstacle: Obstacle | undefined;
  if (pauses.scopes.includes(`provisioner:${offering.provisioner}`)) {
    obstacle = { code: 'paused', message: `${offering.provisioner} is paused`, until: NEVER };
  } else if (closing) {
    const until = closing.retryAt > now ? closing.retryAt : NEVER;
    obstacle =
      closing.setback === 'refusal'
        ? { code: closing.code, message: closing.message, until }
        : { code: 'boot_failing', message: `Nodes of ${productOf(offering)} keep failing`, until };
  }
  const brakes = own.filter((bench) => isBraking(bench, now));
  const live = [...own, ...(stockout ? [stockout] : [])].filter((bench) => bench.until > now);
  return {
    offering,
    obstacle,
    lastResort: live.length > 0,
    benchedUntil: live.length ? Math.max(...live.map((bench) => bench.until)) : undefined,
    refused: live.some((bench) => bench.setback === 'refusal'),
    brakes,
  };
}

export function availabilityUnder(conditions: Conditions): (offering: Offering) => Availability {
  const { benches, stockouts } = conditions;
  const byTarget = groupBy(benches, ({ target }) => target);
  const byStock = new Map(stockouts.map((bench) => [stockOf(bench.target), bench]));
  return (offering) => {
    const { id } = offering;
    const near = benches.length
      ? ['', `${offering.provisioner}/`, entryOf(id), id].flatMap((target) => byTarget.get(target) ?? [])
      : [];
    const own = near.filter((bench) => benchCovers(bench, id)).sort((a, b) => a.failedAt - b.failedAt);
    return availabilityOf(offering, own, byStock.size ? byStock.get(stockOf(id)) : undefined, conditions);
  };
}

/** 0 for what is open, 1 for a last resort, and 2 for what can't be launched. */
export function tierOf({ obstacle, lastResort }: Availability): number {
  return obstacle ? 2 : Number(lastResort);
}

/** The latest of the failures, if every offering is braked. */
export function brakeOf({ options }: PoolState): Bench | undefined {
  if (!options.every(({ availabilities }) => availabilities.every(({ brakes }) => brakes.length))) return undefined;
  const brakes = options.flatMap(({ availabilities }) => availabilities.flatMap((availability) => availability.brakes));
  return brakes.reduce<Bench | undefined>((a, b) => (!a || b.failedAt > a.failedAt ? b : a), undefined);
}

/** Why nothing at all can be launched in a pool for now, whatever the caps and the clouds' stock. */
export function poolObstacle(state: PoolState): Obstacle | undefined {
  const { pool, options, pauses, now } = state;
  if (options.every((option) => pauses.covers(option))) {
    return { code: 'paused', message: `The pool ${pool.name} is paused`, until: NEVER };
  }
  const brake = brakeOf(state);
  if (!brake) return undefined;
  const until = options
    .flatMap(({ availabilities }) =>
      availabilities.map(({ brakes }) => Math.max(...brakes.map((each) => each.retryAt))),
    )
    .reduce((a, b) => Math.min(a, b));
  if (until <= now) return undefined;
  return { code: 'boot_failing', message: `Launches are paused, since nodes keep failing. ${brake.message}`, until };
}

/** The caps that count something of a machine which the user has not set, and so comes from the catalog. */
function capsOnCatalog(caps: readonly Cap[], priced: Priced): Cap[] {
  const { cpu, gpu, costPerHour } = priced.machine;
  const isSet = { nodes: true, cpus: cpu !== undefined, gpus: gpu !== undefined, cost: costPerHour !== undefined };
  return caps.filter((cap) => covers(cap.scope, priced) && !isSet[cap.unit]);
}

/** Whether a node waits where it is, since moving to another machine would not help or would be hasty. */
export function mustWait(state: PoolState, priced: Priced): boolean {
  // A new or restored ledger must first learn what already exists.
  const isBlind = state.recovering || !state.listed.includes(priced.provisioner);
  const awaitsCatalog = priced.catalog === 'unasked' && capsOnCatalog(state.caps, priced).length > 0;
  return isBlind || awaitsCatalog || state.pauses.covers(priced);
}

/** What the caps leave for launches of a machine. Other waiting nodes don't count: they exist only in the ledger. */
export function roomToLaunch({ caps, usage }: PoolState, priced: Priced): Room {
  const [cap] = priced.catalog === 'failed' ? capsOnCatalog(caps, priced) : [];
  if (cap) return { nodes: 0, cap, unknown: 'machine' };
  return roomFor(
    caps,
    usage.filter((row) => row.phase !== 'waiting'),
    priced,
  );
}
