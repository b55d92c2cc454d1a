import { closeSync, existsSync, mkdirSync, openSync, realpathSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { compileFunction } from 'node:vm';
import Database from 'better-sqlite3';
import { MusterError } from '../model/errors.js';
import { type Clock, sleep } from '../runtime/clock.js';
import { type Driver, type Query, withWholeCharacters } from './driver.js';

const MAX_CACHED_STATEMENTS = 500;
const STRETCH_MS = 20;
const STORAGE_FAULT = /^SQLITE_(FULL|IOERR|BUSY|LOCKED|READONLY|CANTOPEN|NOMEM|CORRUPT|NOTADB)/;

export function translate(error: unknown): unknown {
  if (!(error instanceof Database.SqliteError && STORAGE_FAULT.test(error.code))) return error;
  return new MusterError('unavailable', `The ledger can't be used: ${error.message}`);
}

/** Opens a file that exists, and says so if it is no database. */
function connectSqlite(path: string, { readonly }: { readonly: boolean }): Database.Database {
  if (!existsSync(path)) throw new Error(`There is no file ${path}`);
  if (!statSync(path).isFile()) throw new Error(`${path} is not a ledger: it is not a file`);
  let database: Database.Database | undefined;
  try {
    database = new Database(path, { readonly, fileMustExist: true });
    database.exec('pragma synchronous = full; pragma temp_store = memory; select count(*) from sqlite_master');
    return database;
  } catch (error) {
    database?.close();
    if (!(error instanceof Database.SqliteError)) throw error;
    if (error.code === 'SQLITE_NOTADB') throw new Error(`${path} is not a ledger: it is not an SQLite database`);
    throw new MusterError('unavailable', `${path} can't be used: ${error.message}`);
  }
}

/** Makes an empty file that only its owner can read. SQLite gives its other files the mode of this one. */
export function createPrivateFile(path: string): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  if (!existsSync(path)) closeSync(openSync(path, 'a', 0o600));
}

/** Holds a lock that the system drops when the process dies. It is on a file of its own, so that backups can read. */
export function lockSqlite(path: string, remedy = 'Stop it, or use PostgreSQL to run replicas.'): () => void {
  // A link to the ledger must lead to the same lock.
  const file = `${existsSync(path) ? realpathSync(path) : path}.lock`;
  createPrivateFile(file);
  const lock = new Database(file, { timeout: 2000 });
  try {
    lock.exec('pragma journal_mode = memory; begin exclusive');
  } catch (error) {
    lock.close();
    if (error instanceof Database.SqliteError && error.code === 'SQLITE_BUSY') {
      throw new Error(`Another Muster is serving ${path}. ${remedy}`);
    }
    throw translate(error);
  }
  return () => lock.close();
}

type Runner = (parameters: readonly unknown[]) => unknown[];

/**
 * The library's own row objects are slow both to make and to read. An object literal is the quickest of all, and only
 * compiled code can have one for each statement. The names are quoted as JSON, so none can be taken for code.
 */
function rowMaker(names: readonly string[]): (values: unknown[]) => unknown {
  const members = names.map((name, index) => `${JSON.stringify(name)}: values[${index}]`);
  return compileFunction(`return { ${members.join(', ')} };`, ['values']) as (values: unknown[]) => unknown;
}

function prepare(database: Database.Database, sql: string): Runner {
  const prepared = database.prepare<unknown[], unknown[]>(sql);
  if (!prepared.reader) {
    return (parameters) => {
      prepared.run(parameters.map(withWholeCharacters));
      return [];
    };
  }
  const toRow = rowMaker(prepared.columns().map((column) => column.name));
  prepared.raw();
  return (parameters) => prepared.all(parameters.map(withWholeCharacters)).map(toRow);
}

/** Gives something to wait for once queries have kept the event loop for `STRETCH_MS`. */
type Pacer = () => Promise<void> | undefined;

/** SQLite answers at once, so without this a long series of queries would let no request in, not even a health probe. */
function pacer(clock: Clock): Pacer {
  let stretch: { since: number; over: Promise<void> } | undefined;
  const end = (): void => {
    stretch = undefined;
  };
  return () => {
    stretch ??= { since: clock.elapsed(), over: sleep(clock, 0).then(end) };
    return clock.elapsed() - stretch.since > STRETCH_MS ? stretch.over : undefined;
  };
}

/** Gives a function that runs each task once those before it have ended. */
export function inTurns(): <T>(task: () => Promise<T>) => Promise<T> {
  let turn: Promise<unknown> = Promise.resolve();
  return (task) => {
    const result = turn.then(task);
    turn = result.catch(() => undefined);
    return result;
  };
}

/** One connection, used by one caller at a time, so that a read never sees an open transaction. */
export function sqliteDriver(database: Database.Database, onClose?: () => void, pace?: Pacer): Driver {
  const statements = new Map<string, Runner>();
  const inTurn = inTurns();

  const query: Query = async <R>(sql: string, parameters: readonly unknown[] = []): Promise<R[]> => {
    const pause = pace?.();
    if (pause) await pause;
    try {
      let prepared = statements.get(sql);
      if (!prepared) {
        if (statements.size >= MAX_CACHED_STATEMENTS) statements.clear();
        prepared = prepare(database, sql);
        statements.set(sql, prepared);
      }
      return prepared(parameters) as R[];
    } catch (error) {
      throw translate(error);
    }
  };

  // A full disk can make SQLite roll back by itself. Each later statement would then be committed alone.
  const queryInTransaction: Query = (sql, parameters) =>
    database.inTransaction
      ? query(sql, parameters)
      : Promise.reject(new MusterError('unavailable', "The ledger can't be used: a fault ended the transaction"));

  const transact: Driver['transact'] = (fn) =>
    inTurn(async () => {
      await query('begin immediate');
      try {
        const value = await fn(queryInTransaction);
        await queryInTransaction('commit');
        return value;
      } finally {
        if (database.inTransaction) await query('rollback');
      }
    });

  return {
    dialect: 'sqlite',
    exclusive: true,
    read: (fn) => inTurn(() => fn(query)),
    transact,
    writeAside: transact,
    close: () =>
      inTurn(async () => {
        database.close();
        onClose?.();
      }),
  };
}

/** For the one process that serves a file. It changes nothing in a file that `accept` throws for. */
export async function openSqlite(
  path: string,
  accept?: (query: Query) => Promise<void>,
  pacedBy?: Clock,
): Promise<Driver> {
  createPrivateFile(path);
  const unlock = lockSqlite(path);
  let driver: Driver | undefined;
  try {
    driver = sqliteDriver(connectSqlite(path, { readonly: false }), unlock, pacedBy && pacer(pacedBy));
    await driver.read(async (query) => {
      await accept?.(query);
      await query('pragma journal_mode = wal');
    });
    return driver;
  } catch (error) {
    await (driver ? driver.close() : unlock());
    throw error;
  }
}

/** Reads one moment of a file, without holding up a process that serves it. */
export async function readSqlite<T>(path: string, fn: (query: Query) => Promise<T>): Promise<T> {
  const driver = sqliteDriver(connectSqlite(path, { readonly: true }));
  try {
    return await driver.read((query) => query('begin').then(() => fn(query)));
  } finally {
    await driver.close();
  }
}

/** One transaction on a file that nothing else is using. */
export async function writeSqlite<T>(path: string, fn: (query: Query) => Promise<T>): Promise<T> {
  const driver = sqliteDriver(connectSqlite(path, { readonly: false }));
  try {
    return await driver.transact(fn);
  } finally {
    await driver.close();
  }
}
