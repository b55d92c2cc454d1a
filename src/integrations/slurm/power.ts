import type { Config, Pool } from '../../config/types.js';
import { admit, describeLimit } from '../../fleet/admission.js';
import { nextProbeAt } from '../../fleet/boot-brake.js';
import type { Core } from '../../fleet/core.js';
import { type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { retire } from '../../fleet/retire.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodeByName } from '../../ledger/nodes.js';
import type { Db } from '../../ledger/sql.js';
import { allocate } from '../../model/caps.js';
import { mayUse } from '../../service/context.js';
import { grant } from '../../service/handlers/scale.js';
import type { Caller } from '../../service/muster.js';
import { presentOne } from '../../service/present.js';
import { formGangs } from './gangs.js';
import { type Actions, isStaying, type Standing } from './protocol.js';
import { type SlurmPool, slurmPools } from './settings.js';

export interface Asker {
  core: Core;
  caller: Caller;
}

/** The names that got nothing. */
type Refusals = Map<string, Standing>;

export function poolsFor(caller: Caller, config: Config): SlurmPool[] {
  return slurmPools(config).filter(({ pool }) => mayUse(caller, pool.name));
}

function sortByPool(caller: Caller, config: Config, names: string[], refusals: Refusals): Map<SlurmPool, string[]> {
  const byPool = new Map<SlurmPool, string[]>(slurmPools(config).map((pool) => [pool, []]));
  const pools = [...byPool.keys()];
  for (const name of new Set(names)) {
    const home = pools.find(({ nodes }) => nodes.names.has(name));
    if (!home) refusals.set(name, { name, refused: 'No pool has this name in its slurm.nodes' });
    else if (mayUse(caller, home.pool.name)) byPool.get(home)?.push(name);
    else refusals.set(name, { name, refused: `The token ${caller.name} may not use the pool ${home.pool.name}` });
  }
  return byPool;
}

async function standings(db: Db, byPool: Map<SlurmPool, string[]>, refusals: Refusals): Promise<Standing[]> {
  const result = [...refusals.values()];
  for (const [{ pool }, names] of byPool) {
    for (const name of names.filter((candidate) => !refusals.has(candidate))) {
      const row = await nodeByName(db, name);
      const node = row?.pool === pool.name ? await presentOne(db, row) : undefined;
      result.push({ name, node, needsRegistering: pool.registerOn === 'scheduler' || undefined });
    }
  }
  return result;
}

/** Why nothing can be launched for now, whatever the caps say. Slurm is better off trying other nodes. */
function obstacle(state: PoolState, config: Config, now: number): string | undefined {
  if (state.options.every((option) => state.pauses.covers(option))) return `The pool ${state.pool.name} is paused`;
  const braked = (nextProbeAt(state, config.timing) ?? now) > now;
  return braked ? `Launches are paused, since nodes keep failing. ${state.row.bootFailure}` : undefined;
}

/** Reserves what fits. Returns how many more must wait for a slot, on top of the `queued` that already do. */
async function reserveNames(
  asker: Asker,
  tx: Tx,
  config: Config,
  { pool, names, gang, queued }: { pool: Pool; names: string[]; gang: boolean; queued: number },
  refusals: Refusals,
): Promise<number> {
  const refuse = (some: string[], refused: string, retry?: true): void => {
    for (const name of some) refusals.set(name, { name, refused, retry });
  };
  const state = await readPoolState(tx, config, pool, tx.now);
  const hindrance = obstacle(state, config, tx.now);
  if (hindrance) {
    refuse(names, hindrance);
    return 0;
  }
  const { granted, limit } = admit(state, { count: names.length, gang });
  const staying = state.usage.filter(({ bucket }) => bucket !== 'leaving' && bucket !== 'terminating');
  const eventually = allocate(state.caps, staying, state.options, queued + names.length, gang).granted - queued;
  const waiting = names.slice(granted, gang && eventually < names.length ? 0 : Math.max(granted, eventually));
  const hopeless = names.slice(granted + waiting.length);
  if (limit) {
    const cause = `The pool ${pool.name} has no room${gang ? ` for a job's ${names.length} nodes` : ''}`;
    refuse(waiting, `${cause} yet: ${describeLimit(state, limit)}`, true);
    refuse(hopeless, `${cause}: ${describeLimit(state, limit)}`);
  }
  // The hopeless pass the gate too, so that their refusal is audited. Those that wait would be audited on each retry.
  const asked = [...names.slice(0, granted), ...hopeless];
  if (asked.length) await grant(asker, tx, config, { pool: pool.name, count: asked.length, names: asked, gang });
  return waiting.length;
}

/** The name is the idempotency key: one whose node is staying gets no other. */
export async function resume(
  asker: Asker,
  tx: Tx,
  config: Config,
  { names, jobs = [] }: Actions['resume']['input'],
): Promise<Standing[]> {
  const refusals: Refusals = new Map();
  const byPool = sortByPool(asker.caller, config, names, refusals);
  for (const [{ pool, gangs: withGangs }, own] of byPool) {
    const lacking: string[] = [];
    for (const name of own) {
      const node = await nodeByName(tx, name);
      const live = node && node.state !== 'terminating' && node.state !== 'terminated';
      if (live && node.pool !== pool.name && node.reason !== 'deleted') {
        refusals.set(name, { name, refused: `A node of the pool ${node.pool} has this name` });
      } else if (!live || !isStaying(node)) {
        // Deleting frees the name of a node that is draining for some other reason.
        if (live && node.reason !== 'deleted') await release(asker, tx, pool, [name]);
        lacking.push(name);
      }
    }
    const { gangs, singles } = formGangs(lacking, withGangs ? jobs : []);
    let queued = 0;
    for (const group of singles.length ? [...gangs, singles] : gangs) {
      queued += await reserveNames(
        asker,
        tx,
        config,
        { pool, names: group, gang: group !== singles, queued },
        refusals,
      );
    }
  }
  return standings(tx, byPool, refusals);
}

async function release({ caller }: Asker, tx: Tx, pool: Pool, names: string[]): Promise<void> {
  const nodes = [];
  for (const name of names) nodes.push(await nodeByName(tx, name));
  const own = nodes.filter((node) => node !== undefined).filter((node) => node.pool === pool.name);
  await retire(tx, pool, own, { reason: 'deleted', actor: caller.name, size: 'lower' });
}

export async function suspend(asker: Asker, tx: Tx, config: Config, names: string[]): Promise<Standing[]> {
  const refusals: Refusals = new Map();
  const byPool = sortByPool(asker.caller, config, names, refusals);
  for (const [{ pool }, own] of byPool) await release(asker, tx, pool, own);
  return standings(tx, byPool, refusals);
}

export function status({ caller }: Asker, db: Db, config: Config, names?: string[]): Promise<Standing[]> {
  const refusals: Refusals = new Map();
  const asked = names ?? poolsFor(caller, config).flatMap(({ nodes }) => [...nodes.names]);
  return standings(db, sortByPool(caller, config, asked, refusals), refusals);
}
