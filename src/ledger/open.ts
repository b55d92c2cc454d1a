import { accessSync, constants, existsSync, rmSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { isPostgresUrl } from '../config/state-files.js';
import type { Clock } from '../runtime/clock.js';
import { randomId, systemRandom } from '../runtime/random.js';
import { putInPlace } from './backup/files.js';
import { labelFile, readLabel } from './backup/label.js';
import type { Driver, Query } from './driver.js';
import { createLedger, type Ledger } from './ledger.js';
import { getMeta } from './meta.js';
import { MIGRATIONS, type Migration, migrate, readFormat } from './migrate.js';
import type { Timeouts } from './postgres-link.js';
import type { Db } from './sql.js';
import { createPrivateFile, openSqlite, readSqlite } from './sqlite.js';
import { withScanner } from './sqlite-scanner.js';

export interface OpenOptions {
  migrations?: readonly Migration[];
  timeouts?: Timeouts;
  /** Long work on SQLite then pauses now and then, or runs on another thread, to let requests in. */
  isServing?: boolean;
}

/** Returns the format of a ledger that may be served, and throws for any other. */
async function servableFormat(db: Db, name: string, known?: number): Promise<number> {
  const format = await readFormat(db, name, known);
  if (format === 0) return 0;
  // Served as it is, it would take every newer instance for a stray, and delete it.
  if (await readLabel(db)) throw new Error(`${name} is a backup. Put it elsewhere, and run \`muster restore\` on it`);
  const moved = await getMeta(db, 'moved');
  if (moved) throw new Error(`${name} was moved to ${moved}, and can't be served again`);
  return format;
}

async function copyBeforeMigration(query: Query, path: string, format: number, clock: Clock): Promise<void> {
  const copy = `${path}.format-${format}.backup`;
  const draft = `${copy}.draft`;
  rmSync(draft, { force: true });
  createPrivateFile(draft);
  try {
    await query('vacuum into ?', [draft]);
    await labelFile(draft, { source: path, takenAt: clock.now() });
    putInPlace(draft, copy);
  } finally {
    rmSync(draft, { force: true });
  }
}

async function openFile(
  path: string,
  clock: Clock,
  migrations: readonly Migration[],
  isServing: boolean,
): Promise<Driver> {
  let format = 0;
  const accept = async (query: Query): Promise<void> => {
    format = await servableFormat({ dialect: 'sqlite', query }, path, migrations.length);
    if (format > 0 && format < migrations.length) await copyBeforeMigration(query, path, format, clock);
  };
  const driver = await openSqlite(path, accept, isServing ? clock : undefined);
  try {
    if (format < migrations.length) await migrate(driver, migrations);
    return isServing ? withScanner(driver, path) : driver;
  } catch (error) {
    await driver.close();
    throw error;
  }
}

/** Checks the server and the ledger, and migrates it if asked to. */
async function visitServer(
  url: string,
  migrations: readonly Migration[],
  { upgrade }: { upgrade: boolean },
): Promise<{ name: string; version: string; format: number }> {
  const { checkServer, openPostgresForUpkeep } = await import('./postgres.js');
  const upkeep = openPostgresForUpkeep(url);
  const { name, dialect } = upkeep;
  try {
    const found = await upkeep.read(async (query) => ({
      name,
      version: await checkServer(query, name),
      format: await servableFormat({ dialect, query }, name, migrations.length),
    }));
    if (upgrade && found.format < migrations.length) await migrate(upkeep, migrations);
    return found;
  } finally {
    await upkeep.close();
  }
}

/** Opens and migrates a path or a `postgres://` URL. `unavailable` means that a later try may work. */
export async function openDriver(database: string, clock: Clock, options: OpenOptions = {}): Promise<Driver> {
  const { migrations = MIGRATIONS, timeouts, isServing = false } = options;
  if (!isPostgresUrl(database)) return openFile(database, clock, migrations, isServing);
  await visitServer(database, migrations, { upgrade: true });
  const { openPostgres } = await import('./postgres.js');
  return openPostgres(database, { clock, id: randomId(systemRandom(), 12), format: migrations.length, timeouts });
}

export async function openLedger(database: string, clock: Clock, options?: OpenOptions): Promise<Ledger> {
  return createLedger(await openDriver(database, clock, { ...options, isServing: true }), clock);
}

function describeFormat(format: number): string {
  if (format === 0) return 'made on the first start';
  return format < MIGRATIONS.length ? `format ${format}, migrated on the next start` : `format ${format}`;
}

/** Says what it found, or throws the cause. It changes nothing, and works beside a running service. */
export async function checkDatabase(database: string): Promise<string> {
  if (isPostgresUrl(database)) {
    const { name, version, format } = await visitServer(database, MIGRATIONS, { upgrade: false });
    return `${name} (version ${version}), ${describeFormat(format)}`;
  }
  let folder = dirname(database);
  while (!existsSync(folder)) folder = dirname(folder);
  if (!statSync(folder).isDirectory()) throw new Error(`${folder} is not a folder`);
  accessSync(folder, constants.W_OK);
  if (!existsSync(database)) return `SQLite at ${database}, ${describeFormat(0)}`;
  accessSync(database, constants.W_OK);
  const format = await readSqlite(database, (query) => servableFormat({ dialect: 'sqlite', query }, database));
  return `SQLite at ${database}, ${describeFormat(format)}`;
}

/** Reads beside a running service. Undefined if there is no ledger of this version's format yet. */
export async function readLedger<T>(database: string, read: (db: Db) => Promise<T>): Promise<T | undefined> {
  const ifCurrent = async (db: Db): Promise<T | undefined> =>
    (await readFormat(db, 'The ledger')) === MIGRATIONS.length ? read(db) : undefined;
  if (!isPostgresUrl(database))
    return existsSync(database) ? readSqlite(database, (query) => ifCurrent({ dialect: 'sqlite', query })) : undefined;
  const upkeep = (await import('./postgres.js')).openPostgresForUpkeep(database);
  return upkeep.read((query) => ifCurrent({ dialect: 'postgres', query })).finally(() => upkeep.close());
}
