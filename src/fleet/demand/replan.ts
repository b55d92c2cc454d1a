import type { Pool } from '../../config/types.js';
import { appendEvent } from '../../ledger/events.js';
import { setHold } from '../../ledger/holds.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesIn } from '../../ledger/nodes.js';
import { transition } from '../../ledger/transition.js';
import type { Core } from '../core.js';
import { resize } from '../sizing.js';
import { HOLD_SOURCE } from './holds.js';
import { type Proposal, propose } from './propose.js';
import { readSnapshot } from './snapshot.js';
import { type PlanInForce, type PoolPlan, readPlan, writePlan } from './store.js';

type Write = <T>(fn: (tx: Tx) => Promise<T>) => Promise<T>;

const MOST_ATTEMPTS = 8;
/** Holds outlast the demands, so that it is a new plan that ends them, unless planning itself fails. */
const HOLD_MARGIN_MS = 120_000;

function describe({ pools, unplaced }: PlanInForce): string {
  const parts = pools.filter(({ planned }) => planned > 0).map(({ pool, planned }) => `${planned} in ${pool}`);
  return `Nodes planned: ${parts.join(', ') || 'none'}${unplaced > 0 ? `. Tasks unplaced: ${unplaced}` : ''}`;
}

/** Resizes a pool, and books the nodes that this buys to the callers whose tasks they are for. */
async function carryOut(core: Core, tx: Tx, pool: Pool, { snapshot, plan }: Proposal): Promise<void> {
  const known = new Set((await nodesIn(tx, ['waiting'], pool.name)).map(({ id }) => id));
  await resize(tx, core.random, snapshot.config, pool);
  const bought = (await nodesIn(tx, ['waiting'], pool.name)).filter(({ id }) => !known.has(id));
  const changes = snapshot.demands.flatMap(({ source, actor }) =>
    (plan.shares.get(source) ?? [])
      .filter(({ offer }) => offer.pool === pool.name && offer.existing === undefined)
      .flatMap(({ owned }) => bought.splice(0, owned).map((node) => ({ node, patch: { requester: actor } }))),
  );
  await transition(tx, changes);
}

/** False if the plan or the configuration that the proposal started from has been replaced meanwhile. */
async function commit(core: Core, tx: Tx, proposal: Proposal): Promise<boolean> {
  const { snapshot, next } = proposal;
  const { config, inForce, demands } = snapshot;
  if ((await readPlan(tx)).serial !== inForce.serial || (await core.configs.current(tx)).config !== config)
    return false;
  await writePlan(tx, { ...next, serial: inForce.serial + 1 });
  if (describe(next) !== describe(inForce)) await appendEvent(tx, { type: 'plan.changed', message: describe(next) });

  const ttl = demands.reduce((longest, { expiresAt }) => Math.max(longest, expiresAt - tx.now), 0) + HOLD_MARGIN_MS;
  const changed: { pool: Pool; growth: number }[] = [];
  for (const pool of config.pools.values()) {
    const [before, after] = [inForce, next].map(({ pools }): PoolPlan | undefined =>
      pools.find((entry) => entry.pool === pool.name),
    );
    if (!before && !after) continue;
    const { held = 0, onDemand = 0 } = after ?? {};
    await setHold(tx, { source: HOLD_SOURCE, pool: pool.name, nodes: held, onDemand: held && onDemand, ttl });
    const growth = held - (before?.held ?? 0);
    if (growth !== 0 || onDemand !== before?.onDemand) changed.push({ pool, growth });
  }
  // In the same write, so that the next plan sees these nodes. Shrinking comes first, since it may free a shared cap.
  for (const { pool } of changed.sort((a, b) => a.growth - b.growth)) await carryOut(core, tx, pool, proposal);
  tx.wake('demand');
  return true;
}

/**
 * Plans outside any write, and puts the result in force unless another plan got there first; then it starts over from
 * that one. So no plan replaces one that knew more. If it keeps losing, the periodic pass finishes the job.
 */
export async function replan(core: Core, write: Write): Promise<Proposal> {
  for (let attempt = 1; ; attempt++) {
    const snapshot = await core.ledger.read((db) => readSnapshot(core, db));
    const proposal = await propose(core.clock, snapshot);
    if (snapshot.recovering || JSON.stringify(proposal.next) === JSON.stringify(snapshot.inForce)) return proposal;
    if ((await write((tx) => commit(core, tx, proposal))) || attempt === MOST_ATTEMPTS) return proposal;
  }
}
