import type { Flag } from './schema.js';
import { statement } from './sql.js';

interface Generation {
  pool: string;
  machine: string;
  revision: number | null;
  drifted: Flag;
}

/** Live nodes that were launched alike. */
export const generations = statement((q) =>
  q
    .selectFrom('nodes')
    .select(['pool', 'machine', 'revision', 'drifted'])
    .distinct()
    .where('endedAt', 'is', null)
    .where('revision', 'is not', null),
);

export const nodesOfGeneration = statement((q, p: Generation) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('endedAt', 'is', null)
    .where('pool', '=', p.pool)
    .where('machine', '=', p.machine)
    .where('revision', '=', p.revision)
    .where('drifted', '=', p.drifted),
);

/** Idle ones first. Named nodes and gang members are never replaced, so drift alone doesn't take them. */
export const outdatedNodes = statement((q, p: { pool: string; rollDrift: Flag; launchedBy: number; limit: number }) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('bucket', 'in', ['idle', 'busy'])
    .where('pool', '=', p.pool)
    .where((e) =>
      e.or([
        e('launchedAt', '<=', p.launchedBy),
        e.and([e('drifted', '=', 1), e('drifted', '=', p.rollDrift), e('named', '=', 0), e('gang', '=', 0)]),
      ]),
    )
    .orderBy('bucket', 'desc')
    .orderBy('seq')
    .limit(p.limit),
);
