import { copyFileSync, existsSync, realpathSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { readFormat, readTables } from '../migrate.js';
import type { Db } from '../sql.js';
import { createPrivateFile, lockSqlite, readSqlite, writeSqlite } from '../sqlite.js';
import { writeBackup } from './backup.js';
import { quoted } from './copy.js';
import { flush, putInPlace, stampOf } from './files.js';
import { labelFile } from './label.js';

/** What a restore does in a database, all of which takes effect at one moment or not at all. */
export interface Installation {
  replace: boolean;
  now: number;
  /** Runs first, and may refuse the target. */
  accept(target: string): void;
  /** Fills an empty database, and checks it. */
  fill(db: Db): Promise<void>;
  /** Runs last before it takes effect. */
  beforeCommit(target: string): Promise<void>;
}

export interface Installed {
  target: string;
  /** The file that holds what was replaced. */
  replaced?: string;
}

function refuseUnasked(target: string, { replace }: Installation): void {
  if (!replace) throw new Error(`${target} is not empty. Add --replace to restore over it; what it holds is kept`);
}

/** Never served, so that nothing is lost with it. */
async function isBlank(db: Db, name: string): Promise<boolean> {
  if ((await readFormat(db, name)) === 0) return true;
  for (const table of (await readTables(db)).keys()) {
    if (table !== 'meta' && (await db.query(`select 1 from ${quoted(table)} limit 1`)).length) return false;
  }
  return true;
}

/** Keeps the bytes, since the reason for a restore is often that they can't be read. */
async function keepFile(path: string, now: number): Promise<string> {
  const kept = `${path}.replaced-${stampOf(now)}`;
  for (const end of ['', '-wal'].filter((each) => existsSync(path + each))) {
    copyFileSync(path + end, kept + end);
    flush(kept + end);
  }
  flush(dirname(kept));
  await labelFile(kept, { source: path, takenAt: now }).catch(() => undefined);
  return kept;
}

export async function installInFile(database: string, installation: Installation): Promise<Installed> {
  const path = existsSync(database) ? realpathSync(database) : database;
  if (existsSync(path) && !statSync(path).isFile()) throw new Error(`${path} is not a ledger: it is not a file`);
  installation.accept(path);
  const unlock = lockSqlite(path, 'Stop it before a restore.');
  const draft = `${path}.restoring`;
  const removeDraft = (): void => {
    for (const end of ['', '-journal']) rmSync(draft + end, { force: true });
  };
  try {
    const occupied =
      existsSync(path) &&
      !(await readSqlite(path, (query) => isBlank({ dialect: 'sqlite', query }, path)).catch(() => false));
    if (occupied) refuseUnasked(path, installation);
    removeDraft();
    createPrivateFile(draft);
    await writeSqlite(draft, (query) => installation.fill({ dialect: 'sqlite', query }));
    const replaced = occupied ? await keepFile(path, installation.now) : undefined;
    await installation.beforeCommit(path);
    // Closing the last connection folds the old log into the old file, which then stays whole until it is replaced.
    await writeSqlite(path, async () => {}).catch(() => undefined);
    for (const end of ['-wal', '-shm', '-journal']) rmSync(path + end, { force: true });
    putInPlace(draft, path);
    return { target: path, replaced };
  } finally {
    removeDraft();
    unlock();
  }
}

/** What it replaces is written to a backup in `keepIn`. */
export async function installInPostgres(url: string, keepIn: string, installation: Installation): Promise<Installed> {
  const { checkServer, lockOutReplicas, openPostgresForCopy } = await import('../postgres.js');
  const driver = openPostgresForCopy(url);
  const { name: target } = driver;
  try {
    installation.accept(target);
    return await driver.transact(async (query) => {
      const db: Db = { dialect: 'postgres', query };
      await checkServer(query, target);
      if (!(await lockOutReplicas(query))) throw new Error(`${target} is in use. Stop every replica before a restore.`);
      let replaced: string | undefined;
      if (!(await isBlank(db, target))) {
        refuseUnasked(target, installation);
        replaced = join(keepIn, `ledger.replaced-${stampOf(installation.now)}`);
        await writeBackup(db, { file: replaced, source: target, takenAt: installation.now });
      }
      for (const table of (await readTables(db)).keys()) await query(`drop table ${quoted(table)}`);
      await installation.fill(db);
      await query(`analyze ${[...(await readTables(db)).keys()].map(quoted).join()}`);
      await installation.beforeCommit(target);
      return { target, replaced };
    });
  } finally {
    await driver.close();
  }
}
