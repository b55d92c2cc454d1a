import { sql } from 'kysely';
import { type Candidate, UNKNOWN } from '../model/caps.js';
import type { Row } from './schema.js';
import { type Db, statement } from './sql.js';

export type UsageRow = Row<'usage'>;
export type Holder = Candidate & Pick<UsageRow, 'phase' | 'team'>;

const COUNTERS = ['nodes', 'cpus', 'gpus', 'cost', ...Object.values(UNKNOWN)] as const;

const all = statement((q) => q.selectFrom('usage').selectAll().where('nodes', '!=', 0));
const ofPool = statement((q, p: { pool: string }) => q.selectFrom('usage').selectAll().where('pool', '=', p.pool));
const add = statement((q, p: UsageRow) =>
  q
    .insertInto('usage')
    .values(
      Object.fromEntries(
        (['pool', 'provisioner', 'phase', 'team', ...COUNTERS] as const).map((key) => [key, p[key]]),
      ) as UsageRow,
    )
    .onConflict((row) =>
      row
        .columns(['pool', 'provisioner', 'phase', 'team'])
        .doUpdateSet(
          Object.fromEntries(COUNTERS.map((key) => [key, sql`usage.${sql.ref(key)} + excluded.${sql.ref(key)}`])),
        ),
    ),
);

export function readUsage(db: Db, pool?: string): Promise<UsageRow[]> {
  return pool === undefined ? all(db) : ofPool(db, { pool });
}

/** Takes `before` out of the counters and puts `after` in. The gate reads these, and never counts rows. */
export async function moveUsage(db: Db, before: readonly Holder[], after: readonly Holder[]): Promise<void> {
  const sums = new Map<string, UsageRow>();
  const count = (holder: Holder, sign: number): void => {
    const { pool, provisioner, phase, team } = holder;
    const key = `${pool} ${provisioner} ${phase} ${team}`;
    let sum = sums.get(key);
    if (!sum) {
      sum = {
        pool,
        provisioner,
        phase,
        team,
        nodes: 0,
        cpus: 0,
        gpus: 0,
        cost: 0,
        unknownCpus: 0,
        unknownGpus: 0,
        unknownCost: 0,
      };
      sums.set(key, sum);
    }
    sum.nodes += sign;
    for (const unit of ['cpus', 'gpus', 'cost'] as const) {
      const amount = holder[unit];
      if (amount !== null) sum[unit] += sign * amount;
      // A waiting node takes nothing yet, and passes the gate again before it does.
      else if (phase !== 'waiting') sum[UNKNOWN[unit]] += sign;
    }
  };
  for (const holder of before) count(holder, -1);
  for (const holder of after) count(holder, 1);
  for (const sum of sums.values()) if (COUNTERS.some((key) => sum[key])) await add(db, sum);
}
