import { closeSync, existsSync, mkdirSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import Database from 'better-sqlite3';
import { MusterError } from '../domain/errors.js';
import type { Driver, Query } from './driver.js';

const MAX_CACHED_STATEMENTS = 500;
const STORAGE_FAULT = /^SQLITE_(FULL|IOERR|BUSY|LOCKED|READONLY|CANTOPEN|NOMEM|CORRUPT|NOTADB)/;

function translate(error: unknown): unknown {
  if (!(error instanceof Database.SqliteError && STORAGE_FAULT.test(error.code))) return error;
  return new MusterError('unavailable', `The ledger can't be used: ${error.message}`);
}

/** Holds a lock that the system drops when the process dies. It is on a file of its own, so that backups can read. */
export function lockSqlite(path: string): () => void {
  const lock = new Database(`${path}.lock`, { timeout: 2000 });
  try {
    lock.exec('pragma journal_mode = memory; begin exclusive');
  } catch (error) {
    lock.close();
    if (error instanceof Database.SqliteError && error.code === 'SQLITE_BUSY') {
      throw new Error(`Another Muster is serving ${path}. Stop it, or use PostgreSQL to run replicas.`);
    }
    throw error;
  }
  return () => lock.close();
}

/** One connection, used by one caller at a time, so that a read never sees an open transaction. */
export function sqliteDriver(database: Database.Database, onClose?: () => void): Driver {
  const statements = new Map<string, Database.Statement>();
  let turn: Promise<unknown> = Promise.resolve();

  const query: Query = async <R>(sql: string, parameters: readonly unknown[] = []): Promise<R[]> => {
    try {
      let prepared = statements.get(sql);
      if (!prepared) {
        if (statements.size >= MAX_CACHED_STATEMENTS) statements.clear();
        prepared = database.prepare(sql);
        statements.set(sql, prepared);
      }
      if (prepared.reader) return prepared.all(parameters) as R[];
      prepared.run(parameters);
      return [];
    } catch (error) {
      throw translate(error);
    }
  };

  function inTurn<T>(fn: () => Promise<T>): Promise<T> {
    const result = turn.then(fn);
    turn = result.catch(() => undefined);
    return result;
  }

  return {
    dialect: 'sqlite',
    exclusive: true,
    read: (fn) => inTurn(() => fn(query)),
    transact: (fn) =>
      inTurn(async () => {
        await query('begin immediate');
        try {
          const value = await fn(query);
          await query('commit');
          return value;
        } finally {
          if (database.inTransaction) await query('rollback');
        }
      }),
    close: () =>
      inTurn(async () => {
        database.close();
        onClose?.();
      }),
  };
}

export function openSqlite(path: string): Driver {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  // SQLite gives its other files the mode of this one.
  if (!existsSync(path)) closeSync(openSync(path, 'a', 0o600));
  const unlock = lockSqlite(path);
  try {
    const database = new Database(path);
    database.exec('pragma journal_mode = wal; pragma synchronous = full; pragma temp_store = memory');
    return sqliteDriver(database, unlock);
  } catch (error) {
    unlock();
    throw translate(error);
  }
}
