import { sumOf } from '../../model/lists.js';
import { plan } from '../../model/planner/plan.js';
import type { Plan, Steps, Task } from '../../model/planner/types.js';
import { type Clock, sleep } from '../../runtime/clock.js';
import { placeOf, type Snapshot } from './snapshot.js';
import type { NodeCounts, PlanInForce } from './store.js';
import { type PoolOffer, supplyOf } from './supply.js';
import { planPools } from './targets.js';

export interface Proposal {
  snapshot: Snapshot;
  /** Those of all sources, as the plan numbers them. */
  tasks: Task[];
  plan: Plan<PoolOffer>;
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

/** Plans all demands together. It reads and writes nothing. */
export async function propose(clock: Clock, snapshot: Snapshot): Promise<Proposal> {
  const { inForce, changes } = snapshot;
  const demands = snapshot.demands.toSorted((a, b) => a.since - b.since || (a.source < b.source ? -1 : 1));
  const tasks = demands.flatMap(({ source, pools, tasks }) => tasks.map((task) => ({ ...task, source, pools })));
  const supply = supplyOf(snapshot);
  const { offers, room } = supply;
  const result = await runInSlices(clock, plan({ tasks, offers, room, previous: inForce.layout }));
  const shares = demands.map(({ source }): [string, NodeCounts] => {
    const counts: NodeCounts = {};
    for (const { offer, nodes } of result.shares.get(source) ?? []) {
      counts[placeOf(offer)] = (counts[placeOf(offer)] ?? 0) + nodes;
    }
    return [source, counts];
  });
  const next = {
    serial: inForce.serial,
    changes,
    layout: tasks.length > 0 ? result.layout : undefined,
    pools: planPools(snapshot, result, supply),
    shares,
    unplaced: sumOf(result.unplaced, ({ task, count }) => (tasks[task]?.running ? 0 : count)),
  };
  return { snapshot, tasks, plan: result, next };
}
