import type { Core } from '../../fleet/core.js';
import { afterCatchUp, applyRules, type Lease, type Rule, splitDue } from '../../fleet/lease.js';
import { type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { appendEvent } from '../../ledger/events.js';
import type { Tx } from '../../ledger/ledger.js';
import { amendOrders, openOrders } from '../../ledger/orders.js';
import { updatePool } from '../../ledger/pools.js';
import { EVERY_ROW } from '../../ledger/sql.js';
import { sumOf } from '../../model/lists.js';
import type { Order } from '../../model/order.js';
import { formatDuration } from '../../model/units.js';
import { NEVER, type Reconciler } from '../../runtime/loop.js';
import { resize } from '../size.js';
import { logHold, setOrder } from '../standing.js';
import { type Proposal, propose } from './propose.js';
import { readSnapshot } from './snapshot.js';
import {
  countChanges,
  type Demand,
  demands,
  nameOfSource,
  type PlanInForce,
  type PoolPlan,
  readPlan,
  writeDemand,
  writePlan,
} from './store.js';
import { placesFor } from './targets.js';

type Write = <T>(fn: (tx: Tx) => Promise<T>) => Promise<T>;

const MOST_ATTEMPTS = 8;

function describe({ pools, unplaced }: PlanInForce): string {
  const parts = pools.filter(({ planned }) => planned > 0).map(({ pool, planned }) => `${planned} in ${pool}`);
  return `Nodes planned: ${parts.join(', ') || 'none'}${unplaced > 0 ? `. Tasks unplaced: ${unplaced}` : ''}`;
}

interface Part {
  demand: Demand;
  /** Its nodes in the plan, those of them that are yet to be bought, and the places that it has had so far. */
  planned: number;
  bought: number;
  before: number;
  count: number;
}

/** Shares a pool's places out among the demands, so that a new node goes to the one that it is for, and few change hands. */
function shareOut(places: number, pool: string, orders: readonly Order[], { snapshot, plan }: Proposal): Part[] {
  const parts = snapshot.demands.map((demand): Part => {
    const shares = (plan.shares.get(demand.source) ?? []).filter(({ offer }) => offer.pool === pool);
    const { count = 0, filled = 0 } = orders.find(({ source }) => source === demand.source) ?? {};
    const bought = sumOf(shares, ({ offer, owned }) => (offer.existing === undefined ? owned : 0));
    return { demand, planned: sumOf(shares, ({ nodes }) => nodes), bought, before: Math.min(count, filled), count: 0 };
  });
  const mayHold = parts.filter(({ demand }) => demand.pools?.includes(pool) ?? true);
  let left = places;
  const wishes: ((part: Part) => number)[] = [
    ({ planned, bought, before }) => Math.min(planned, before + bought),
    ({ bought, before }) => before + bought,
    ({ planned }) => planned,
    // Nodes that are still busy with the tasks of a demand that has ended.
    (part) => (part === (mayHold[0] ?? parts[0]) ? places : 0),
  ];
  for (const wish of wishes) {
    for (const part of parts) {
      const more = Math.max(0, Math.min(left, wish(part) - part.count));
      part.count += more;
      left -= more;
    }
  }
  return parts.filter(({ planned, count }) => planned > 0 || count > 0);
}

/** Gives each demand its order in a pool, and ends those of the others. Returns by how much the pool's places grew. */
async function placeOrders(
  core: Core,
  tx: Tx,
  state: PoolState,
  plan: PoolPlan | undefined,
  proposal: Proposal,
): Promise<number> {
  const { name: pool } = state.pool;
  const places = placesFor(state, plan);
  const orders = await openOrders(tx, { pool, kind: 'demand', least: 0, limit: EVERY_ROW });
  const parts = plan ? shareOut(places, pool, orders, proposal) : [];
  const ended = orders.filter(({ source }) => !parts.some(({ demand }) => demand.source === source));
  await amendOrders(
    tx,
    ended.map((order) => [order, { count: 0, expiresAt: null }]),
  );
  for (const { demand, count } of parts) {
    const { source, actor: requester, expiresAt, ttl } = demand;
    await setOrder(tx, core.random, { pool, kind: 'demand', source, team: '' }, { count, requester, expiresAt, ttl });
  }
  await updatePool(tx, { name: pool, planned: plan?.target ?? 0, onDemand: places ? (plan?.onDemand ?? 0) : 0 });
  if (places !== state.places.demand) await logHold(tx, { pool, source: 'demand', team: '' }, places);
  return places - state.places.demand;
}

const planOf = ({ pools }: PlanInForce, name: string): PoolPlan | undefined => pools.find(({ pool }) => pool === name);

/** False if the plan or the configuration that the proposal started from has been replaced meanwhile. */
async function commit(core: Core, tx: Tx, proposal: Proposal): Promise<boolean> {
  const { snapshot, next } = proposal;
  const { config, inForce } = snapshot;
  if ((await readPlan(tx)).serial !== inForce.serial || (await core.configs.current(tx)).config !== config)
    return false;
  await writePlan(tx, { ...next, serial: inForce.serial + 1 });
  if (describe(next) !== describe(inForce)) await appendEvent(tx, { type: 'plan.changed', message: describe(next) });

  const changed: { state: PoolState; growth: number }[] = [];
  for (const { pool, places } of snapshot.states) {
    const plan = planOf(next, pool.name);
    if (!plan && !planOf(inForce, pool.name) && !places.demand) continue;
    const state = await readPoolState(tx, config, pool, tx.now);
    changed.push({ state, growth: await placeOrders(core, tx, state, plan, proposal) });
  }
  // In the same write, so that the next plan sees these nodes. Shrinking comes first, since it may free a shared cap.
  for (const { state } of changed.sort((a, b) => a.growth - b.growth))
    await resize(tx, core.random, config, state.pool);
  tx.wake('demand');
  return true;
}

function isInForce({ snapshot, next }: Proposal): boolean {
  const hasItsPlaces = (state: PoolState): boolean =>
    placesFor(state, planOf(next, state.pool.name)) === state.places.demand;
  return JSON.stringify(next) === JSON.stringify(snapshot.inForce) && snapshot.states.every(hasItsPlaces);
}

/**
 * Plans outside any write, and puts the result in force unless another plan got there first; then it starts over from
 * that one. So no plan replaces one that knew more. If it keeps losing, the periodic pass finishes the job.
 */
export async function replan(core: Core, write: Write): Promise<Proposal> {
  for (let attempt = 1; ; attempt++) {
    const snapshot = await core.ledger.read((db) => readSnapshot(core, db));
    const proposal = await propose(core.clock, snapshot);
    if (snapshot.recovering || isInForce(proposal)) return proposal;
    if ((await write((tx) => commit(core, tx, proposal))) || attempt === MOST_ATTEMPTS) return proposal;
  }
}

function demandExpiry(lease: Lease): Rule {
  return async (db, config, now) => {
    const all = (await demands.list(db)).map(({ value }) => value);
    const { due, next } = splitDue(all, ({ expiresAt, ttl }) => afterCatchUp(lease, config, expiresAt, ttl), now);
    if (due.length === 0) return next;
    return async (tx) => {
      for (const { source: key, ttl, tasks } of due) {
        await writeDemand(tx, key, undefined);
        const source = nameOfSource(key);
        const message = `The demand of ${source} was not renewed within ${formatDuration(ttl)}`;
        if (tasks.length > 0) await appendEvent(tx, { type: 'demand.expired', message, details: { source } });
      }
    };
  };
}

/** Ends the demands that were not renewed, and keeps the plan in step with the nodes. */
export function planReconciler(lease: Lease): Reconciler {
  const { core } = lease;
  async function pass(): Promise<number> {
    const due = await applyRules(lease, [demandExpiry(lease)]);
    const dormant =
      due === NEVER &&
      (await core.ledger.read(async (db) => (await readPlan(db)).changes === (await countChanges(db))));
    if (!dormant) await replan(core, lease.write);
    return due;
  }
  return { name: 'demand', topics: ['demand', 'size'], background: true, pass };
}
