import { type EventCondition, type EventQuery, listEvents } from '../../ledger/events.js';
import type { Db } from '../../ledger/sql.js';
import { MusterError } from '../../model/errors.js';
import { parseDuration } from '../../model/units.js';
import { type Handler, reading } from '../context.js';
import type { Output } from '../operations/index.js';
import { DEFAULT_PAGE_SIZE, readCursor, toPage } from '../paging.js';
import { presentEvent } from '../present.js';

const FIELDS = new Map<string, EventCondition['field']>([
  ['type', 'type'],
  ['actor', 'actor'],
  ['pool', 'pool'],
  ['nodeId', 'nodeId'],
  ['node', 'node'],
  ['requestId', 'requestId'],
  ['request', 'requestId'],
  ['team', 'team'],
  ['time', 'time'],
]);

const TERM = /^\s*(?:(?:and\s+|,\s*))?(\w+)\s*(!=|<=|>=|[=<>])\s*(?:"([^"]*)"|([^\s,"]+))/i;

function parseTerm(name: string, operator: EventCondition['operator'], value: string, now: number): EventCondition {
  const field = FIELDS.get(name);
  const refuse = (why: string): MusterError => new MusterError('invalid_argument', `filter: ${why}`);
  if (!field)
    throw refuse(`there is no field ${name}. The fields are type, actor, pool, team, node, nodeId, requestId and time`);
  if (field === 'time') {
    const ago = parseDuration(value.replace(/^-/, ''));
    const time = ago === undefined ? (/^\d{4}-\d\d-\d\d/.test(value) ? Date.parse(value) : Number.NaN) : now - ago;
    if (Number.isNaN(time)) throw refuse('time takes a date such as 2030-01-31T12:00Z, or an age such as 2h');
    return { field, operator, value: time };
  }
  if (operator !== '=' && operator !== '!=') throw refuse(`${name} takes only = and !=`);
  if (!value.endsWith('*')) return { field, operator, value };
  return { field, operator: operator === '=' ? 'prefix' : 'not prefix', value: value.slice(0, -1) };
}

function parseFilter(filter: string, now: number): EventCondition[][] {
  const conditions: EventCondition[][] = [];
  for (let rest = filter; rest.trim(); ) {
    const [term, name = '', operator, quoted, bare] = TERM.exec(rest) ?? [];
    if (!term)
      throw new MusterError('invalid_argument', 'filter: write terms such as pool=cpu, type=scale.* or time>2h');
    const values = bare?.split('|') ?? [quoted ?? ''];
    const choices = values.map((value) => parseTerm(name, operator as EventCondition['operator'], value, now));
    // `a|b` means either, so with != it means neither.
    conditions.push(...(operator === '!=' ? choices.map((choice) => [choice]) : [choices]));
    rest = rest.slice(term.length);
  }
  return conditions;
}

export async function pageOfEvents(
  db: Db,
  query: Omit<EventQuery, 'after' | 'limit'>,
  { pageSize = DEFAULT_PAGE_SIZE, pageToken }: { pageSize?: number; pageToken?: string },
): Promise<Output<'listAudit'>> {
  const order = `events ${query.direction}`;
  const rows = await listEvents(db, { ...query, after: readCursor(pageToken, order)?.seq, limit: pageSize + 1 });
  const page = toPage(rows, pageSize, order, ({ seq }) => ({ seq }));
  return { events: page.rows.map(presentEvent), nextPageToken: page.nextPageToken };
}

export const listAudit: Handler<'listAudit'> = async (context, { filter = '', orderBy = 'time desc', ...page }) => {
  const { core, caller } = context;
  const conditions = parseFilter(filter, core.clock.now());
  const direction = orderBy.endsWith('desc') ? 'desc' : 'asc';
  const query = { conditions, pools: caller.pools, team: caller.team, direction } as const;
  return reading(context, (db) => pageOfEvents(db, query, page), { isScan: conditions.length > 0 || !!caller.pools });
};
