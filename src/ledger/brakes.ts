import type { Row } from './schema.js';
import { inserter, statement } from './sql.js';

export type Bench = Row<'benches'>;

export const allPauses = statement((q) => q.selectFrom('pauses').selectAll().orderBy('scope'));
export const putPause = inserter('pauses', 'scope');
export const dropPause = statement((q, p: { scope: string }) => q.deleteFrom('pauses').where('scope', '=', p.scope));

export const benchesOf = statement((q, p: { pool: string }) =>
  q.selectFrom('benches').selectAll().where('pool', '=', p.pool).orderBy('machine').orderBy('zone'),
);
export const putBench = inserter('benches', 'pool', 'machine', 'zone');
export const dropBench = statement((q, p: Pick<Bench, 'pool' | 'machine' | 'zone'>) =>
  q.deleteFrom('benches').where('pool', '=', p.pool).where('machine', '=', p.machine).where('zone', '=', p.zone),
);
