import type { Bench } from '../model/offering.js';
import { inserter, statement } from './sql.js';

export const benchesOf = statement((q, p: { pool: string }) =>
  q
    .selectFrom('benches')
    .selectAll()
    .where('pool', '=', p.pool)
    .orderBy('failedAt')
    .orderBy('target')
    .orderBy('setback'),
);
export const stockoutsBeside = statement((q, p: { pool: string }) =>
  q
    .selectFrom('benches')
    .selectAll()
    .where('pool', '!=', p.pool)
    .where('setback', '=', 'refusal')
    .where('code', '=', 'capacity')
    .orderBy('until')
    .orderBy('pool')
    .orderBy('target'),
);
export const dropRefusals = statement((q, p: { before: number }) =>
  q.deleteFrom('benches').where('setback', '=', 'refusal').where('until', '<', p.before),
);
export const putBench = inserter('benches', 'pool', 'target', 'setback');
export const dropBench = statement((q, p: Pick<Bench, 'pool' | 'target' | 'setback'>) =>
  q.deleteFrom('benches').where('pool', '=', p.pool).where('target', '=', p.target).where('setback', '=', p.setback),
);
export const dropBenches = statement((q, p: { pool: string }) => q.deleteFrom('benches').where('pool', '=', p.pool));
