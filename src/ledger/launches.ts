import type { Launch, Node } from './schema.js';
import { type Db, inserter, statement, updater } from './sql.js';

/** Waiting nodes that can share a launch. */
export interface Group {
  queue: string;
  provisioner: string;
  pool: string;
  machine: string;
  /** The request, if they are a gang. */
  gangId: string | null;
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

export function queueOf({ pool, machine, onDemandOnly, gang, requestId }: Node): string {
  return JSON.stringify([pool, machine, onDemandOnly, gang ? requestId : '']);
}

const nextQueue = statement((q, p: { provisioner: string; after: string }) =>
  q
    .selectFrom('nodes')
    .select(['queue', 'seq', 'pool', 'machine', 'gang', 'requestId'])
    .where('provisioner', '=', p.provisioner)
    .where('queue', '>', p.after)
    .orderBy('queue')
    .orderBy('seq')
    .limit(1),
);

/** Oldest first. It steps from queue to queue, so that it costs the same however many nodes wait. */
export async function waitingGroups(db: Db, provisioner: string): Promise<Group[]> {
  const groups: (Group & { seq: number })[] = [];
  for (;;) {
    const [head] = await nextQueue(db, { provisioner, after: groups.at(-1)?.queue ?? '' });
    if (!head?.queue) return groups.sort((a, b) => a.seq - b.seq);
    const { queue, seq, pool, machine } = head;
    groups.push({ queue, seq, provisioner, pool, machine, gangId: head.gang ? head.requestId : null });
  }
}

export const waitingNodes = statement((q, p: Group & { limit: number }) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('provisioner', '=', p.provisioner)
    .where('queue', '=', p.queue)
    .orderBy('seq')
    .limit(p.limit),
);

export const nodesNotSaying = statement((q, p: Group & { message: string }) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('provisioner', '=', p.provisioner)
    .where('queue', '=', p.queue)
    .where((e) => e.or([e('message', 'is', null), e('message', '!=', p.message)]))
    .orderBy('seq'),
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
