import { type Expression, type ExpressionBuilder, type SqlBool, sql } from 'kysely';
import type { EventType } from '../model/event-types.js';
import type { Tx } from './ledger.js';
import type { Row, Schema } from './schema.js';
import { bulkInserter, type Db, nodeIdsWithEither, run, statement } from './sql.js';

/** The actor of what Muster does by itself. */
export const SYSTEM = 'muster';

export interface NewEvent {
  type: EventType;
  message: string;
  actor?: string;
  pool?: string | null;
  nodeId?: string;
  requestId?: string | null;
  /** Only the events that name its team are shown to a team's caller. */
  team?: string;
  details?: Record<string, string | number | null | undefined>;
}

export interface EventCondition {
  /** `node` is a node's id, or a name, which several nodes may have had. */
  field: 'seq' | 'type' | 'actor' | 'pool' | 'node' | 'nodeId' | 'requestId' | 'team' | 'time';
  operator: '=' | '!=' | '<' | '<=' | '>' | '>=' | 'prefix' | 'not prefix';
  value: string | number;
}

export interface EventQuery {
  /** All must hold. Of a list among them, one must. */
  conditions?: readonly (EventCondition | EventCondition[])[];
  pools?: readonly string[];
  team?: string;
  direction: 'asc' | 'desc';
  /** The last `seq` of the page before. */
  after?: number;
  limit: number;
}

const insert = bulkInserter('events');
const newest = statement((q) => q.selectFrom('events').select('seq').orderBy('seq', 'desc').limit(1));

const next = statement((q, p: { after: number }) =>
  q.selectFrom('events').select('seq').where('seq', '>', p.after).orderBy('seq').limit(1),
);

export function appendEvents(tx: Tx, events: readonly NewEvent[]): Promise<void> {
  if (events.length) tx.wake('events');
  const rows = events.map((event) => ({
    time: tx.now,
    type: event.type,
    actor: event.actor ?? SYSTEM,
    message: event.message,
    pool: event.pool ?? null,
    nodeId: event.nodeId ?? null,
    requestId: event.requestId ?? null,
    team: event.team || null,
    details: event.details ? JSON.stringify(event.details) : null,
  }));
  return insert(tx, rows);
}

export function appendEvent(tx: Tx, event: NewEvent): Promise<void> {
  return appendEvents(tx, [event]);
}

export async function newestEventSeq(db: Db): Promise<number> {
  return (await newest(db))[0]?.seq ?? 0;
}

export async function nextEventSeq(db: Db, after: number): Promise<number | undefined> {
  return (await next(db, { after }))[0]?.seq;
}

function compare(column: string, { operator, value }: EventCondition): Expression<SqlBool> {
  const ref = sql.ref(column);
  if (operator === '!=') return sql`(${ref} is null or ${ref} != ${value})`;
  if (operator !== 'prefix' && operator !== 'not prefix') return sql`${ref} ${sql.raw(operator)} ${value}`;
  const start = sql`substr(coalesce(${ref}, ''), 1, ${sql.lit([...String(value)].length)})`;
  return operator === 'prefix' ? sql`${start} = ${value}` : sql`${start} != ${value}`;
}

function holds(e: ExpressionBuilder<Schema, 'events'>, condition: EventCondition): Expression<SqlBool> {
  const { field, operator } = condition;
  if (field !== 'node') return compare(field, condition);
  const positive = { ...condition, operator: operator.endsWith('prefix') ? 'prefix' : '=' } as const;
  const nodes = nodeIdsWithEither(['id', 'name'], (column) => compare(column, positive));
  return operator === positive.operator
    ? e('nodeId', 'in', nodes)
    : e.or([e('nodeId', 'is', null), e('nodeId', 'not in', nodes)]);
}

export function listEvents(
  db: Db,
  { conditions = [], pools, team, direction, after, limit }: EventQuery,
): Promise<Row<'events'>[]> {
  return run(db, (q) => {
    let query = q.selectFrom('events').selectAll().orderBy('seq', direction).limit(limit);
    if (after !== undefined) query = query.where('seq', direction === 'asc' ? '>' : '<', after);
    if (pools) query = query.where('pool', 'in', ['', ...pools]);
    if (team) query = query.where('team', '=', team);
    for (const choices of conditions) query = query.where((e) => e.or([choices].flat().map((each) => holds(e, each))));
    return query;
  });
}
