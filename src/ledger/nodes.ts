import { sql } from 'kysely';
import type { Bucket } from '../model/size.js';
import type { NodeState } from '../model/states.js';
import type { Node, Row } from './schema.js';
import { type Db, inChunks, run, statement } from './sql.js';

function newestBy(column: 'id' | 'name' | 'instanceId'): (db: Db, value: string) => Promise<Node | undefined> {
  const select = statement((q, p: { value: string }) =>
    q.selectFrom('nodes').selectAll().where(column, '=', p.value).orderBy('seq', 'desc').limit(1),
  );
  return async (db, value) => (await select(db, { value }))[0];
}

export const nodeById = newestBy('id');
export const nodeByName = newestBy('name');
export const nodeByInstance = newestBy('instanceId');

/** By id, name or instance id. A name that was used again means its newest node. */
export async function findNode(db: Db, key: string): Promise<Node | undefined> {
  return (await nodeById(db, key)) ?? (await nodeByName(db, key)) ?? (await nodeByInstance(db, key));
}

export function nodesBy(db: Db, column: 'id' | 'name' | 'instanceId', values: readonly string[]): Promise<Node[]> {
  return inChunks(values, (chunk) => run(db, (q) => q.selectFrom('nodes').selectAll().where(column, 'in', chunk)));
}

export const nodesOfRequest = statement((q, p: { requestId: string }) =>
  q.selectFrom('nodes').selectAll().where('requestId', '=', p.requestId).orderBy('seq'),
);

export const nodesOfLaunch = statement((q, p: { launchId: string }) =>
  q.selectFrom('nodes').selectAll().where('launchId', '=', p.launchId).orderBy('seq'),
);

const inBucket = statement((q, p: { bucket: Bucket }) =>
  q.selectFrom('nodes').selectAll().where('bucket', '=', p.bucket),
);

const inPoolBucket = statement((q, p: { bucket: Bucket; pool: string }) =>
  q.selectFrom('nodes').selectAll().where('bucket', '=', p.bucket).where('pool', '=', p.pool).orderBy('seq', 'desc'),
);

/** Within a pool, the newest of each bucket come first. */
export async function nodesIn(db: Db, buckets: readonly Bucket[], pool?: string): Promise<Node[]> {
  const lists: Node[][] = [];
  for (const bucket of buckets)
    lists.push(await (pool ? inPoolBucket(db, { bucket, pool }) : inBucket(db, { bucket })));
  return lists.flat();
}

export const countOnDemand = statement((q, p: { pool: string }) =>
  q
    .selectFrom('nodes')
    .select((e) => e.fn.countAll<number>().as('nodes'))
    .where('bucket', 'in', ['waiting', 'booting', 'idle', 'busy'])
    .where('pool', '=', p.pool)
    .where('market', '=', 'on-demand'),
);

export const unpricedNodes = statement((q) =>
  q
    .selectFrom('nodes')
    .selectAll()
    .where('endedAt', 'is', null)
    .where((e) => e.or([e('cost', 'is', null), e('cpus', 'is', null), e('gpus', 'is', null)])),
);

export interface NodeQuery {
  pools?: readonly string[];
  /** The live ones unless given. */
  state?: NodeState | 'all';
  search?: string;
  orderBy?: 'name' | 'pool' | 'state';
  direction: 'asc' | 'desc';
  /** The last row of the page before. */
  after?: { seq: number; value?: string };
  limit: number;
}

export function listNodes(
  db: Db,
  { pools, state, search, orderBy, direction, after, limit }: NodeQuery,
): Promise<Row<'nodes'>[]> {
  return run(db, (q) => {
    let query = q.selectFrom('nodes').selectAll().limit(limit);
    if (pools) query = pools.length > 1 ? query.where('pool', 'in', pools) : query.where('pool', '=', pools[0] ?? '');
    if (state && state !== 'all') query = query.where('state', '=', state);
    if (state !== 'all' && state !== 'terminated') query = query.where('endedAt', 'is', null);
    if (search) {
      const pattern = `%${search.toLowerCase().replace(/[!%_]/g, '!$&')}%`;
      const columns = ['name', 'id', 'instanceId', 'address'].map((column) => sql.ref(column));
      query = query.where((e) =>
        e.or(columns.map((column) => sql<boolean>`lower(${column}) like ${pattern} escape '!'`)),
      );
    }
    const beyond = direction === 'asc' ? '>' : '<';
    if (after && orderBy) {
      query = query.where((e) => e(e.refTuple(orderBy, 'seq'), beyond, e.tuple(after.value ?? '', after.seq)));
    } else if (after) query = query.where('seq', beyond, after.seq);
    return (orderBy ? query.orderBy(orderBy, direction) : query).orderBy('seq', direction);
  });
}
