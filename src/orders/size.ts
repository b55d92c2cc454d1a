// Keeps each pool's nodes in line with its orders, a batch at a time.
import type { Config, Pool } from '../config/types.js';
import type { Core } from '../fleet/core.js';
import { afterCatchUp, applyRules, forEachPool, type Lease, type Rule, splitDue } from '../fleet/lease.js';
import { minIdlePlaces, type PoolState, readPoolState } from '../fleet/pool-state.js';
import { appendEvents, type NewEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { amendOrders, openOrders, orderById, soonestOrders } from '../ledger/orders.js';
import { updatePool } from '../ledger/pools.js';
import { problemDiffers, setProblem } from '../ledger/problems.js';
import type { Db } from '../ledger/sql.js';
import { groupBy, sumOf } from '../model/lists.js';
import { hasWork, isUnique } from '../model/node.js';
import { floorOf, isHold, type Order } from '../model/order.js';
import { BATCH } from '../model/states.js';
import { failBoot, lose } from '../nodes/boot.js';
import { claimExpiry } from '../nodes/claims.js';
import { silentNodes } from '../nodes/disrupt/health.js';
import { consolidated, outdated } from '../nodes/disrupt/replace.js';
import { unfitSpares } from '../nodes/disrupt/spares.js';
import { surplusNodes } from '../nodes/disrupt/surplus.js';
import { idleNodes, keptNodes, unregisteredNodes } from '../nodes/disrupt/timers.js';
import type { Disruption } from '../nodes/disrupt/verdict.js';
import { type Departure, retire } from '../nodes/drain.js';
import { driftStamp, markDrift } from '../nodes/drift.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import type { Random } from '../runtime/random.js';
import {
  addNodes,
  addSpares,
  endVacancies,
  type Match,
  matchPlace,
  pass,
  passSurplus,
  unfilledPlaces,
  type Work,
} from './fill.js';
import { floorKey, logHold, minIdleKey, setOrder, sizeKey, standingOrder } from './standing.js';

/** The two orders that follow from the configuration. */
function followFloors(random: Random, state: PoolState): Work | undefined {
  const { pool, places } = state;
  const floor = floorOf(places, pool.minNodes);
  const idle = minIdlePlaces(state);
  if (floor === places.floor && idle === places.minIdle) return undefined;
  const act = async (tx: Tx): Promise<void> => {
    await setOrder(tx, random, floorKey(pool.name), { count: floor });
    // Whoever set the size to 5 still wants 5 after `minNodes` has been lowered.
    const size = floor < places.floor ? await standingOrder(tx, sizeKey(pool.name)) : undefined;
    if (size && size.floorShare > floor)
      await amendOrders(tx, [[size, { count: size.count + size.floorShare - floor, floorShare: floor }]]);
    else await setOrder(tx, random, minIdleKey(pool.name), { count: idle });
  };
  return { nodes: 1, act };
}

/**
 * Finds departing nodes that a demand's tasks were planned on. They pass to that demand's order, which grows to hold
 * them.
 */
async function keepForDemand(tx: Tx, { pool, row }: PoolState, going: readonly Departure[]): Promise<Match[]> {
  const borrowed = going.filter(
    ({ node }) =>
      node.tasks !== null &&
      node.orderKind !== 'demand' &&
      !hasWork(node) &&
      node.phase !== 'cordoned' &&
      !node.hasCredentials &&
      !isUnique(node),
  );
  const orders =
    borrowed.length && row.planned
      ? await openOrders(tx, { pool: pool.name, kind: 'demand', least: 0, limit: BATCH })
      : [];
  const matches: Match[] = [];
  for (const [team, own] of groupBy(borrowed, ({ node }) => node.team)) {
    const demand = orders.find((order) => order.expiresAt !== null && order.team === team);
    if (!demand) continue;
    const [order = demand] = await amendOrders(tx, [[demand, { count: demand.count + own.length }]]);
    matches.push(...own.map(({ node, place }) => ({ node, order, givesBack: place === 'give back' })));
  }
  return matches;
}

/** A replacement takes the place that its node has just left. */
async function passToHeirs(tx: Tx, going: readonly Departure[]): Promise<void> {
  for (const { node, heir } of going) {
    const order = heir && (await orderById(tx, node.orderId));
    if (heir && order) await pass(tx, [{ node: heir, order, givesBack: true }]);
  }
}

/** Carries out what `nodes/disrupt/` has decided. A node that is only no longer wanted first looks for another order. */
async function letGo(tx: Tx, state: PoolState, departures: readonly Departure[]): Promise<void> {
  const { config, pool } = state;
  const unwanted = departures.filter(({ place }) => place !== 'keep');
  const unfilled = unwanted.length ? await unfilledPlaces(tx, state) : [];
  const matches = new Map<string, Match>();
  for (const { node, reason, place } of unwanted.filter((departure) => departure.reason === 'idle')) {
    const order = matchPlace(unfilled, node, reason);
    if (order) matches.set(node.id, { node, order, givesBack: place === 'give back' });
  }
  for (const match of await keepForDemand(
    tx,
    state,
    unwanted.filter(({ node }) => !matches.has(node.id)),
  ))
    matches.set(match.node.id, match);
  await pass(tx, [...matches.values()]);

  const going = departures.filter(({ node }) => !matches.has(node.id));
  const hasFailed = ({ reason }: Departure): boolean => reason === 'registration_timeout' || reason === 'unhealthy';
  await retire(
    tx,
    pool,
    going.filter((departure) => !hasFailed(departure)),
  );
  await passToHeirs(tx, going);
  for (const [message = '', alike] of groupBy(going.filter(hasFailed), (departure) => departure.message)) {
    const nodes = alike.map(({ node }) => node);
    if (alike[0]?.reason === 'unhealthy') await lose(tx, config, pool, nodes, { reason: 'unhealthy', message });
    else await failBoot(tx, config, pool, nodes, 'registration_timeout', message);
  }
}

/** A waiting node has no instance and no charge, and ends at once. So a commit takes four times as many. */
function effortOf({ node }: Departure): number {
  return node.phase === 'waiting' ? 1 / 4 : 1;
}

/** The next thing that brings a pool closer to its orders. */
async function nextWork(db: Db, random: Random, state: PoolState): Promise<Work | undefined> {
  const work = followFloors(random, state) ?? (await passSurplus(db, state)) ?? (await addNodes(db, random, state));
  if (work) return work;
  const unfit = unfitSpares(state);
  const departures = unfit.length ? unfit : await surplusNodes(db, state);
  return departures.length
    ? { nodes: sumOf(departures, effortOf), act: (tx) => letGo(tx, state, departures) }
    : addSpares(db, random, state);
}

/** Works on a pool until it matches its orders as well as the caps allow, or this write has changed a batch of nodes. */
export async function resize(
  tx: Tx,
  random: Random,
  config: Config,
  pool: Pool,
  first?: Work,
): Promise<{ state: PoolState; done: boolean }> {
  await first?.act(tx);
  for (let changed = first?.nodes ?? 0; ; ) {
    const state = await readPoolState(tx, config, pool, tx.now);
    if (changed >= BATCH) return { state, done: false };
    const work = await nextWork(tx, random, state);
    if (!work) return { state, done: true };
    await work.act(tx);
    changed += work.nodes;
  }
}

/** Runs `step` in one write after another, until it has a result. Other writes go on between them. */
export async function writeInSteps<T>(
  { ledger, configs }: Core,
  step: (tx: Tx, config: Config) => Promise<T | undefined>,
): Promise<T> {
  for (;;) {
    const result = await ledger.write(async (tx) => step(tx, (await configs.current(tx)).config));
    if (result !== undefined) return result;
  }
}

/** A demand's orders are ended by the next plan. This much later they end anyway, in case planning fails. */
const DEMAND_MARGIN_MS = 120_000;

function orderExpiry(lease: Lease): Rule {
  return async (db, config, now) => {
    const [first] = await soonestOrders(db, { limit: 1 });
    if ((first?.expiresAt ?? NEVER) > now) return first?.expiresAt ?? NEVER;
    const dueAt = ({ kind, expiresAt, ttl }: Order): number => {
      const deadline = (expiresAt ?? NEVER) + (kind === 'demand' ? DEMAND_MARGIN_MS : 0);
      return ttl === null ? deadline : afterCatchUp(lease, config, deadline, ttl);
    };
    const { due, next } = splitDue(await soonestOrders(db, { limit: BATCH }), dueAt, now);
    if (!due.length) return next;
    return async (tx) => {
      await amendOrders(
        tx,
        due.map((order) => [
          order,
          order.kind === 'scale' ? { count: 0, cause: 'ttl', causedBy: null } : { count: 0, expiresAt: null },
        ]),
      );
      const scales = due.filter(({ kind }) => kind === 'scale');
      await appendEvents(
        tx,
        scales.map(
          ({ id, pool, team, requester }): NewEvent => ({
            type: 'order.expired',
            pool,
            team,
            requestId: id,
            message: `The order ${id} of ${requester} has reached its ttl`,
          }),
        ),
      );
      for (const order of due) {
        if (isHold(order.kind)) await logHold(tx, order, 0);
        if (order.kind === 'demand') await updatePool(tx, { name: order.pool, planned: 0 });
      }
    };
  };
}

/**
 * One rule for each pool. It waits while `isCurrent` is false: what it relies on was worked out for an earlier
 * configuration.
 */
function rulesOf(lease: Lease, disruptions: readonly Disruption[], isCurrent = (_: Config): boolean => true): Rule[] {
  return forEachPool(lease, async (db, config, pool, now) => {
    if (!isCurrent(config)) return now;
    const scope = `pool:${pool.name}` as const;
    const state = await readPoolState(db, config, pool, now);
    let due = NEVER;
    for (const disruption of disruptions) {
      const { departures = [], next = NEVER, problems = {} } = await disruption(db, state, lease);
      let hasNews = departures.length > 0;
      for (const [code, text] of Object.entries(problems)) hasNews ||= await problemDiffers(db, scope, code, text);
      due = Math.min(due, next);
      if (!hasNews) continue;
      return async (tx) => {
        for (const [code, text] of Object.entries(problems)) await setProblem(tx, scope, code, text);
        await letGo(tx, state, departures);
      };
    }
    return due;
  });
}

export function sizeReconcilers(lease: Lease): Reconciler[] {
  const { ledger, configs, random } = lease.core;
  const sizing = (): Rule[] =>
    forEachPool(lease, async (db, config, pool, now) => {
      const state = await readPoolState(db, config, pool, now);
      const work = (await nextWork(db, random, state)) ?? (await endVacancies(db, state));
      return work ? (tx) => resize(tx, random, config, pool, work) : NEVER;
    });
  const timers = (): Rule[] => [
    claimExpiry(lease),
    orderExpiry(lease),
    ...rulesOf(lease, [unregisteredNodes, idleNodes, keptNodes]),
  ];

  let marked: string | undefined;
  async function roll(): Promise<number> {
    const active = await ledger.read((db) => configs.current(db));
    const stamp = await ledger.read((db) => driftStamp(db, active));
    if (marked !== stamp) await markDrift(lease, active);
    marked = stamp;
    return applyRules(
      lease,
      rulesOf(lease, [consolidated, outdated], (config) => config === active.config),
    );
  }

  return [
    { name: 'size', topics: ['size'], pass: () => applyRules(lease, sizing()) },
    { name: 'timers', topics: ['timers', 'demand'], background: true, pass: () => applyRules(lease, timers()) },
    { name: 'repair', topics: [], background: true, pass: () => applyRules(lease, rulesOf(lease, [silentNodes])) },
    { name: 'drift', topics: ['size'], background: true, pass: roll },
  ];
}
