import type { Db } from '../sql.js';
import { type Manifest, readManifest } from './copy.js';

const MAX_FAULTS_SHOWN = 5;

/** The counters, less the rows that they count, must leave nothing. */
const MISCOUNTED = `
  select pool, provisioner, bucket from (
    select pool, provisioner, bucket, nodes, cpus, gpus, cost from usage
    union all select pool, provisioner, bucket, -1, -cpus, -gpus, -cost from nodes where bucket is not null
    union all select pool, provisioner, 'orphan', -1, -cpus, -gpus, -cost from orphans
  ) as entries
  group by pool, provisioner, bucket
  having sum(nodes) != 0 or sum(cpus) != 0 or sum(gpus) != 0 or sum(cost) != 0`;

export async function findDamage({ dialect, query }: Db): Promise<string[]> {
  if (dialect !== 'sqlite') return [];
  const rows = await query<{ integrity_check: string }>(`pragma integrity_check(${MAX_FAULTS_SHOWN})`);
  return rows.map((row) => row.integrity_check).filter((text) => text !== 'ok');
}

export function findDifferences(found: Manifest, expected: Manifest): string[] {
  return Object.keys({ ...expected, ...found }).flatMap((table) => {
    const [has, wanted] = [found[table], expected[table]];
    if (!has || !wanted) return `the table ${table} is ${has ? 'not expected' : 'missing'}`;
    if (has.rows !== wanted.rows) return `${table} has ${has.rows} rows instead of ${wanted.rows}`;
    return has.digest === wanted.digest ? [] : `the rows of ${table} have changed`;
  });
}

export async function findMiscounts({ query }: Db): Promise<string[]> {
  const rows = await query<{ pool: string; provisioner: string; bucket: string }>(MISCOUNTED);
  return rows.map(
    (row) => `the usage counters of ${row.pool} on ${row.provisioner} (${row.bucket}) don't match its rows`,
  );
}

/** Reads a copy back, and compares it with what was read from the original. */
export async function findCopyFaults(copy: Db, original: Manifest): Promise<string[]> {
  const damage = await findDamage(copy);
  return damage.length ? damage : findDifferences(await readManifest(copy), original);
}

export function refuseFaults(what: string, faults: readonly string[], outcome: string): void {
  if (faults.length)
    throw new Error(`${what} failed its check: ${faults.slice(0, MAX_FAULTS_SHOWN).join('; ')}. ${outcome}`);
}
