import { afterAll, expect, it } from 'vitest';
import type { Driver } from '../../src/ledger/driver.js';
import { migrate } from '../../src/ledger/migrate.js';
import { openDriver } from '../../src/ledger/open.js';
import { TIMEOUTS } from '../../src/ledger/postgres-link.js';
import { systemClock } from '../../src/runtime/clock.js';
import { sqlAt, startPostgres } from '../support/postgres.js';
import { createWorld } from '../support/world.js';

const server = await startPostgres();
await server.admin('alter system set autovacuum = off', 'select pg_reload_conf()');
afterAll(server.dispose);

const UNLIMITED = { burst: 100_000, perSecond: 100_000 };
const LARGE_TABLES = ['nodes', 'instances', 'charges', 'events'];
const ROWS_READ = `
  select sum(seq_tup_read + idx_tup_fetch) as rows from pg_stat_xact_user_tables
  where relname in ('${LARGE_TABLES.join("', '")}')`;

/** Adds up, for each statement, the rows that PostgreSQL says it has looked at. */
function counting(driver: Driver, reads: Map<string, number>): Driver {
  const around =
    (run: Driver['read']): Driver['read'] =>
    (fn) =>
      run((query) => {
        const count = async () => (await query<{ rows: number }>(ROWS_READ))[0]?.rows ?? 0;
        return fn(async <R>(sql: string, values?: readonly unknown[]) => {
          if (!LARGE_TABLES.some((table) => sql.includes(`"${table}"`))) return query<R>(sql, values);
          const [before, rows, after] = await Promise.all([count(), query<R>(sql, values), count()]);
          const shape = sql.replace(/\$\d+(, \$\d+)*/g, '?');
          reads.set(shape, (reads.get(shape) ?? 0) + after - before);
          return rows;
        });
      });
  return { ...driver, channel: undefined, read: around(driver.read), transact: around(driver.transact) };
}

/** For each statement, the rows that it looked at for each node of a pool that was filled and then emptied. */
async function readsPerNode(nodes: number, isAnalyzed: boolean) {
  const url = await server.createDatabase();
  const driver = await openDriver(url, systemClock, { timeouts: { ...TIMEOUTS, silence: 0 } });
  await migrate(driver);
  const reads = new Map<string, number>();
  const world = await createWorld({
    driver: counting(driver, reads),
    clouds: { a: { bootMs: 0, deleteMs: 0, maxBatch: 500 } },
    config: {
      provisioners: { a: { rateLimits: { launch: UNLIMITED, instances: UNLIMITED, read: UNLIMITED } } },
      pools: { cpu: { maxNodes: nodes, registerOn: 'running' } },
    },
  });
  world.onAgent = (agent) => (agent.silent = true);

  async function resize(desired: number) {
    await world.call('setSize', { pool: 'cpu', desired });
    await world.until(`${desired} nodes`, async () => {
      const { registered, ...others } = (await world.pool()).counts;
      return registered === desired && Object.values(others).every((count) => !count);
    });
  }

  if (isAnalyzed) {
    for (let order = 0; order < 50; order++) await world.call('scale', { pool: 'cpu', count: 2 });
    await resize(0);
    await sqlAt(url, 'analyze');
    reads.clear();
  }
  await resize(nodes);
  await resize(0);
  for (const replica of world.replicas) replica.crash();
  await driver.close();
  return new Map([...reads].map(([sql, rows]) => [sql, rows / nodes]));
}

it.each([
  ['no statistics', false],
  ['the statistics of a quiet day', true],
])('looks at as few rows for each node of a large pool as of a small one, with %s', async (_, isAnalyzed) => {
  const [small, large] = [await readsPerNode(1000, isAnalyzed), await readsPerNode(6000, isAnalyzed)];
  expect(Math.max(...large.values())).toBeGreaterThanOrEqual(1);
  const growing = [...large].filter(([sql, rows]) => rows > 1.5 * (small.get(sql) ?? 0) + 1);
  expect(growing.map(([sql, rows]) => `${small.get(sql)} became ${rows}: ${sql}`)).toEqual([]);
});
