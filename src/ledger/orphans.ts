import type { Footprint } from '../model/caps.js';
import { appendEvent, type NewEvent } from './events.js';
import type { Tx } from './ledger.js';
import type { Orphan, Row } from './schema.js';
import { type Db, inserter, run, statement, updater } from './sql.js';
import { moveUsage } from './usage.js';

const insert = inserter('orphans');
const remove = statement((q, p: { id: string }) => q.deleteFrom('orphans').where('instanceId', '=', p.id));
const byId = statement((q, p: { id: string }) => q.selectFrom('orphans').selectAll().where('instanceId', '=', p.id));

export const updateOrphan = updater('orphans', 'instanceId');

export const orphansOf = statement((q, p: { provisioner: string }) =>
  q.selectFrom('orphans').selectAll().where('provisioner', '=', p.provisioner).orderBy('seq'),
);

export const unpricedOrphans = statement((q) =>
  q
    .selectFrom('orphans')
    .selectAll()
    .where((e) => e.or([e('cost', 'is', null), e('cpus', 'is', null), e('gpus', 'is', null)])),
);

export async function orphanById(db: Db, id: string): Promise<Orphan | undefined> {
  return (await byId(db, { id }))[0];
}

export function listOrphans(
  db: Db,
  page: { pools?: readonly string[]; after?: number; limit: number },
): Promise<Row<'orphans'>[]> {
  return run(db, (q) => {
    let query = q.selectFrom('orphans').selectAll().orderBy('seq', 'desc').limit(page.limit);
    if (page.pools) query = query.where('pool', 'in', ['', ...page.pools]);
    return page.after === undefined ? query : query.where('seq', '<', page.after);
  });
}

export function orphanEvent(tx: Tx, orphan: Orphan, event: NewEvent): Promise<unknown> {
  const { instanceId, provisioner, kind, pool } = orphan;
  return appendEvent(tx, { pool, details: { instanceId, provisioner, kind }, ...event });
}

/** An orphan holds a slot from the moment that it is found. */
export async function addOrphan(tx: Tx, orphan: Orphan): Promise<void> {
  await insert(tx, orphan);
  await moveUsage(tx, [], [{ ...orphan, bucket: 'orphan' }]);
  await orphanEvent(tx, orphan, { type: 'orphan.found', message: `${orphan.instanceId} has no node` });
  tx.wake(`terminate:${orphan.provisioner}`);
}

export async function rebookOrphan(tx: Tx, orphan: Orphan, footprint: Footprint): Promise<void> {
  await updateOrphan(tx, { instanceId: orphan.instanceId, ...footprint });
  await moveUsage(tx, [{ ...orphan, bucket: 'orphan' }], [{ ...orphan, ...footprint, bucket: 'orphan' }]);
}

export async function dropOrphan(tx: Tx, orphan: Orphan, event: NewEvent): Promise<void> {
  await remove(tx, { id: orphan.instanceId });
  await moveUsage(tx, [{ ...orphan, bucket: 'orphan' }], []);
  await orphanEvent(tx, orphan, event);
  tx.wake('all');
}
