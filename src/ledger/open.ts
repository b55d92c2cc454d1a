import { accessSync, constants, existsSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Clock } from '../runtime/clock.js';
import { createLedger, type Ledger } from './ledger.js';
import { migrate } from './migrate.js';
import { openSqlite } from './sqlite.js';

export async function openLedger(database: string, clock: Clock): Promise<Ledger> {
  const driver = openSqlite(database);
  try {
    await migrate(driver);
  } catch (error) {
    await driver.close();
    throw error;
  }
  return createLedger(driver, clock);
}

/** Says what it found, or throws the cause. It changes nothing, and works beside a running service. */
export async function checkDatabase(database: string): Promise<string> {
  let nearest = database;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  accessSync(nearest, constants.W_OK);
  return nearest === database ? `SQLite at ${database}` : `SQLite at ${database}, made on the first start`;
}
