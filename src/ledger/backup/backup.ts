import { existsSync, rmSync } from 'node:fs';
import { isPostgresUrl } from '../../config/state-files.js';
import { messageOf } from '../../model/errors.js';
import type { Clock } from '../../runtime/clock.js';
import { readFormat } from '../migrate.js';
import type { Db } from '../sql.js';
import { createPrivateFile, readSqlite, writeSqlite } from '../sqlite.js';
import { copyLedger, type Manifest } from './copy.js';
import { putInPlace, stampOf } from './files.js';
import { labelFile } from './label.js';
import { findCopyFaults, findMiscounts, refuseFaults } from './verify.js';

export interface BackupReport {
  file: string;
  source: string;
  takenAt: string;
  rows: Record<string, number>;
}

export function rowCounts(manifest: Manifest): Record<string, number> {
  return Object.fromEntries(Object.entries(manifest).map(([table, { rows }]) => [table, rows]));
}

/** Writes a backup of what `from` sees. It has its name only once it has passed its checks and `findMore`. */
export async function writeBackup(
  from: Db,
  { file, source, takenAt }: { file: string; source: string; takenAt: number },
  findMore?: (copy: Db) => Promise<string[]>,
): Promise<BackupReport> {
  const format = await readFormat(from, source);
  if (format === 0) throw new Error(`${source} holds no ledger yet`);
  const draft = `${file}.${stampOf(takenAt)}.unverified`;
  let manifest: Manifest;
  try {
    createPrivateFile(draft);
    manifest = await writeSqlite(draft, (query) => copyLedger(from, { dialect: 'sqlite', query }, format));
    await labelFile(draft, { source, takenAt, manifest });
  } catch (error) {
    // It was rolled back, so it holds nothing.
    if (existsSync(draft)) for (const end of ['', '-journal']) rmSync(draft + end, { force: true });
    throw new Error(`No backup was written to ${file}. ${messageOf(error)}`);
  }
  const faults = await readSqlite(draft, async (query) => {
    const copy: Db = { dialect: 'sqlite', query };
    return [...(await findCopyFaults(copy, manifest)), ...((await findMore?.(copy)) ?? [])];
  });
  refuseFaults('The backup', faults, `The ledger is unchanged, and the copy is kept as ${draft}`);
  refuseExisting(file);
  putInPlace(draft, file);
  return { file, source, takenAt: new Date(takenAt).toISOString(), rows: rowCounts(manifest) };
}

function refuseExisting(file: string): void {
  if (existsSync(file)) throw new Error(`${file} exists, and was left as it is. Name another file`);
}

/** Copies one moment of a ledger, which may be in use, into a new SQLite file. */
export async function backUp(database: string, file: string, clock: Clock): Promise<BackupReport> {
  refuseExisting(file);
  const write = (from: Db, source: string): Promise<BackupReport> =>
    writeBackup(from, { file, source, takenAt: clock.now() }, findMiscounts);
  if (!isPostgresUrl(database)) return readSqlite(database, (query) => write({ dialect: 'sqlite', query }, database));
  const driver = (await import('../postgres.js')).openPostgresForCopy(database);
  try {
    return await driver.read((query) => write({ dialect: 'postgres', query }, driver.name));
  } finally {
    await driver.close();
  }
}
