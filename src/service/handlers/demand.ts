import type { Core } from '../../fleet/core.js';
import { appendEvent } from '../../ledger/events.js';
import { liveNodeGroups } from '../../ledger/nodes.js';
import type { Db } from '../../ledger/sql.js';
import { canonicalJson, sha256 } from '../../model/hash.js';
import { sumOf } from '../../model/lists.js';
import { fromMicros } from '../../model/units.js';
import { type Proposal, propose, runInSlices } from '../../orders/demand/propose.js';
import { replan } from '../../orders/demand/replan.js';
import { busyNodes, readSnapshot } from '../../orders/demand/snapshot.js';
import { type Demand, type DemandTask, demands, nameOfSource, writeDemand } from '../../orders/demand/store.js';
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

/**
 * The demands of this name that a caller's list replaces: its own, and those for none but its pools. Tokens for other
 * pools keep theirs, so `source` is the key under which its list is stored beside them.
 */
async function findDemands(
  db: Db,
  { name: actor, pools }: Caller,
  name: string,
): Promise<{ source: string; replaced: Demand[] }> {
  const named = (await demands.list(db))
    .map(({ value }) => value)
    .filter(({ source }) => nameOfSource(source) === name);
  const replaced = named.filter(
    (demand) => !pools || demand.actor === actor || demand.pools?.every((pool) => pools.includes(pool)),
  );
  const scoped = `${name}\n${sha256(canonicalJson([actor, pools])).slice(0, 12)}`;
  return { source: replaced[0]?.source ?? (named.some(({ source }) => source === name) ? scoped : name), replaced };
}

async function renew(
  db: Db,
  caller: Caller,
  request: DemandRequest & { digest: string },
  now: number,
): Promise<{ demand: Demand; replaced: string[]; changed: boolean }> {
  const { tasks, digest, ttl = DEFAULT_TTL_MS } = request;
  const { name: actor, pools } = caller;
  const { source, replaced } = await findDemands(db, caller, request.source);
  const [before] = replaced;
  const busy = busyNodes(await liveNodeGroups(db));
  return {
    demand: { source, actor, pools, tasks, digest, since: before?.since ?? now, ttl, expiresAt: now + ttl, busy },
    replaced: replaced.map((each) => each.source),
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

async function preview(core: Core, caller: Caller, request: DemandRequest): Promise<Output<'putDemand'>> {
  const { snapshot, demand, replaced } = await core.ledger.read(async (db) => {
    const now = await readSnapshot(core, db);
    return { snapshot: now, ...(await renew(db, caller, { ...request, digest: '' }, now.now)) };
  });
  const others = snapshot.demands.filter(({ source }) => !replaced.includes(source));
  return answer(core, demand.source, await propose(core.clock, { ...snapshot, demands: [...others, demand] }));
}

/** Replaces a source's whole list of tasks, plans all sources anew, and answers with this source's part. */
export async function setDemand(core: Core, caller: Caller, request: DemandRequest): Promise<Output<'putDemand'>> {
  const { source, tasks } = request;
  if (request.dryRun) return preview(core, caller, request);
  const digest = sha256(canonicalJson([tasks, caller.pools]));
  const key = await core.ledger.write(async (tx) => {
    const { demand, replaced, changed } = await renew(tx, caller, { ...request, digest }, tx.now);
    for (const other of replaced.slice(1)) await writeDemand(tx, other, undefined);
    await writeDemand(tx, demand.source, demand);
    if (!changed) return demand.source;
    const waiting = sumOf(tasks, ({ count, running }) => (running ? 0 : count));
    const message = `Tasks of ${source} that need a node: ${waiting}`;
    await appendEvent(tx, { type: 'demand.set', actor: caller.name, message, details: { source, tasks: waiting } });
    return demand.source;
  });
  return answer(core, key, await replan(core, (fn) => core.ledger.write(fn)));
}
