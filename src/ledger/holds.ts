import { appendEvent } from './events.js';
import type { Tx } from './ledger.js';
import type { Row } from './schema.js';
import { inserter, statement } from './sql.js';

export type Hold = Row<'holds'>;
type HoldKey = Pick<Hold, 'source' | 'pool'>;

export const allHolds = statement((q) => q.selectFrom('holds').selectAll().orderBy('pool').orderBy('source'));
export const holdsOf = statement((q, p: { pool: string }) =>
  q.selectFrom('holds').selectAll().where('pool', '=', p.pool),
);

const put = inserter('holds', 'pool', 'source');
const select = statement((q, p: HoldKey) =>
  q.selectFrom('holds').selectAll().where('pool', '=', p.pool).where('source', '=', p.source),
);
const remove = statement((q, p: HoldKey) =>
  q.deleteFrom('holds').where('pool', '=', p.pool).where('source', '=', p.source),
);

/** Sets or renews what a source holds in a pool; 0 nodes ends the hold. `onDemand` of the nodes must not be spot. */
export async function setHold(
  tx: Tx,
  { source, pool, nodes, onDemand = 0, ttl }: HoldKey & { nodes: number; onDemand?: number; ttl: number },
  actor?: string,
): Promise<void> {
  const [before] = await select(tx, { source, pool });
  await (nodes
    ? put(tx, { source, pool, nodes, onDemand, ttl, expiresAt: tx.now + ttl })
    : remove(tx, { source, pool }));
  tx.wake('timers');
  if (nodes === (before?.nodes ?? 0) && onDemand === (before?.onDemand ?? 0)) return;
  const [type, message] = nodes ? ['hold.set', `${source} holds ${nodes}`] : ['hold.ended', `${source} holds no more`];
  await appendEvent(tx, { type, message, actor, pool, details: { source, nodes } });
  tx.wake('size');
}
