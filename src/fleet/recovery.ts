import type { Config } from '../config/types.js';
import { appendEvent } from '../ledger/events.js';
import { launchById } from '../ledger/launches.js';
import type { Tx } from '../ledger/ledger.js';
import { listedProvisioners } from '../ledger/listings.js';
import { getMeta, setMeta } from '../ledger/meta.js';
import type { Db } from '../ledger/sql.js';
import type { Node } from '../model/node.js';

/** Ends the wait that follows a restore, if every configured provisioner has been listed since. */
export async function endRecovery(tx: Tx, { provisioners }: Config): Promise<void> {
  if (!(await getMeta(tx, 'recovering'))) return;
  const listed = await listedProvisioners(tx);
  if (![...provisioners.keys()].every((name) => listed.includes(name))) return;
  await setMeta(tx, 'recovering', undefined);
  await appendEvent(tx, { type: 'ledger.recovered', message: 'Every provisioner has been listed since the restore' });
}

/** When the ledger was last restored, or 0. */
export async function restoredAt(db: Db): Promise<number> {
  return Number((await getMeta(db, 'restoredAt')) ?? 0);
}

/** A node that a restored backup shows as on its way may have registered, and taken work, after that backup. */
export async function bootingAtBackup(db: Db, node: Node): Promise<boolean> {
  if (node.phase === 'stopping' || node.phase === 'starting') return (node.since ?? 0) <= (await restoredAt(db));
  const time = node.phase === 'booting' || node.phase === 'launching' ? await restoredAt(db) : 0;
  const launch = time ? await launchById(db, node.run?.launchId) : undefined;
  return launch !== undefined && launch.createdAt <= time;
}
