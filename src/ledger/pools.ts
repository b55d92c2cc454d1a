import { dropEndedTtls } from './deadlines.js';
import type { Row } from './schema.js';
import { type Db, inserter, run, statement, updater } from './sql.js';

export type PoolRow = Row<'pools'>;

const insert = inserter('pools');
const all = statement((q) => q.selectFrom('pools').selectAll());
const byName = statement((q, p: { name: string }) => q.selectFrom('pools').selectAll().where('name', '=', p.name));

export const updatePool = updater('pools', 'name');

function blank(name: string): PoolRow {
  return { name, requested: 0, bootFailures: 0, bootFailure: null, bootFailedAt: null, rollHalted: 0 };
}

export async function poolRow(db: Db, name: string): Promise<PoolRow> {
  return (await byName(db, { name }))[0] ?? blank(name);
}

/** Gives each configured pool its row, and forgets all that was kept for the others. */
export async function keepPools(db: Db, names: readonly string[]): Promise<void> {
  const known = (await all(db)).map((row) => row.name);
  for (const name of names) if (!known.includes(name)) await insert(db, blank(name));
  for (const name of known) {
    if (names.includes(name)) continue;
    await run(db, (q) => q.deleteFrom('pools').where('name', '=', name));
    await run(db, (q) => q.deleteFrom('problems').where('scope', '=', `pool:${name}`));
    await dropEndedTtls(db, { pool: name });
    for (const table of ['holds', 'benches', 'offers'] as const) {
      await run(db, (q) => q.deleteFrom(table).where('pool', '=', name));
    }
  }
}

export const offersOf = statement((q, p: { pool: string }) =>
  q.selectFrom('offers').selectAll().where('pool', '=', p.pool),
);
export const putOffer = inserter('offers', 'pool', 'machine');
export const dropOffer = statement((q, p: { pool: string; machine: string }) =>
  q.deleteFrom('offers').where('pool', '=', p.pool).where('machine', '=', p.machine),
);
