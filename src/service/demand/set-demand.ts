import type { Core } from '../../fleet/core.js';
import { type Proposal, propose, runInSlices } from '../../fleet/demand/propose.js';
import { replan } from '../../fleet/demand/replan.js';
import { busyNodes, readSnapshot, sumOf } from '../../fleet/demand/snapshot.js';
import { type Demand, type DemandTask, demands, writeDemand } from '../../fleet/demand/store.js';
import { appendEvent } from '../../ledger/events.js';
import type { Db } from '../../ledger/sql.js';
import { liveNodeGroups } from '../../ledger/supply.js';
import { MusterError } from '../../model/errors.js';
import { canonicalJson, sha256 } from '../../model/hash.js';
import { fromMicros } from '../../model/units.js';
import type { Caller } from '../muster.js';
import type { Output } from '../operations/index.js';

export interface DemandRequest {
  source: string;
  /** Those marked `running` keep existing nodes, busy or not, without buying any. They are never `unplaced`. */
  tasks: DemandTask[];
  ttl?: number;
  dryRun?: boolean;
}

const DEFAULT_TTL_MS = 300_000;

async function renew(
  db: Db,
  caller: Caller,
  request: DemandRequest & { digest: string },
  now: number,
): Promise<{ demand: Demand; changed: boolean }> {
  const { source, tasks, digest, ttl = DEFAULT_TTL_MS } = request;
  const { name: actor, pools } = caller;
  const before = (await demands.get(db, source))?.value;
  if (before && pools && !before.pools?.every((pool) => pools.includes(pool))) {
    throw new MusterError('forbidden', `The demand of ${source} was set for pools that this token may not change`);
  }
  const busy = busyNodes(await liveNodeGroups(db));
  return {
    demand: { source, actor, pools, tasks, digest, since: before?.since ?? now, ttl, expiresAt: now + ttl, busy },
    changed: before ? before.digest !== digest : tasks.length > 0,
  };
}

async function answer(core: Core, source: string, { plan, tasks }: Proposal): Promise<Output<'putDemand'>> {
  const shares = plan.shares.get(source) ?? [];
  const first = tasks.findIndex((task) => task.source === source);
  const pools = [...new Set(shares.map(({ offer }) => offer.pool))].sort();
  // Where a pool would book an on-demand machine even for preemptible tasks, that machine has a verdict of its own.
  const choices = (await runInSlices(core.clock, plan.explain(source))).filter(
    ({ offer: { option, market }, nodes }) =>
      nodes > 0 || market === 'on-demand' || option?.machine.market !== 'on-demand',
  );
  return {
    plan: pools.map((pool) => ({
      pool,
      nodes: sumOf(shares, ({ offer, nodes }) => (offer.pool === pool ? nodes : 0)),
    })),
    costPerHour: fromMicros(Math.round(sumOf(shares, ({ offer, nodes }) => (offer.cost ?? 0) * nodes))),
    unplaced: plan.unplaced
      .filter(({ task }) => tasks[task]?.source === source && !tasks[task].running)
      .map((entry) => ({ ...entry, task: entry.task - first })),
    explanation: choices.map(({ offer: { pool, option, market, cost }, nodes, reason }) => ({
      pool,
      provisioner: option?.provisioner,
      type: option?.machine.type,
      market: option?.machine.market ?? market,
      nodes,
      costPerHour: cost === undefined || nodes === 0 ? undefined : fromMicros(Math.round(cost * nodes)),
      reason,
    })),
  };
}

function preview(core: Core, caller: Caller, request: DemandRequest): Promise<Proposal> {
  return core.ledger
    .read(async (db) => {
      const snapshot = await readSnapshot(core, db);
      const { demand } = await renew(db, caller, { ...request, digest: '' }, snapshot.now);
      return { ...snapshot, demands: [...snapshot.demands.filter(({ source }) => source !== demand.source), demand] };
    })
    .then((snapshot) => propose(core.clock, snapshot));
}

/** Replaces a source's whole list of tasks, plans all sources anew, and answers with this source's part. */
export async function setDemand(core: Core, caller: Caller, request: DemandRequest): Promise<Output<'putDemand'>> {
  const { source, tasks } = request;
  if (request.dryRun) return answer(core, source, await preview(core, caller, request));
  const digest = sha256(canonicalJson([tasks, caller.pools]));
  await core.ledger.write(async (tx) => {
    const { demand, changed } = await renew(tx, caller, { ...request, digest }, tx.now);
    await writeDemand(tx, source, demand);
    if (!changed) return;
    const waiting = sumOf(tasks, ({ count, running }) => (running ? 0 : count));
    const message = `Tasks of ${source} that need a node: ${waiting}`;
    await appendEvent(tx, { type: 'demand.set', actor: caller.name, message, details: { source, tasks: waiting } });
  });
  return answer(core, source, await replan(core, (fn) => core.ledger.write(fn)));
}
