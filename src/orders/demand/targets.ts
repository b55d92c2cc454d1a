import type { PoolState } from '../../fleet/pool-state.js';
import { sumOf } from '../../model/lists.js';
import { pending, SERVING } from '../../model/node.js';
import { baseOf } from '../../model/order.js';
import type { Plan, Share } from '../../model/planner/types.js';
import { MARKETS, type Market } from '../../model/states.js';
import { busyNodes, placeOf, type Snapshot } from './snapshot.js';
import type { NodeCounts, PoolPlan } from './store.js';
import type { PoolOffer, Supply } from './supply.js';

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
  const growing = pending(counts) > 0 || shares.some(({ offer }) => offer.existing === undefined);
  const staying = former.filter((offer) => offer.market === market && (growing || offer.former?.orderKind === 'scale'));
  return (
    sumOf(staying, ({ existing = 0 }) => existing) -
    sumOf(shares, ({ offer, owned }) => (staying.includes(offer) ? owned : 0))
  );
}

function planPool(
  state: PoolState,
  shares: Taken[],
  { offers, started }: Supply,
  { groups }: Snapshot,
  busy: NodeCounts,
): PoolPlan {
  const { pool, counts } = state;
  const former = offers.filter((offer) => offer.former && offer.pool === pool.name);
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
  const spot = groups.filter(
    (group) => group.pool === pool.name && group.market === 'spot' && SERVING.some((phase) => phase === group.phase),
  );

  const mixed = pool.machines.some(({ market }) => market === 'spot');
  const buysOnDemand = mixed && on('on-demand').some(({ offer }) => offer.existing === undefined);
  // Spot nodes that are of no use to the plan must not stand in for its on-demand ones when the pool sheds a surplus.
  const pinned =
    buysOnDemand || sumOf(spot, ({ nodes }) => nodes) > needed('spot') || on('on-demand').some(({ strict }) => strict);
  const onDemand = mixed && pinned && on('on-demand').length ? needed('on-demand') : 0;
  // A caller's spot nodes stay whatever the plan, so the on-demand ones come on top of them.
  const callers = sumOf(spot, ({ orderKind, phase, nodes }) =>
    orderKind === 'scale' && phase !== 'cordoned' ? nodes : 0,
  );
  const useless = onDemand ? Math.max(0, callers - needed('spot')) : 0;
  return {
    pool: pool.name,
    planned: owned(shares),
    target: sumOf(MARKETS, needed) + counts.cordoned + useless,
    onDemand,
    buysOnDemand,
  };
}

/** How many nodes each pool needs for a plan's tasks to stand beside the busy ones. */
export function planPools(snapshot: Snapshot, { shares }: Plan<PoolOffer>, supply: Supply): PoolPlan[] {
  if (snapshot.demands.length === 0) return [];
  const busy = busyNodes(snapshot.groups);
  const taken = snapshot.demands.flatMap(({ source, tasks }) => {
    const strict = tasks.some((task) => !task.preemptible);
    return (shares.get(source) ?? []).map((share) => ({ ...share, strict }));
  });
  return snapshot.states
    .filter(({ pool }) => !pool.owner)
    .flatMap((state) => {
      const plan = planPool(
        state,
        taken.filter(({ offer }) => offer.pool === state.pool.name),
        supply,
        snapshot,
        busy,
      );
      return plan.planned > 0 || placesFor(state, plan) > 0 ? plan : [];
    });
}

/**
 * The places that a pool's demands need of their own. They borrow the nodes that it has anyway first. But they shrink
 * only with their target: were they to give way to a later `scale`, that caller would get a node and the pool lose one.
 */
export function placesFor({ pool, places, row }: PoolState, plan: PoolPlan | undefined): number {
  if (!plan) return 0;
  const kept = Math.max(0, places.demand - Math.max(0, row.planned - plan.target));
  const lacking = plan.planned > 0 ? plan.target - baseOf(places, pool.minNodes) - places.alert : 0;
  // Only a demand's order buys on-demand nodes, so there must be one even if spot nodes fill every place.
  return Math.max(kept, lacking, Number(plan.buysOnDemand));
}
