import { createHash } from 'node:crypto';
import { toPortable } from '../driver.js';
import { applyMigrations, MIGRATIONS, readTables } from '../migrate.js';
import type { Db } from '../sql.js';
import { LABEL_KEY } from './label.js';

/** For each table, its number of rows and a digest of them that doesn't depend on their order or database. */
export type Manifest = Record<string, { rows: number; digest: string }>;

type Row = Record<string, unknown>;
type Sink = (table: string, columns: string[], rows: unknown[][]) => Promise<void>;

/** With the widest table, this stays below both databases' limits on parameters. */
const ROWS_PER_PAGE = 250;

export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

async function* pagesOf({ dialect, query }: Db, table: string): AsyncGenerator<Row[]> {
  const from = table === 'meta' ? `meta where key != '${LABEL_KEY}'` : `${quoted(table)} where true`;
  if (dialect === 'postgres') await query(`declare pages no scroll cursor for select * from ${from}`);
  for (let after: unknown = Number.MIN_SAFE_INTEGER; ; ) {
    const page = await (dialect === 'postgres'
      ? query<Row>(`fetch ${ROWS_PER_PAGE} from pages`)
      : query<Row>(`select rowid as _at, * from ${from} and rowid > ? order by rowid limit ${ROWS_PER_PAGE}`, [after]));
    if (page.length === 0) break;
    yield page;
    after = page.at(-1)?._at;
  }
  if (dialect === 'postgres') await query('close pages');
}

/** Reads every row once, a page at a time. */
export async function readManifest(db: Db, sink?: Sink): Promise<Manifest> {
  const manifest: Manifest = {};
  for (const [table, columns] of await readTables(db)) {
    let count = 0;
    let sum = 0n;
    for await (const page of pagesOf(db, table)) {
      const rows = page.map((row) => columns.map((column) => row[column]));
      for (const row of rows) {
        const hash = createHash('sha256').update(JSON.stringify(row.map(toPortable)));
        sum += hash.digest().readBigUInt64BE();
      }
      count += rows.length;
      await sink?.(table, columns, rows);
    }
    manifest[table] = { rows: count, digest: BigInt.asUintN(64, sum).toString(16) };
  }
  return manifest;
}

async function insertRows({ dialect, query }: Db, table: string, columns: string[], rows: unknown[][]): Promise<void> {
  let count = 0;
  const tuples = rows.map((row) => `(${row.map(() => (dialect === 'sqlite' ? '?' : `$${++count}`)).join()})`);
  await query(`insert into ${quoted(table)} (${columns.map(quoted).join()}) values ${tuples.join()}`, rows.flat());
}

/** A `seq` is never used twice, even once its row has been pruned: event streams and page tokens rely on that. */
async function copySequences(from: Db, to: Db): Promise<void> {
  const sequences = await from.query<{ name: string; seq: number }>(
    from.dialect === 'sqlite'
      ? 'select name, seq from sqlite_sequence where seq > 0'
      : `select regexp_replace(sequencename, '_seq_seq$', '') as name, last_value as seq from pg_sequences
         where schemaname = current_schema() and sequencename ~ '_seq_seq$' and last_value is not null`,
  );
  for (const { name, seq } of sequences) {
    if (to.dialect === 'postgres') {
      await to.query("select setval(pg_get_serial_sequence($1, 'seq'), $2)", [quoted(name), seq]);
    } else {
      await to.query('delete from sqlite_sequence where name = ?', [name]);
      await to.query('insert into sqlite_sequence values (?, cast(? as integer))', [name, seq]);
    }
  }
}

/** Copies a ledger of this format into an empty database, and returns the manifest of what it read. */
export async function copyLedger(from: Db, to: Db, format: number): Promise<Manifest> {
  await applyMigrations(to, MIGRATIONS.slice(0, format));
  await to.query('delete from meta');
  const manifest = await readManifest(from, (table, columns, rows) => insertRows(to, table, columns, rows));
  await copySequences(from, to);
  return manifest;
}
