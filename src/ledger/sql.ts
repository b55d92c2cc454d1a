import {
  type Compilable,
  type CompiledQuery,
  DummyDriver,
  type Expression,
  type Insertable,
  Kysely,
  type LimitNode,
  PostgresAdapter,
  PostgresIntrospector,
  PostgresQueryCompiler,
  type QueryCompiler,
  type SqlBool,
  SqliteQueryCompiler,
  sql,
} from 'kysely';
import { type Dialect, type Query, toPortable, withWholeCharacters } from './driver.js';
import type { Schema } from './schema.js';

/** Kysely only builds and types the queries; the drivers run them. */
export type Builder = Kysely<Schema>;

/** A limit that leaves nothing out. */
export const EVERY_ROW = 2 ** 31 - 1;

export interface Db {
  dialect: Dialect;
  query: Query;
}

function builderWith(createQueryCompiler: () => QueryCompiler): Builder {
  return new Kysely({
    dialect: {
      createQueryCompiler,
      createAdapter: () => new PostgresAdapter(),
      createDriver: () => new DummyDriver(),
      createIntrospector: (db) => new PostgresIntrospector(db),
    },
  });
}

/** SQLite plans a statement anew on every run if its limit is a bare parameter, which costs far more than the run. */
class SqliteCompiler extends SqliteQueryCompiler {
  protected override visitLimit({ limit }: LimitNode): void {
    this.append('limit cast(');
    this.visitNode(limit);
    this.append(' as integer)');
  }
}

const BUILDERS: Record<Dialect, Builder> = {
  sqlite: builderWith(() => new SqliteCompiler()),
  postgres: builderWith(() => new PostgresQueryCompiler()),
};

/** Builds and runs a query whose shape depends on its input. */
export function run<R>(db: Db, build: (q: Builder) => Compilable<R>): Promise<R[]> {
  const compiled = build(BUILDERS[db.dialect]).compile();
  return db.query<R>(compiled.sql, compiled.parameters);
}

class Placeholder {
  constructor(readonly key: string) {}
}

const PLACEHOLDERS = new Proxy({}, { get: (_, key) => new Placeholder(String(key)) });

export type Statement<P, R> = (db: Db, values: P) => Promise<R[]>;

/**
 * A query of fixed shape, compiled once, since building one costs more than running it.
 * `build` sees placeholders for the values: it may pass them on, but not look at them.
 */
export function statement<R, P = void>(build: (q: Builder, values: P) => Compilable<R>): Statement<P, R> {
  const compiled: Partial<Record<Dialect, CompiledQuery<R>>> = {};
  return (db, values) => {
    compiled[db.dialect] ??= build(BUILDERS[db.dialect], PLACEHOLDERS as P).compile();
    const { sql: text, parameters } = compiled[db.dialect] as CompiledQuery<R>;
    const bound = parameters.map((each) => (each instanceof Placeholder ? values[each.key as keyof P] : each));
    return db.query<R>(text, bound);
  };
}

const MOST_SHAPES = 500;

/** A query of few shapes, compiled once for each. `build` may look at the shape, which must be plain data. */
export function statementByShape<R, S, P>(
  build: (q: Builder, shape: S, values: P) => Compilable<R>,
): (db: Db, shape: S, values: P) => Promise<R[]> {
  const statements = new Map<string, Statement<P, R>>();
  return (db, shape, values) => {
    const key = JSON.stringify(shape);
    let compiled = statements.get(key);
    if (!compiled) {
      if (statements.size >= MOST_SHAPES) statements.clear();
      compiled = statement((q, p: P) => build(q, shape, p));
      statements.set(key, compiled);
    }
    return compiled(db, values);
  };
}

type Values = Record<string, unknown>;

function placeholdersFor(keys: readonly string[]): never {
  return Object.fromEntries(keys.map((key) => [key, new Placeholder(key)])) as never;
}

/** Compiles one statement for each set of columns that it is called with. */
function byColumns(build: (q: Builder, columns: string[]) => Compilable): (db: Db, values: object) => Promise<void> {
  const write = statementByShape<unknown, string[], object>(build);
  return async (db, values) => void (await write(db, Object.keys(values), values));
}

/** Inserts a row, or with `key`, replaces the row that has the same key. */
export function inserter<T extends keyof Schema>(
  table: T,
  ...key: (keyof Schema[T] & string)[]
): (db: Db, row: Insertable<Schema[T]>) => Promise<void> {
  return byColumns((q, columns) => {
    const insert = q.insertInto(table).values(placeholdersFor(columns));
    return key.length
      ? insert.onConflict((row) => row.columns(key as never).doUpdateSet(placeholdersFor(columns)))
      : insert;
  });
}

/** Sets the given columns of the row with this key. */
export function updater<T extends keyof Schema, K extends keyof Schema[T] & string>(
  table: T,
  key: K,
): (db: Db, values: Partial<Insertable<Schema[T]>> & Record<K, string>) => Promise<void> {
  const update = byColumns((q, columns) =>
    q
      .updateTable(table as 'meta')
      .set(placeholdersFor(columns.filter((column) => column !== key)))
      .where(sql.ref(key), '=', new Placeholder(key)),
  );
  return async (db, values) => (Object.keys(values).length > 1 ? update(db, values) : undefined);
}

/** Writes what differs between each row's two versions. Rows that change alike share a statement. */
export function bulkUpdater<T extends keyof Schema, K extends keyof Schema[T] & string>(
  table: T,
  key: K,
): (db: Db, versions: readonly (readonly [Insertable<Schema[T]>, Insertable<Schema[T]>])[]) => Promise<void> {
  const updateOne = updater(table, key) as (db: Db, values: Values) => Promise<void>;
  return async (db, versions) => {
    const updates = new Map<string, { values: Values; keys: unknown[] }>();
    for (const [before, after] of versions as readonly (readonly [Values, Values])[]) {
      const values: Values = {};
      for (const column in after) if (after[column] !== before[column]) values[column] = after[column];
      const text = JSON.stringify(values);
      if (text !== '{}' && !updates.get(text)?.keys.push(after[key])) updates.set(text, { values, keys: [after[key]] });
    }
    for (const { values, keys } of updates.values()) {
      const updateAll = (chunk: unknown[]): Promise<unknown[]> =>
        run(db, (q) =>
          q
            .updateTable(table as 'meta')
            .set(values)
            .where(sql.ref(key), 'in', chunk),
        );
      await (keys.length === 1 ? updateOne(db, { ...values, [key]: keys[0] }) : inChunks(keys, updateAll));
    }
  };
}

interface InsertShape {
  shared: string[];
  own: string[];
  /** Of the columns in `own`. */
  types: ('bigint' | 'text')[];
}

/** The rows as a JSON object of lists, since that is what `json_each` takes in both databases. */
function listsOf({ dialect }: Db, rows: readonly Values[], columns: readonly string[]): string {
  // Text is stored just as a parameter would be, so that a look-up finds it.
  const stored = (value: unknown): unknown =>
    dialect === 'sqlite' && typeof value === 'string' ? withWholeCharacters(value) : toPortable(value);
  return JSON.stringify({ ...rows.map((row) => columns.map((column) => stored(row[column]))) });
}

/**
 * Inserts rows that have the same columns, in one statement however many they are. A value that all rows share is sent
 * once, and left out if it is null. The rest go as one parameter.
 */
export function bulkInserter<T extends keyof Schema>(
  table: T,
): (db: Db, rows: readonly Insertable<Schema[T]>[]) => Promise<void> {
  const insert = statementByShape((q, { shared, own, types }: InsertShape, p: unknown[]) => {
    const cells = [
      ...shared.map((_, at) => p[at]),
      ...types.map((type, at) => sql`cast(value ->> ${sql.lit(at)} as ${sql.raw(type)})`),
    ];
    return q
      .insertInto(table)
      .columns([...shared, ...own] as never)
      .expression(sql`select ${sql.join(cells)} from json_each(${p[shared.length]})`);
  });
  return async (db, rows: readonly Values[]) => {
    const [first] = rows;
    if (!first) return;
    const { shared, own }: Omit<InsertShape, 'types'> = { shared: [], own: [] };
    for (const column in first) {
      const value = first[column];
      if (rows.some((row) => row[column] !== value)) own.push(column);
      else if (value !== null) shared.push(column);
    }
    const types = own.map((column) => (rows.some((row) => typeof row[column] === 'number') ? 'bigint' : 'text'));
    await insert(db, { shared, own, types }, [...shared.map((column) => first[column]), listsOf(db, rows, own)]);
  };
}

const MOST_ITEMS_PER_LIST = 1024;

/**
 * Runs a query with `in` for a long list in parts, to stay within the databases' limits on parameters.
 * Each part is filled up to a power of two with repeats, so that few statements are prepared.
 */
export async function inChunks<T, R>(items: readonly T[], query: (chunk: T[]) => Promise<R[]>): Promise<R[]> {
  const rows: R[] = [];
  for (let start = 0; start < items.length; start += MOST_ITEMS_PER_LIST) {
    const chunk = items.slice(start, start + MOST_ITEMS_PER_LIST);
    while (!Number.isInteger(Math.log2(chunk.length))) chunk.push(chunk[0] as T);
    rows.push(...(await query(chunk)));
  }
  return rows;
}

/** A query of the rows whose `column` has one of some values, compiled once for each size of chunk. */
export function selectIn<R>(
  build: (q: Builder, matches: (column: string) => Expression<SqlBool>) => Compilable<R>,
): (db: Db, values: readonly string[]) => Promise<R[]> {
  const select = statementByShape((q, size: number, p: string[]) => {
    const list = sql.join(Array.from({ length: size }, (_, at) => p[at]));
    return build(q, (column) => sql`${sql.ref(column)} in (${list})`);
  });
  return (db, values) => inChunks(values, (chunk) => select(db, chunk.length, chunk));
}

/** Sorts rows that were found by a list. Given the bare column, PostgreSQL may walk the whole table to save the sort. */
export const OLDEST_FIRST = sql`seq + 0`;

/** A list as one parameter, for `isAmong`, which keeps a statement's shape fixed. Its names hold no spaces. */
export function nameList(names: Iterable<string>): string {
  return ` ${[...names].join(' ')} `;
}

export function isAmong(column: string, list: string): Expression<SqlBool> {
  return sql`${list} like '% ' || ${sql.ref(column)} || ' %'`;
}

/** For a statement that is about one team's rows, or with null, about everyone's. */
export function isOfTeam(team: string | null): Expression<SqlBool> {
  return sql`team = coalesce(${team}, team)`;
}

/** The ids of the nodes that match in either column. An `or` would use neither column's index on PostgreSQL. */
export function nodeIdsWithEither(
  columns: readonly [string, string],
  matches: (column: string) => Expression<SqlBool>,
): Expression<string> {
  const [first, second] = columns.map((column) => sql`select id from nodes where ${matches(column)}`);
  return sql`(${first} union all ${second})`;
}
