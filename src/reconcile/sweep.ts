import { Pauses } from '../fleet/pauses.js';
import { getMeta } from '../ledger/meta.js';
import { orphanEvent, orphansOf, updateOrphan } from '../ledger/orphans.js';
import { problemDiffers } from '../ledger/problems.js';
import type { Orphan } from '../ledger/schema.js';
import type { Db } from '../ledger/sql.js';
import { readUsage } from '../ledger/usage.js';
import { NEVER } from '../runtime/loop.js';
import { report, type Site } from './site.js';

/** More strays than both of these suggest that it is the ledger that is wrong. */
const MANY = { strays: 5, shareOfNodes: 0.1 };
const STOPPED = 'sweep_stopped';

async function readStrays(db: Db, site: Site): Promise<{ strays: Orphan[]; tooMany: number }> {
  const waiting = (await orphansOf(db, { provisioner: site.name })).filter(
    (orphan) => orphan.kind === 'stray' && orphan.removeAt === null,
  );
  if (!waiting.length || (await getMeta(db, 'recovering'))) return { strays: [], tooMany: 0 };
  const usage = (await readUsage(db)).filter((row) => row.provisioner === site.name && row.bucket !== 'orphan');
  const nodes = usage.reduce((sum, row) => sum + row.nodes, 0);
  // Once stopped, it waits for the last, or it would delete the rest while an admin is adopting them one by one.
  const stopped = await problemDiffers(db, `provisioner:${site.name}`, STOPPED, undefined);
  if (stopped || waiting.length > Math.max(MANY.strays, nodes * MANY.shareOfNodes))
    return { strays: [], tooMany: waiting.length };
  const pauses = await Pauses.read(db);
  return { strays: waiting.filter((orphan) => !pauses.covers(orphan)), tooMany: 0 };
}

/** Marks our own orphans for deletion once `orphanGrace` has passed, and returns when the next is due. */
export async function sweepStrays(site: Site): Promise<number> {
  const { core, duty, name } = site;
  const { orphanGrace } = site.active.config.timing;
  const dueAt = (orphan: Orphan): number => duty.due(orphan.firstSeenAt + orphanGrace, orphanGrace);
  const { strays, tooMany } = await core.ledger.read((db) => readStrays(db, site));
  const stopped = {
    message: `${name} had too many orphans to delete unasked, and still has ${tooMany}`,
    remedy: 'Look at `muster orphans list`, then adopt or delete them.',
  };
  await report(duty, `provisioner:${name}`, STOPPED, tooMany ? stopped : undefined);

  const next = Math.min(NEVER, ...strays.map(dueAt));
  if (next > core.clock.now()) return next;
  await duty.write(async (tx) => {
    for (const orphan of (await readStrays(tx, site)).strays) {
      if (dueAt(orphan) > tx.now) continue;
      await updateOrphan(tx, { instanceId: orphan.instanceId, removeAt: tx.now });
      await orphanEvent(tx, orphan, {
        type: 'orphan.deleting',
        message: `${orphan.instanceId} has had no node for too long`,
      });
    }
  });
  return next;
}
