import type { Row } from './schema.js';
import { bulkInserter, type Db, inChunks, run, statement } from './sql.js';

export type RequestRow = Row<'requests'>;

export const insertRequests = bulkInserter('requests');

export const requestById = statement((q, p: { id: string }) =>
  q.selectFrom('requests').selectAll().where('id', '=', p.id),
);

export function requestsByKey(db: Db, actor: string, keys: readonly string[]): Promise<RequestRow[]> {
  return inChunks(keys, (chunk) =>
    run(db, (q) =>
      q.selectFrom('requests').selectAll().where('actor', '=', actor).where('idempotencyKey', 'in', chunk),
    ),
  );
}
