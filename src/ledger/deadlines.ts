import { sql } from 'kysely';
import type { Bucket } from '../model/size.js';
import type { Node } from './schema.js';
import { type Statement, statement } from './sql.js';

interface Oldest {
  pool: string;
  bucket: Bucket;
  limit: number;
}

/** The nodes of a bucket whose time in `column` is oldest. */
function oldestBy(column: 'launchedAt' | 'idleSince'): Statement<Oldest, Node> {
  return statement((q, p: Oldest) =>
    q
      .selectFrom('nodes')
      .selectAll()
      .where('bucket', '=', p.bucket)
      .where('pool', '=', p.pool)
      .where(column, 'is not', null)
      .orderBy(column)
      .orderBy('seq')
      .limit(p.limit),
  );
}

export const oldestLaunched = oldestBy('launchedAt');
export const longestIdle = oldestBy('idleSince');

export const soonestExpiring = statement((q, p: { limit: number }) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('expiresAt', 'is not', null)
    .where('released', '=', sql.lit(0))
    .orderBy('expiresAt')
    .orderBy('seq')
    .limit(p.limit),
);

export const silentNodes = statement((q, p: { pool: string; since: number }) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('bucket', 'in', ['idle', 'busy', 'leaving'])
    .where('pool', '=', p.pool)
    .where('boot', '=', 'ready')
    .where('heartbeatAt', '<=', p.since),
);

/** Registered by other means than their bootstrap, which has not got as far as their `busyCheck`. */
export const uncheckedNodes = statement((q, p: { pool: string; launchedBy: number }) =>
  q
    .selectFrom('nodes')
    .select('name')
    .where('bucket', 'in', ['idle', 'busy'])
    .where('pool', '=', p.pool)
    .where('hasBusyCheck', '=', 1)
    .where((e) => e.or([e('boot', 'is', null), e('boot', '=', 'booting')]))
    .where('launchedAt', '<=', p.launchedBy)
    .orderBy('seq'),
);

/** Stops the `ttl` of nodes that have ended from lowering a pool's size later. */
export const dropEndedTtls = statement((q, p: { pool: string }) =>
  q
    .updateTable('nodes')
    .set({ released: 1 })
    .where('expiresAt', 'is not', null)
    .where('released', '=', sql.lit(0))
    .where('pool', '=', p.pool)
    .where('bucket', 'is', null),
);
