import { inserter, statement } from './sql.js';

export const allLeases = statement((q) => q.selectFrom('leases').selectAll());
export const putLease = inserter('leases', 'name');
export const leaseByName = statement((q, p: { name: string }) =>
  q.selectFrom('leases').selectAll().where('name', '=', p.name),
);
