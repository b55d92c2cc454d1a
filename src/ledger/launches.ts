import { sql } from 'kysely';
import type { Flag, Launch } from './schema.js';
import { type Db, inserter, statement, updater } from './sql.js';

/** Waiting nodes that can share a launch. `gangId` is the request of a gang, and '' for all others. */
export interface Group {
  pool: string;
  machine: string;
  onDemandOnly: Flag;
  gangId: string;
}

export const insertLaunch = inserter('launches');
export const updateLaunch = updater('launches', 'id');

const byId = statement((q, p: { id: string }) => q.selectFrom('launches').selectAll().where('id', '=', p.id));

export async function launchById(db: Db, id: string): Promise<Launch | undefined> {
  return (await byId(db, { id }))[0];
}

export const openLaunches = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('launches')
    .select(['id', 'pool', 'machine', 'zone', 'working', 'attempts', 'quietAt', 'dueAt', 'createdAt'])
    .where('settledAt', 'is', null)
    .where('provisioner', '=', p.provisioner)
    .orderBy('createdAt')
    .orderBy('id'),
);

const GANG_ID = sql<string>`case when gang = 1 then "requestId" else '' end`;

/** Oldest first. */
export const waitingGroups = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select(['pool', 'machine', 'onDemandOnly', GANG_ID.as('gangId')])
    .where('bucket', '=', 'waiting')
    .where('provisioner', '=', p.provisioner)
    .groupBy(['pool', 'machine', 'onDemandOnly', GANG_ID])
    .orderBy((e) => e.fn.min('seq')),
);

export const waitingNodes = statement((q, p: Group & { limit: number }) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('bucket', '=', 'waiting')
    .where('pool', '=', p.pool)
    .where('machine', '=', p.machine)
    .where('onDemandOnly', '=', p.onDemandOnly)
    .where(GANG_ID, '=', p.gangId)
    .orderBy('seq')
    .limit(p.limit),
);

/** Gangs that have members in a launch which the cloud has not yet finished. */
export const gangsLaunching = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select('requestId')
    .distinct()
    .where('bucket', '=', 'booting')
    .where('gang', '=', 1)
    .where('provisioner', '=', p.provisioner)
    .where((e) => e.or([e('instanceId', 'is', null), e('relaunch', '=', 1)])),
);
