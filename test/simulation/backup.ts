import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { backUp } from '../../src/ledger/backup/backup.js';
import { restore } from '../../src/ledger/backup/restore.js';
import { SECOND } from '../support/world.js';
import { LATEST_ARRIVAL_MS, LONGEST_LAG_MS } from './scenario.js';
import type { Stage } from './stage.js';

/** Gives `work` a file with these bytes, and returns the bytes of the file that it writes. */
async function throughFiles(bytes: Buffer, work: (from: string, to: string) => Promise<unknown>) {
  const folder = mkdtempSync(join(tmpdir(), 'muster-simulation-'));
  try {
    const [from, to] = [join(folder, 'from.db'), join(folder, 'to.db')];
    writeFileSync(from, bytes);
    await work(from, to);
    return readFileSync(to);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Backs up the running service. Returns what later stops every replica, and restores that backup. */
export async function takeBackup({ world, dice, promises, owed, count }: Stage) {
  const { clock } = world;
  const rewinds = [promises.remember(), owed.remember()];
  const backup = await throughFiles(world.sqlite.serialize(), (ledger, file) => backUp(ledger, file, clock));
  return async () => {
    for (const replica of world.replicas) replica.crash();
    // The first listing has to show what the old ledger launched last.
    await world.run(LATEST_ARRIVAL_MS + LONGEST_LAG_MS + SECOND);
    const pause = dice.chance(0.3);
    world.replaceLedger(await throughFiles(backup, (file, database) => restore({ file, database, clock, pause })));
    for (const rewind of rewinds) rewind();
    count('restore');
  };
}
