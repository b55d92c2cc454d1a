import { inserter, statement } from './sql.js';

export const insertRequest = inserter('requests');

export const requestById = statement((q, p: { id: string }) =>
  q.selectFrom('requests').selectAll().where('id', '=', p.id),
);

export const requestByKey = statement((q, p: { actor: string; key: string }) =>
  q.selectFrom('requests').selectAll().where('actor', '=', p.actor).where('idempotencyKey', '=', p.key),
);
