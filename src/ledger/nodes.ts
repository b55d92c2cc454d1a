import { type Compilable, type SelectQueryBuilder, sql } from 'kysely';
import { type Node, type Phase, RECLAIMABLE_REASONS } from '../model/node.js';
import type { OrderKind } from '../model/order.js';
import { type Market, type NodeState, REASONS, type Reason } from '../model/states.js';
import { fromRow, type NodeRow, toRow } from './node-rows.js';
import type { Flag, Row, Schema } from './schema.js';
import {
  type Builder,
  bulkInserter,
  bulkUpdater,
  type Db,
  isAmong,
  isOfTeam,
  nameList,
  run,
  type Statement,
  selectIn,
  statement,
} from './sql.js';

type Select = SelectQueryBuilder<Schema, 'nodes', Row<'nodes'>>;

const all = (q: Builder): Select => q.selectFrom('nodes').selectAll('nodes');

function nodesWhere<P>(narrow: (nodes: Select, p: P) => Compilable<NodeRow>): Statement<P, Node> {
  const select = statement((q, p: P) => narrow(all(q), p));
  return async (db, p) => (await select(db, p)).map(fromRow);
}

function nodesWith(
  column: string,
  narrow = (nodes: Select): Select => nodes.orderBy('seq'),
): (db: Db, values: readonly string[]) => Promise<Node[]> {
  const select = selectIn((q, matches) => narrow(all(q).where(matches(column))));
  return async (db, values) => (await select(db, values)).map(fromRow);
}

const insert = bulkInserter('nodes');
const update = bulkUpdater('nodes', 'id');

/** These two are for `nodes/change.ts`, which keeps the counters, orders and events in step. */
export function insertNodeRows(db: Db, nodes: readonly Node[]): Promise<void> {
  return insert(db, nodes.map(toRow));
}

export function updateNodeRows(db: Db, versions: readonly (readonly [Node, Node])[]): Promise<void> {
  return update(
    db,
    versions.map(([before, after]) => [toRow(before), toRow(after)]),
  );
}

// Finding nodes

export const nodesById = nodesWith('id');
export const liveNodesByName = nodesWith('name', (nodes) => nodes.where('endedAt', 'is', null).orderBy('seq'));
export const nodesOfOrders = nodesWith('orderId');
export const nodesOfLaunches = nodesWith('launchId');

export async function nodeById(db: Db, id: string): Promise<Node | undefined> {
  return (await nodesById(db, [id]))[0];
}

const newestNamed = nodesWhere((nodes, p: { name: string }) =>
  nodes.where('name', '=', p.name).orderBy('seq', 'desc').limit(1),
);

/** The nodes that a caller may see. */
interface Reach {
  pools?: readonly string[];
  team?: string;
}

function within(nodes: Select, { pools, team }: Reach): Select {
  let query = nodes;
  if (pools) query = pools.length > 1 ? query.where('pool', 'in', pools) : query.where('pool', '=', pools[0] ?? '');
  // The second condition is that of the index.
  return team ? query.where('team', '=', team).where('team', '!=', sql.lit('')) : query;
}

/** A name that was used again means its newest node. */
export async function nodeByName(db: Db, name: string, reach: Reach = {}): Promise<Node | undefined> {
  if (!reach.pools && !reach.team) return (await newestNamed(db, { name }))[0];
  const rows = await run(db, (q) => within(all(q), reach).where('name', '=', name).orderBy('seq', 'desc').limit(1));
  return rows.map(fromRow)[0];
}

export const liveNodesOfPool = nodesWhere((nodes, p: { pool: string }) =>
  nodes.where('endedAt', 'is', null).where('pool', '=', p.pool).orderBy('seq', 'desc'),
);

export interface NodeQuery extends Reach {
  /** The live ones unless given. */
  state?: NodeState | 'all';
  search?: string;
  orderBy?: 'name' | 'pool' | 'state';
  direction: 'asc' | 'desc';
  /** The last row of the page before. */
  after?: { seq: number; value?: string };
  limit: number;
}

export function listNodeRows(
  db: Db,
  { state, search, orderBy, direction, after, limit, ...reach }: NodeQuery,
): Promise<Row<'nodes'>[]> {
  return run(db, (q) => {
    let query = within(all(q), reach).limit(limit);
    if (state && state !== 'all') query = query.where('state', '=', state);
    if (state !== 'all' && state !== 'terminated') query = query.where('endedAt', 'is', null);
    if (search) {
      const pattern = `%${search.toLowerCase().replace(/[!%_]/g, '!$&')}%`;
      const holds = (column: string) => sql<boolean>`lower(${sql.ref(column)}) like ${pattern} escape '!'`;
      query = query.where((e) => {
        const instance = e.selectFrom('instances').select('key').whereRef('instances.nodeId', '=', 'nodes.id');
        const matching = instance.where((i) => i.or([holds('instances.id'), holds('instances.address')]));
        return e.or([holds('name'), holds('id'), e.exists(matching)]);
      });
    }

    const beyond = direction === 'asc' ? '>' : '<';
    if (after && orderBy) {
      query = query.where((e) => e(e.refTuple(orderBy, 'seq'), beyond, e.tuple(after.value ?? '', after.seq)));
    } else if (after) query = query.where('seq', beyond, after.seq);
    return (orderBy ? query.orderBy(orderBy, direction) : query).orderBy('seq', direction);
  });
}

// Places

const cheapestFirst = (nodes: Select): Select =>
  nodes.where('rank', 'is not', null).orderBy('rank').orderBy('seq', 'desc');

/** The serving nodes of these orders, order by order, from the cheapest to lose. */
export async function cheapestOfOrders(db: Db, orderIds: readonly string[], limit: number): Promise<Node[]> {
  const rows = await run(db, (q) =>
    cheapestFirst(all(q).where('orderId', 'in', orderIds).orderBy('orderId')).limit(limit),
  );
  return rows.map(fromRow);
}

export const cheapestOfKind = nodesWhere(
  (nodes, p: { pool: string; kind: OrderKind; team: string | null; limit: number }) =>
    cheapestFirst(nodes.where('pool', '=', p.pool).where('orderKind', '=', p.kind).where(isOfTeam(p.team))).limit(
      p.limit,
    ),
);

export const undeletedOfOrder = nodesWhere((nodes, p: { orderId: string; limit: number }) =>
  nodes.where('orderId', '=', p.orderId).where('state', 'in', ['pending', 'registered', 'draining']).limit(p.limit),
);

export const vacanciesOf = nodesWhere((nodes, p: { orderId: string; limit: number }) =>
  nodes.where('place', '=', sql.lit('vacant')).where('orderId', '=', p.orderId).orderBy('seq', 'desc').limit(p.limit),
);

/** The one that fills the place which this node had first, or has left it vacant. */
export const holderOfPlace = nodesWhere((nodes, p: { first: string }) =>
  nodes
    .where((e) => e.or([e('id', '=', p.first), e('standsFor', '=', p.first)]))
    .where((e) => e.or([e('rank', 'is not', null), e('place', '=', 'vacant')]))
    .orderBy('seq', 'desc')
    .limit(1),
);

/** See `isReclaimable`. */
export const reclaimableNodes = nodesWhere((nodes, p: { pool: string; limit: number }) =>
  nodes
    .where('pool', '=', p.pool)
    .where('phase', '=', sql.lit('leaving'))
    .where('reason', 'in', RECLAIMABLE_REASONS)
    .where(sql<boolean>`"hasOnDrain" + named + gang = 0`)
    .where('since', 'is not', null)
    .orderBy('since', 'desc')
    .orderBy('seq', 'desc')
    .limit(p.limit),
);

// Deadlines. `paused` is a `nameList` of the provisioners whose nodes a pause holds back.

export interface Timed {
  pool: string;
  paused: string;
  limit: number;
}

const ASKED = Object.entries(REASONS).flatMap(([reason, { asked }]) => (asked ? (reason as Reason) : []));

function oldestFirst(nodes: Select, phase: Phase, p: Timed): Select {
  return nodes
    .where('nodes.phase', '=', phase)
    .where('nodes.pool', '=', p.pool)
    .where('since', 'is not', null)
    .where((e) => e.or([e.not(isAmong('provisioner', p.paused)), e('reason', 'in', ASKED)]))
    .orderBy('since')
    .orderBy('nodes.seq')
    .limit(p.limit);
}

export const longestIn = nodesWhere((nodes, p: Timed & { phase: Phase }) => oldestFirst(nodes, p.phase, p));
export const drainedNodes = nodesWhere((nodes, p: Timed) =>
  oldestFirst(nodes, 'leaving', p).where('awaits', 'is', null),
);

/** Those whose order can do without them, and the plan too if it stands. With `checkedOnly`, those with a `busyCheck`. */
export const longestIdle = nodesWhere((nodes, p: Timed & { checkedOnly: Flag; planStands: Flag }) =>
  oldestFirst(nodes, 'idle', p)
    .where('hasBusyCheck', '>=', p.checkedOnly)
    .where((e) => e.or([e('tasks', 'is', null), e(sql.lit(0), '=', p.planStands)]))
    .where((e) => {
      const order = e.selectFrom('orders').select('orders.id').whereRef('orders.id', '=', 'nodes.orderId');
      return e.or([e('orderKind', 'in', ['scale', 'size', 'floor']), e.exists(order.whereRef('filled', '>', 'count'))]);
    }),
);

const quietRows = statement((q, p: { pool: string; since: number; phases: string }) =>
  all(q)
    .leftJoin('heartbeats', 'heartbeats.nodeId', 'nodes.id')
    .select('heartbeats.at')
    .where('endedAt', 'is', null)
    .where('pool', '=', p.pool)
    .where(isAmong('phase', p.phases))
    .where('boot', 'in', ['booting', 'ready'])
    .where('reportedAt', '<=', p.since)
    .where((e) => e.or([e('at', 'is', null), e('at', '<=', p.since)]))
    .orderBy('seq'),
);

/** The nodes whose agent has not been heard since a time, with when it last was. */
export async function quietNodes(
  db: Db,
  pool: string,
  since: number,
  ...phases: Phase[]
): Promise<{ node: Node; heardAt: number }[]> {
  const rows = await quietRows(db, { pool, since, phases: nameList(phases) });
  return rows.map((row) => ({ node: fromRow(row), heardAt: Math.max(row.at ?? 0, row.reportedAt ?? 0) }));
}

/** Registered by other means than their bootstrap, which has not got as far as their `busyCheck`. */
export const uncheckedNodes = nodesWhere((nodes, p: { pool: string; launchedBy: number }) =>
  nodes
    .where('endedAt', 'is', null)
    .where('pool', '=', p.pool)
    .where('state', '=', 'registered')
    .where('hasBusyCheck', '=', 1)
    .where((e) => e.or([e('boot', 'is', null), e('boot', '=', 'booting')]))
    .where('launchedAt', '<=', p.launchedBy)
    .orderBy('seq'),
);

// Drift and age

export interface Generation {
  pool: string;
  machine: string;
  offering: string;
  /** Empty where it is not known. */
  image: string;
  revision: number | null;
  drifted: Flag | null;
}

const LAUNCH_IMAGE = sql<string>`coalesce(launches.image, '')`;

/** Live nodes that were launched alike. */
export const generations = statement((q) =>
  q
    .selectFrom('nodes')
    .innerJoin('launches', 'launches.id', 'nodes.launchId')
    .select(['nodes.pool', 'machine', 'offering', LAUNCH_IMAGE.as('image'), 'revision', 'drifted', 'cpus', 'memory'])
    .distinct()
    .where('endedAt', 'is', null)
    .where('revision', 'is not', null),
);

export const idsOfGeneration = statement((q, p: Generation) =>
  q
    .selectFrom('nodes')
    .innerJoin('launches', 'launches.id', 'nodes.launchId')
    .select(['nodes.id', 'launchId'])
    .where('endedAt', 'is', null)
    .where('nodes.pool', '=', p.pool)
    .where('machine', '=', p.machine)
    .where('offering', '=', p.offering)
    .where(LAUNCH_IMAGE, '=', p.image)
    .where('revision', '=', p.revision)
    .where('drifted', '=', p.drifted),
);

/** Idle ones first. Named nodes and gang members are never replaced, so drift alone doesn't take them. */
export const outdatedNodes = nodesWhere((nodes, p: Timed & { rollDrift: Flag; launchedBy: number }) =>
  nodes
    .where('endedAt', 'is', null)
    .where('pool', '=', p.pool)
    .where('state', '=', 'registered')
    .where((e) => e.not(isAmong('provisioner', p.paused)))
    .where((e) =>
      e.or([
        e('launchedAt', '<=', p.launchedBy),
        e.and([e('drifted', '=', 1), e('drifted', '=', p.rollDrift), e('named', '=', 0), e('gang', '=', 0)]),
      ]),
    )
    .orderBy('phase', 'desc')
    .orderBy('seq')
    .limit(p.limit),
);

export const countRolling = statement((q, p: { pool: string }) =>
  q
    .selectFrom('nodes')
    .select((e) => e.fn.countAll<number>().as('nodes'))
    .where('phase', 'in', ['leaving', 'terminating'])
    .where('pool', '=', p.pool)
    .where('since', 'is not', null)
    .where('reason', 'in', ['drifted', 'max_age', 'consolidated']),
);

// Budgets

/** With `force`, also those that are on their way out for another reason. */
export const nodesToStop = nodesWhere(
  (nodes, p: { pool: string; team: string | null; paused: string; force: Flag; limit: number }) =>
    nodes
      .where('endedAt', 'is', null)
      .where('pool', '=', p.pool)
      .where(isOfTeam(p.team))
      .where((e) => e.not(isAmong('provisioner', p.paused)))
      .where(sql<boolean>`(rank is not null or phase = 'kept' or (${p.force} = 1 and reason != 'budget_terminate'))`)
      .orderBy('seq')
      .limit(p.limit),
);

/** The live nodes of each payer, and their price for an hour. */
export const livePrices = statement((q) =>
  q
    .selectFrom('nodes')
    .select(['pool', 'provisioner', 'team', 'requester'])
    .select([
      sql<number>`count(*)`.as('nodes'),
      sql<number>`count(case when cost is null and phase = 'waiting' then 1 end)`.as('unpricedWaiting'),
      sql<number>`coalesce(sum(cost), 0)`.as('cost'),
    ])
    .where('endedAt', 'is', null)
    .groupBy(['pool', 'provisioner', 'team', 'requester']),
);

// Launching

/** Waiting nodes that can share a launch. */
export interface Queue {
  provisioner: string;
  queue: string;
  pool: string;
}

const nextQueue = statement((q, p: { provisioner: string; after: string }) =>
  q
    .selectFrom('nodes')
    .select(['queue', 'seq', 'pool'])
    .where('provisioner', '=', p.provisioner)
    .where('queue', '>', p.after)
    .orderBy('queue')
    .orderBy('seq')
    .limit(1),
);

/** Oldest first. It steps from queue to queue, so that it costs the same however many nodes wait. */
export async function queuesOf(db: Db, provisioner: string): Promise<Queue[]> {
  const queues: (Queue & { seq: number })[] = [];
  for (;;) {
    const [head] = await nextQueue(db, { provisioner, after: queues.at(-1)?.queue ?? '' });
    if (!head?.queue) return queues.sort((a, b) => a.seq - b.seq);
    queues.push({ provisioner, queue: head.queue, pool: head.pool, seq: head.seq });
  }
}

function inQueue(nodes: Select, p: Queue & { limit: number }): Select {
  return nodes.where('provisioner', '=', p.provisioner).where('queue', '=', p.queue).orderBy('seq').limit(p.limit);
}

export const waitingNodes = nodesWhere(inQueue);
export const waitingNotSaying = nodesWhere((nodes, p: Queue & { limit: number; message: string }) =>
  inQueue(nodes, p).where((e) => e.or([e('message', 'is', null), e('message', '!=', p.message)])),
);
export const waitingWithBooking = nodesWhere((nodes, p: Queue & { limit: number }) =>
  inQueue(nodes, p).where((e) => e.or([e('cost', '>', 0), e('cpus', '>', 0), e('gpus', '>', 0)])),
);

/** The gangs that have members whose launch the cloud has not yet finished. */
export const gangsLaunching = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select('orderId')
    .distinct()
    .where(sql<boolean>`phase in ('launching', 'relaunching') and gang = 1`)
    .where('provisioner', '=', p.provisioner),
);

export const memberWithoutInstance = statement((q, p: { orderId: string }) =>
  q
    .selectFrom('nodes')
    .select('id')
    .where('orderId', '=', p.orderId)
    .where('phase', 'in', ['waiting', 'launching', 'relaunching'])
    .limit(1),
);

export const countMembers = statement((q, p: { launchId: string }) =>
  q
    .selectFrom('nodes')
    .select((e) => e.fn.countAll<number>().as('nodes'))
    .where('launchId', '=', p.launchId),
);

export const pendingMember = statement((q, p: { launchId: string }) =>
  q.selectFrom('nodes').select('id').where('launchId', '=', p.launchId).where('state', '=', 'pending').limit(1),
);

export const newestBoot = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select((e) => e.fn.max('since').as('at'))
    .where('phase', 'in', ['launching', 'booting'])
    .where('since', 'is not', null)
    .where('provisioner', '=', p.provisioner),
);

// Prices and plans

export const unpricedProducts = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select(['pool', 'provisioner', 'type', 'market'])
    .distinct()
    .where('endedAt', 'is', null)
    .where('provisioner', '=', p.provisioner)
    .where('phase', '!=', 'waiting')
    .where((e) => e.or([e('cost', 'is', null), e('cpus', 'is', null), e('gpus', 'is', null), e('memory', 'is', null)])),
);

/** Launched nodes of one product that lack any of these parts of their size. */
export async function unpricedNodes(
  db: Db,
  { pool, provisioner, type, market }: { pool: string; provisioner: string; type: string; market: Market },
  parts: readonly ('cpus' | 'memory' | 'gpus' | 'cost')[],
  limit: number,
): Promise<Node[]> {
  const rows = await run(db, (q) =>
    all(q)
      .where('endedAt', 'is', null)
      .where((e) => e.and({ pool, provisioner, type, market }))
      .where('phase', '!=', 'waiting')
      .where((e) => e.or(parts.map((part) => e(part, 'is', null))))
      .orderBy('seq')
      .limit(limit),
  );
  return rows.map(fromRow);
}

/** When a pool's newest registered nodes were launched, and when they registered. */
export const latestBoots = statement((q, p: { pool: string; limit: number }) =>
  q
    .selectFrom('nodes')
    .select(['launchedAt', 'registeredAt'])
    .where('pool', '=', p.pool)
    .where('launchId', 'is not', null)
    .where('registeredAt', 'is not', null)
    .orderBy('seq', 'desc')
    .limit(p.limit),
);
