import { sql } from 'kysely';
import { type Candidate, usageOf } from '../model/caps.js';
import type { Bucket } from '../model/size.js';
import type { Row } from './schema.js';
import { type Db, statement } from './sql.js';

export type UsageRow = Row<'usage'>;
export type Slot = Candidate & { bucket: Bucket | null };

const all = statement((q) => q.selectFrom('usage').selectAll().where('nodes', '!=', 0));
const ofPool = statement((q, p: { pool: string }) => q.selectFrom('usage').selectAll().where('pool', '=', p.pool));

const add = statement((q, { pool, provisioner, bucket, nodes, cpus, gpus, cost }: UsageRow) =>
  q
    .insertInto('usage')
    .values({ pool, provisioner, bucket, nodes, cpus, gpus, cost })
    .onConflict((row) =>
      row.columns(['pool', 'provisioner', 'bucket']).doUpdateSet({
        nodes: sql`usage.nodes + excluded.nodes`,
        cpus: sql`usage.cpus + excluded.cpus`,
        gpus: sql`usage.gpus + excluded.gpus`,
        cost: sql`usage.cost + excluded.cost`,
      }),
    ),
);

export function readUsage(db: Db, pool?: string): Promise<UsageRow[]> {
  return pool === undefined ? all(db) : ofPool(db, { pool });
}

/** Takes `before` out of the counters and puts `after` in. Admission reads these, and never counts rows. */
export async function moveUsage(db: Db, before: readonly Slot[], after: readonly Slot[]): Promise<void> {
  const sums = new Map<string, UsageRow>();
  const count = (slot: Slot, sign: number): void => {
    if (slot.bucket === null) return;
    const key = `${slot.pool} ${slot.provisioner} ${slot.bucket}`;
    const delta = usageOf(slot, sign);
    const sum = sums.get(key);
    if (!sum) return void sums.set(key, { ...delta, bucket: slot.bucket });
    sum.nodes += delta.nodes;
    sum.cpus += delta.cpus;
    sum.gpus += delta.gpus;
    sum.cost += delta.cost;
  };
  for (const slot of before) count(slot, -1);
  for (const slot of after) count(slot, 1);
  for (const sum of sums.values()) if (sum.nodes || sum.cpus || sum.gpus || sum.cost) await add(db, sum);
}
