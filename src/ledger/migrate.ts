import type { Dialect, Driver, Query } from './driver.js';
import { initial } from './migrations/001-initial.js';

export interface ColumnTypes {
  /** A rising primary key that is never reused. */
  serial: string;
}

export type Migration = (types: ColumnTypes) => string[];

/** A ledger's format is the number of these that it has had. Add to the end; never edit one that was released. */
export const MIGRATIONS: readonly Migration[] = [initial];

const TYPES: Record<Dialect, ColumnTypes> = {
  sqlite: { serial: 'integer primary key autoincrement' },
  postgres: { serial: 'bigserial primary key' },
};

export async function readFormat(query: Query): Promise<number> {
  const [row] = await query<{ value: string }>("select value from meta where key = 'format'");
  return Number(row?.value ?? 0);
}

export function refuseNewer(format: number, known: number): void {
  if (format <= known) return;
  throw new Error(`The ledger has format ${format}, and this version knows only up to ${known}. Upgrade Muster.`);
}

/** Runs as the one writer, so concurrent starts migrate once, and a failure changes nothing. */
export function migrate(driver: Driver, migrations: readonly Migration[] = MIGRATIONS): Promise<void> {
  return driver.transact(async (query) => {
    await query('create table if not exists meta (key text primary key, value text not null)');
    const format = await readFormat(query);
    refuseNewer(format, migrations.length);
    if (format === migrations.length) return;
    for (const migration of migrations.slice(format)) {
      for (const statement of migration(TYPES[driver.dialect])) await query(statement);
    }
    await query(
      `insert into meta values ('format', '${migrations.length}') on conflict (key) do update set value = excluded.value`,
    );
  });
}
