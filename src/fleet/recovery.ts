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

/** A node that a restored backup shows as booting may have registered, and taken work, after that backup. */
export async function bootingAtBackup(db: Db, node: Node): Promise<boolean> {
  if (node.phase !== 'booting') return false;
  const restoredAt = await getMeta(db, 'restoredAt');
  const launch = restoredAt === undefined ? undefined : await launchById(db, node.run.launchId);
  return launch !== undefined && launch.createdAt <= Number(restoredAt);
}
