import type { Core } from '../../fleet/core.js';
import { admit } from '../../fleet/gate.js';
import { afterCatchUp, applyRules, type Lease, type Rule, splitDue } from '../../fleet/lease.js';
import type { PoolState } from '../../fleet/pool-state.js';
import { appendEvent } from '../../ledger/events.js';
import { hasMoves } from '../../ledger/moves.js';
import type { Db } from '../../ledger/sql.js';
import { floorOf } from '../../model/order.js';
import { formatDuration } from '../../model/units.js';
import { NEVER, type Reconciler } from '../../runtime/loop.js';
import { resize } from '../size.js';
import { commit, type Write } from './commit.js';
import { type Proposal, propose } from './propose.js';
import { readSnapshot, type Snapshot } from './snapshot.js';
import { countChanges, demands, nameOfSource, readPlan, teamOfSource, writeDemand } from './store.js';

const MOST_ATTEMPTS = 8;

/** A demand borrows before it buys, so the nodes that a pool is about to get anyway are reserved first. */
async function fillOtherOrders({ configs, random }: Core, write: Write, snapshot: Snapshot): Promise<boolean> {
  const isShort = ({ pool, places }: PoolState): boolean =>
    places.unfilled > 0 || places.floor < floorOf(places, pool.minNodes);
  const short = snapshot.pools.filter(({ state }) => isShort(state) && admit(state, { count: 1 }).granted > 0);
  if (snapshot.recovering || short.length === 0 || snapshot.demands.every(({ tasks }) => tasks.length === 0))
    return false;
  for (const { state } of short) {
    await write(async (tx) => {
      const { config } = await configs.current(tx);
      const pool = config.pools.get(state.pool.name);
      if (pool) await resize(tx, random, config, pool);
    });
  }
  return true;
}

/**
 * Plans outside any write, and puts the result in force unless another plan got there first; then it starts over from
 * that one. So no plan replaces one that knew more. If it keeps losing, the periodic pass finishes the job.
 */
export async function replan(core: Core, write: Write): Promise<Proposal> {
  for (let attempt = 1; ; attempt++) {
    let snapshot = await core.ledger.read((db) => readSnapshot(core, db));
    if (await fillOtherOrders(core, write, snapshot)) snapshot = await core.ledger.read((db) => readSnapshot(core, db));
    const proposal = await propose(core.clock, snapshot);
    if (snapshot.recovering || (await commit(core, write, proposal)) || attempt === MOST_ATTEMPTS) return proposal;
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
        if (tasks.length > 0)
          await appendEvent(tx, { type: 'demand.expired', team: teamOfSource(key), message, details: { source } });
      }
    };
  };
}

/** Ends the demands that were not renewed, and keeps the plan in step with the nodes. */
export function planReconciler(lease: Lease): Reconciler {
  const { core } = lease;
  async function isDormant(db: Db): Promise<boolean> {
    const { pools } = (await core.configs.current(db)).config;
    if ([...pools.values()].some((pool) => pool.consolidate) || (await hasMoves(db))) return false;
    return (await readPlan(db)).changes === (await countChanges(db));
  }
  async function pass(): Promise<number> {
    const due = await applyRules(lease, [demandExpiry(lease)]);
    if (due !== NEVER || !(await core.ledger.read(isDormant))) await replan(core, lease.write);
    return due;
  }
  return { name: 'demand', topics: ['demand', 'size', 'plan'], background: true, pass };
}
