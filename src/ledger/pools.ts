import type { Row } from './schema.js';
import { type Db, inserter, statement, updater } from './sql.js';

export type PoolRow = Row<'pools'>;

const insert = inserter('pools');
const all = statement((q) => q.selectFrom('pools').select('name'));
const byName = statement((q, p: { name: string }) => q.selectFrom('pools').selectAll().where('name', '=', p.name));

export const updatePool = updater('pools', 'name');
export const dropPool = statement((q, p: { name: string }) => q.deleteFrom('pools').where('name', '=', p.name));

function blank(name: string): PoolRow {
  return { name, planned: 0, rollHalted: 0 };
}

export async function poolRow(db: Db, name: string): Promise<PoolRow> {
  return (await byName(db, { name }))[0] ?? blank(name);
}

/** Gives each of these pools its row, and returns the names of the others that have one. */
export async function addPools(db: Db, names: readonly string[]): Promise<string[]> {
  const known = (await all(db)).map((row) => row.name);
  for (const name of names) if (!known.includes(name)) await insert(db, blank(name));
  return known.filter((name) => !names.includes(name));
}
