import type { Row } from './schema.js';
import { bulkInserter, type Db, inChunks, run, selectIn } from './sql.js';

export type RequestRow = Row<'requests'>;

export const insertRequests = bulkInserter('requests');

export function requestsByKey(db: Db, actor: string, keys: readonly string[]): Promise<RequestRow[]> {
  return inChunks(keys, (chunk) =>
    run(db, (q) =>
      q.selectFrom('requests').selectAll().where('actor', '=', actor).where('idempotencyKey', 'in', chunk),
    ),
  );
}

const annotations = selectIn((q, matches) =>
  q.selectFrom('requests').select(['id', 'annotations']).where(matches('id')),
);

/** By order. */
export async function annotationsOf(db: Db, orderIds: readonly string[]): Promise<Map<string, Record<string, string>>> {
  const rows = await annotations(db, orderIds);
  return new Map(rows.flatMap((row) => (row.annotations === null ? [] : [[row.id, JSON.parse(row.annotations)]])));
}

export const annotationSizes = selectIn((q, matches) =>
  q
    .selectFrom('requests')
    .select((e) => ['id', e.fn<number | null>('length', ['annotations']).as('size')])
    .where(matches('id')),
);

const drop = selectIn((q, matches) => q.deleteFrom('requests').where(matches('id')).where('annotations', 'is', null));
const forgetAnswers = selectIn((q, matches) =>
  q.updateTable('requests').set({ idempotencyKey: null, digest: null, answer: null }).where(matches('id')),
);

/** Annotations stay, since charges are added up by them. */
export async function pruneRequests(db: Db, orderIds: readonly string[]): Promise<void> {
  await drop(db, orderIds);
  await forgetAnswers(db, orderIds);
}
