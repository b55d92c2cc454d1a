import { sql } from 'kysely';
import { type Builder, type Db, statement } from './sql.js';

/** Of the nodes that share a pool, a provisioner and a requester. Money is in millionths. */
export interface Spend {
  pool: string;
  provisioner: string;
  requester: string;
  nodes: number;
  unpriced: number;
  /** The sum of their prices for an hour. */
  cost: number;
  spent: number;
}

const ROWS_PER_READ = 20_000;

/** A node is paid for from its launch to its end. The product is a float, since it can overflow 64 bits. */
function totals(q: Builder, p: { since: number; now: number }) {
  const from = sql`case when "launchedAt" > ${p.since} then "launchedAt" else ${p.since} end`;
  const paid = sql`cast(cost as double precision) * (coalesce("endedAt", ${p.now}) - ${from}) / 3600000`;
  return q
    .selectFrom('nodes')
    .select(['pool', 'provisioner', 'requester'])
    .select([
      sql<number>`count(*)`.as('nodes'),
      sql<number>`count(*) - count(cost)`.as('unpriced'),
      sql<number>`cast(coalesce(sum(cost), 0) as double precision)`.as('cost'),
      sql<number>`coalesce(sum(case when coalesce("endedAt", ${p.now}) > "launchedAt" then ${paid} end), 0)`.as(
        'spent',
      ),
    ])
    .groupBy(['pool', 'provisioner', 'requester']);
}

export const liveSpend = statement((q, p: { since: number; now: number }) => totals(q, p).where('endedAt', 'is', null));

const endedBetween = statement((q, p: { since: number; now: number; after: number; until: number }) =>
  totals(q, p).where('endedAt', '>', p.after).where('endedAt', '<=', p.until).where('launchedAt', 'is not', null),
);

const endOfPage = statement((q, p: { after: number }) =>
  q
    .selectFrom('nodes')
    .select('endedAt')
    .where('endedAt', '>', p.after)
    .orderBy('endedAt')
    .limit(1)
    .offset(ROWS_PER_READ),
);

/** One page of the nodes that ended after `after`, so that no read holds the ledger for long. */
export async function endedSpend(
  db: Db,
  period: { since: number; now: number },
  after: number,
): Promise<{ rows: Spend[]; until: number }> {
  const until = Math.min(period.now, (await endOfPage(db, { after }))[0]?.endedAt ?? period.now);
  return { rows: await endedBetween(db, { ...period, after, until }), until };
}
