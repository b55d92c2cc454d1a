import type { Plan, Share } from '../../model/planner/types.js';
import { SERVING } from '../../model/size.js';
import { MARKETS, type Market } from '../../model/states.js';
import type { PoolState } from '../pool-state.js';
import type { PoolOffer, Supply } from './offers.js';
import { busyNodes, placeOf, type Snapshot, sumOf } from './snapshot.js';
import type { NodeCounts, PoolPlan } from './store.js';

/** All demands are planned together, so they have one hold in each pool. */
export const HOLD_SOURCE = 'demand';

interface Taken extends Share<PoolOffer> {
  /** Its source has tasks that can't run on spot. */
  strict: boolean;
}

/**
 * A former machine's nodes that get no task still make up the pool's size, so the new ones must come on top of them.
 * Once those are up, the old ones are a surplus like any other, unless a caller asked for them.
 */
function inTheWay(
  { counts }: PoolState,
  former: readonly PoolOffer[],
  shares: readonly Taken[],
  market: Market,
): number {
  if (shares.every(({ offer }) => offer.former)) return 0;
  const growing = counts.waiting + counts.booting > 0 || shares.some(({ offer }) => offer.existing === undefined);
  const staying = former.filter((offer) => offer.market === market && (growing || offer.former?.requested));
  return (
    sumOf(staying, ({ existing = 0 }) => existing) -
    sumOf(shares, ({ offer, owned }) => (staying.includes(offer) ? owned : 0))
  );
}

function planPool(
  state: PoolState,
  shares: Taken[],
  former: readonly PoolOffer[],
  busy: NodeCounts,
  started: NodeCounts,
  spotNodes: number,
  before?: PoolPlan,
): PoolPlan {
  const { pool, row, counts } = state;
  const owned = (list: readonly Taken[]): number => sumOf(list, (share) => share.owned);
  const on = (market: Market): Taken[] => shares.filter(({ offer }) => offer.market === market);
  const needed = (market: Market): number => {
    const place = placeOf({ pool: pool.name, market });
    return (
      (busy[place] ?? 0) +
      Math.max(0, owned(on(market)) - (started[place] ?? 0)) +
      inTheWay(state, former, shares, market)
    );
  };
  const planned = owned(shares);
  const target = sumOf(MARKETS, needed) + counts.cordoned;

  // Nodes that the pool has anyway serve first. But a hold shrinks only with its target: were it to give way to a later
  // `scale`, that caller would get a node and the pool would shed one.
  const [heldBefore, targetBefore] = [before?.held ?? 0, before?.target ?? 0];
  const anyway = Math.max(row.requested, pool.minNodes) + Math.max(0, state.held - heldBefore);
  const kept = Math.max(0, heldBefore - Math.max(0, targetBefore - target));
  let held = planned > 0 ? Math.max(kept, target - anyway) : kept;

  const mixed = pool.machines.some(({ market }) => market === 'spot');
  const buysOnDemand = on('on-demand').some(({ offer }) => offer.existing === undefined);
  // Spot nodes that are of no use to the plan must not stand in for its on-demand ones when the pool sheds a surplus.
  const pinned = buysOnDemand || spotNodes > needed('spot') || on('on-demand').some(({ strict }) => strict);
  const onDemand = mixed && pinned && on('on-demand').length ? needed('on-demand') : 0;
  // Only a hold can ask for on-demand nodes, so there must be one even if spot nodes make up the pool's size.
  if (mixed && buysOnDemand) held = Math.max(held, 1);
  return { pool: pool.name, planned, target, held, onDemand };
}

/** The hold that each pool needs for a plan's nodes to stand beside the busy ones. */
export function planPools(snapshot: Snapshot, { shares }: Plan<PoolOffer>, { offers, started }: Supply): PoolPlan[] {
  if (snapshot.demands.length === 0) return [];
  const busy = busyNodes(snapshot.groups);
  const taken = snapshot.demands.flatMap(({ source, tasks }) => {
    const strict = tasks.some((task) => !task.preemptible);
    return (shares.get(source) ?? []).map((share) => ({ ...share, strict }));
  });
  return snapshot.states
    .filter(({ pool }) => !pool.owner)
    .map((state) => {
      const here = taken.filter(({ offer }) => offer.pool === state.pool.name);
      const before = snapshot.inForce.pools.find(({ pool }) => pool === state.pool.name);
      const former = offers.filter((offer) => offer.former && offer.pool === state.pool.name);
      const spot = snapshot.groups.filter(
        ({ pool, market, bucket }) =>
          pool === state.pool.name && market === 'spot' && SERVING.some((one) => one === bucket),
      );
      return planPool(
        state,
        here,
        former,
        busy,
        started,
        sumOf(spot, ({ nodes }) => nodes),
        before,
      );
    })
    .filter(({ planned, held }) => planned > 0 || held > 0);
}
