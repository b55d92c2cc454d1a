// A running total of spend for the fleet and for each team, so that a budget is read in two look-ups.
import { sql } from 'kysely';
import type { Scope } from '../model/caps.js';
import { HOUR_MS } from '../model/units.js';
import type { Tx } from './ledger.js';
import { type Db, inserter, statement } from './sql.js';

/** In millionths: what has been spent since the ledger began, and what is being spent an hour. */
export interface Reading {
  total: number;
  rate: number;
}

const newestUpTo = statement((q, p: { scope: Scope; at: number }) =>
  q
    .selectFrom('meters')
    .selectAll()
    .where('scope', '=', p.scope)
    .where('at', '<=', p.at)
    .orderBy('at', 'desc')
    .limit(1),
);

const put = inserter('meters', 'scope', 'at');

const addAfter = statement((q, p: { scope: Scope; at: number; change: number }) =>
  q
    .updateTable('meters')
    .set({
      rate: sql`rate + ${p.change}`,
      total: sql`total + cast(round(cast(${p.change} as double precision) * (at - ${p.at}) / ${sql.lit(HOUR_MS)}) as bigint)`,
    })
    .where('scope', '=', p.scope)
    .where('at', '>', p.at),
);

export async function readMeter(db: Db, scope: Scope, at: number): Promise<Reading> {
  const [row = { at, rate: 0, total: 0 }] = await newestUpTo(db, { scope, at });
  return { total: row.total + Math.round((row.rate * (at - row.at)) / HOUR_MS), rate: row.rate };
}

/** Changes the rate from a time on, which may be in the past. */
export async function changeRate(tx: Tx, scope: Scope, at: number, change: number): Promise<void> {
  const { total, rate } = await readMeter(tx, scope, at);
  await put(tx, { scope, at, total, rate: rate + change });
  await addAfter(tx, { scope, at, change });
  tx.wake('budget');
}
