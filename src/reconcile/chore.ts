import type { Config, Pool } from '../config/types.js';
import type { Tx } from '../ledger/ledger.js';
import { getMeta } from '../ledger/meta.js';
import type { Db } from '../ledger/sql.js';
import { NEVER } from '../runtime/loop.js';
import type { Duty } from './duty.js';

/** Either something to do now, or the time at which there will be. */
export type Finding = ((tx: Tx) => Promise<unknown>) | number;

export type Chore = (db: Db, config: Config, now: number) => Promise<Finding>;

/**
 * Looks in a read, which is cheap. If there is work, it looks again as the one writer and does it, so that no decision
 * rests on stale rows. After a restore it waits until the clouds have been listed. Returns when it is next due.
 */
export async function runChore(duty: Duty, chore: Chore): Promise<number> {
  const { ledger, configs, clock } = duty.core;
  const look = async (db: Db): Promise<Finding> =>
    (await getMeta(db, 'recovering')) ? NEVER : chore(db, (await configs.current(db)).config, clock.now());
  const finding = await ledger.read(look);
  if (typeof finding === 'number') return finding;
  return duty.write(async (tx) => {
    const fresh = await look(tx);
    if (typeof fresh === 'number') return fresh;
    await fresh(tx);
    return tx.now;
  });
}

export async function runChores(duty: Duty, chores: Iterable<Chore>): Promise<number> {
  let due = NEVER;
  for (const chore of chores) due = Math.min(due, await runChore(duty, chore));
  return due;
}

/** One chore for each pool, so that no write is held up by all of them. */
export function forEachPool(
  duty: Duty,
  chore: (db: Db, config: Config, pool: Pool, now: number) => Promise<Finding>,
): Chore[] {
  return [...duty.core.configs.latest.config.pools.keys()].map((name) => async (db, config, now) => {
    const pool = config.pools.get(name);
    return pool ? chore(db, config, pool, now) : NEVER;
  });
}

/** After an outage of ours, nodes and callers get a few heartbeats to catch up before anything runs out. */
export function afterCatchUp(duty: Duty, { timing }: Config, deadline: number, span: number): number {
  return duty.due(deadline, Math.min(span, 4 * timing.heartbeat));
}

/** Splits items into those that are due and the time of the next. */
export function splitDue<T>(items: readonly T[], dueAt: (item: T) => number, now: number): { due: T[]; next: number } {
  const due: T[] = [];
  let next = NEVER;
  for (const item of items) {
    const at = dueAt(item);
    if (at <= now) due.push(item);
    else next = Math.min(next, at);
  }
  return { due, next };
}
