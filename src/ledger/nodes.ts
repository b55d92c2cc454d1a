import { type Compilable, type SelectQueryBuilder, sql } from 'kysely';
import { type Node, RECLAIMABLE_REASONS } from '../model/node.js';
import type { OrderKind } from '../model/order.js';
import { type NodeState, REASONS, type Reason } from '../model/states.js';
import { fromRow, type NodeRow, toRow } from './node-rows.js';
import type { Row, Schema } from './schema.js';
import {
  type Builder,
  bulkInserter,
  bulkUpdater,
  type Db,
  isOfTeam,
  nodeIdsWithEither,
  OLDEST_FIRST,
  run,
  type Statement,
  selectIn,
  statement,
  statementByShape,
} from './sql.js';
import { inWindow, overWindows, type Window } from './windows.js';

export type Select = SelectQueryBuilder<Schema, 'nodes', Row<'nodes'>>;

export const allNodes = (q: Builder): Select => q.selectFrom('nodes').selectAll('nodes');

export function nodesWhere<P>(narrow: (nodes: Select, p: P) => Compilable<NodeRow>): Statement<P, Node> {
  const select = statement((q, p: P) => narrow(allNodes(q), p));
  return async (db, p) => (await select(db, p)).map(fromRow);
}

function nodesWith(
  column: string,
  narrow = (nodes: Select): Select => nodes,
): (db: Db, values: readonly string[]) => Promise<Node[]> {
  const select = selectIn((q, matches) => narrow(allNodes(q).where(matches(column))).orderBy(OLDEST_FIRST));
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
export const liveNodesByName = nodesWith('name', (nodes) => nodes.where('endedAt', 'is', null));
export const nodesOfOrders = nodesWith('orderId');
export const nodesOfLaunches = nodesWith('launchId');

const foremostOfOrder = statement((q, p: { orderId: string; limit: number }) =>
  allNodes(q)
    .where('orderId', '=', p.orderId)
    .orderBy(sql`"standsFor" is null or "endedAt" is null`, 'desc')
    .orderBy('seq', 'desc')
    .limit(p.limit),
);

/** Oldest first. The limit leaves out the oldest of the replacements that have ended. */
export async function nodesOfRequest(db: Db, p: { orderId: string; limit: number }): Promise<Node[]> {
  return (await foremostOfOrder(db, p)).sort((a, b) => a.seq - b.seq).map(fromRow);
}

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
  const rows = await run(db, (q) =>
    within(allNodes(q), reach).where('name', '=', name).orderBy('seq', 'desc').limit(1),
  );
  return rows.map(fromRow)[0];
}

const oldestLive = overWindows(nodesWhere((nodes, p: Window) => inWindow(nodes, p).orderBy('seq')));

/** Newest first. */
export async function liveNodesOfPool(db: Db, p: { pool: string }): Promise<Node[]> {
  return (await oldestLive(db, p)).reverse();
}

export interface NodeQuery extends Reach {
  /** The live ones unless given. */
  state?: NodeState | 'all';
  search?: string;
  /** Only those that were lost, and have ended since this time. */
  lostSince?: number;
  orderBy?: 'name' | 'pool' | 'state' | 'endedAt';
  direction: 'asc' | 'desc';
  /** The last row of the page before. */
  after?: { seq: number; value?: string };
  limit: number;
}

const LOSSES = (Object.keys(REASONS) as Reason[]).filter((reason) => REASONS[reason].lost);

interface PageValues {
  pattern: string;
  seq: number;
  value: string | number;
  lostSince: number;
  limit: number;
}

interface PageShape extends Reach, Pick<NodeQuery, 'state' | 'orderBy' | 'direction'> {
  lostOnly: boolean;
  searches: boolean;
  continues: boolean;
}

const page = statementByShape((q, shape: PageShape, p: PageValues) => {
  const { state, lostOnly, searches, orderBy, direction, continues } = shape;
  let query = within(allNodes(q), shape).limit(p.limit);
  if (state && state !== 'all') query = query.where('state', '=', state);
  if (lostOnly) query = query.where('endedAt', '>=', p.lostSince).where('reason', 'in', LOSSES);
  else if (state !== 'all' && state !== 'terminated') query = query.where('endedAt', 'is', null);
  if (searches) {
    const holds = (column: string) => sql<boolean>`lower(${sql.ref(column)}) like ${p.pattern} escape '!'`;
    query = query.where((e) => {
      const instance = e.selectFrom('instances').select('key').whereRef('instances.key', '=', 'nodes.id');
      const matching = instance.where((i) => i.or([holds('instances.id'), holds('instances.address')]));
      return e.or([holds('name'), holds('id'), e.exists(matching)]);
    });
  }

  const beyond = direction === 'asc' ? '>' : '<';
  if (continues && orderBy) query = query.where((e) => e(e.refTuple(orderBy, 'seq'), beyond, e.tuple(p.value, p.seq)));
  else if (continues) query = query.where('seq', beyond, p.seq);
  return (orderBy ? query.orderBy(orderBy, direction) : query).orderBy('seq', direction);
});

export function listNodeRows(db: Db, query: NodeQuery): Promise<Row<'nodes'>[]> {
  const { pools, team, state, search = '', lostSince, orderBy, direction, after, limit } = query;
  const { seq = 0, value = '' } = after ?? {};
  return page(
    db,
    {
      pools,
      team,
      state,
      orderBy,
      direction,
      lostOnly: lostSince !== undefined,
      searches: !!search,
      continues: !!after,
    },
    {
      pattern: `%${search.toLowerCase().replace(/[!%_]/g, '!$&')}%`,
      seq,
      value: orderBy === 'endedAt' ? Number.parseInt(value, 10) || 0 : value,
      lostSince: lostSince ?? 0,
      limit,
    },
  );
}

// Places

const cheapestFirst = (nodes: Select): Select => nodes.orderBy('rank').orderBy('seq', 'desc');

/** `rank is not null`, in words that keep PostgreSQL from sorting all of `nodes_rank` because that was once empty. */
const HAS_RANK = sql<boolean>`(rank, seq) > (-1000, 0)`;

/** The serving nodes of these orders, order by order, from the cheapest to lose. */
export async function cheapestOfOrders(db: Db, orderIds: readonly string[], limit: number): Promise<Node[]> {
  const rows = await run(db, (q) =>
    cheapestFirst(allNodes(q).where('orderId', 'in', orderIds).where(HAS_RANK).orderBy('orderId')).limit(limit),
  );
  return rows.map(fromRow);
}

export const cheapestOfKind = nodesWhere(
  (nodes, p: { pool: string; kind: OrderKind; team: string | null; limit: number }) =>
    cheapestFirst(nodes.where('pool', '=', p.pool).where('orderKind', '=', p.kind).where(isOfTeam(p.team)))
      .where('rank', 'is not', null)
      .limit(p.limit),
);

/** With `claimers`, only those on which nobody else has a claim. */
export async function undeletedOfOrder(
  db: Db,
  orderId: string,
  claimers: string[] | undefined,
  limit: number,
): Promise<Node[]> {
  const rows = await run(db, (q) => {
    const nodes = allNodes(q)
      .where('orderId', '=', orderId)
      .where('state', 'in', ['pending', 'registered', 'draining']);
    if (!claimers) return nodes.limit(limit);
    return nodes
      .where((e) => {
        const claims = e.selectFrom('claims').select('nodeId').whereRef('claims.nodeId', '=', 'nodes.id');
        return e.not(e.exists(claims.where('actor', 'not in', claimers)));
      })
      .limit(limit);
  });
  return rows.map(fromRow);
}

/** Those that drain for their silence, and gave their place back. One that is heard again returns with its place. */
export const silentWithoutPlace = nodesWhere(
  (nodes, p: { pool: string; orderId: string | null; team: string | null; limit: number }) =>
    nodes
      .where('phase', '=', sql.lit('leaving'))
      .where('pool', '=', p.pool)
      .where('since', 'is not', null)
      .where('reason', '=', 'unhealthy')
      .where('place', 'is', null)
      .where('orderKind', '!=', 'demand')
      .where(sql<boolean>`"orderId" = coalesce(${p.orderId}, "orderId")`)
      .where(isOfTeam(p.team))
      .limit(p.limit),
);

export const vacanciesOf = nodesWhere((nodes, p: { orderId: string; limit: number }) =>
  nodes.where('place', '=', sql.lit('vacant')).where('orderId', '=', p.orderId).orderBy('seq', 'desc').limit(p.limit),
);

/** Those that left a place vacant in an order which now lacks no node. */
export const spentVacancies = nodesWhere((nodes, p: { pool: string; limit: number }) =>
  nodes
    .where('place', '=', sql.lit('vacant'))
    .where('pool', '=', p.pool)
    .where(sql<boolean>`(select filled - "count" from orders where orders.id = nodes."orderId") >= 0`)
    .orderBy('orderId')
    .orderBy('seq')
    .limit(p.limit),
);

/** The one that fills the place which this node had first, or has left it vacant. */
export const holderOfPlace = nodesWhere((nodes, p: { first: string }) =>
  nodes
    .where(
      'id',
      'in',
      nodeIdsWithEither(['id', 'standsFor'], (column) => sql`${sql.ref(column)} = ${p.first}`),
    )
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
