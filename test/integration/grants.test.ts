import { setImmediate } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import type { Driver } from '../../src/ledger/driver.js';
import { inPipeline } from '../../src/ledger/postgres-pipeline.js';
import { sqliteDriver } from '../../src/ledger/sqlite.js';
import type { Input } from '../../src/service/operations/index.js';
import { ADMIN, buildWorld, createWorld, SECOND } from '../support/world.js';

const upTo = (max: number, min = 0) => fc.integer({ min, max });

const request = fc.record(
  {
    count: upTo(3, 1),
    gang: fc.boolean(),
    allOrNothing: fc.boolean(),
    idempotencyKey: fc.constantFrom('a', 'b', 'c'),
    ttl: fc.constant('1h'),
    names: fc.array(fc.constantFrom('x', 'y', 'z'), { minLength: 1, maxLength: 2 }),
  },
  { requiredKeys: ['count'] },
);

const pool = fc.record({
  maxNodes: upTo(14, 3),
  minNodes: upTo(2),
  minIdle: fc.constantFrom(0, 0, 1, 3),
  maxCostPerHour: upTo(8, 2),
});

/** What callers and admins can see afterwards, without the ids. */
async function outcomeOf(keys: object, requests: Omit<Input<'scale'>, 'pool'>[], together: boolean) {
  const machines = ['a', 'b'].map((provisioner, at) => ({ provisioner, type: 'small', costPerHour: 0.25 * (at + 1) }));
  const world = await buildWorld({
    clouds: { a: {}, b: {} },
    config: { provisioners: { a: { maxNodes: 4 } }, pools: { cpu: { ...keys, machines, busyFrom: 'claims' } } },
  });
  // Nothing is launched before the first listing, so no launch comes between the requests.
  for (const { model } of Object.values(world.clouds)) model.faults.add({ kind: 'slow', on: 'list', ms: 30 * SECOND });
  await world.start();
  await world.run(SECOND);
  const ask = (input: object) =>
    world.muster.call('scale', ADMIN, { pool: 'cpu', ...input }).then(
      ({ granted, limitedBy, nodes }) => [granted, limitedBy, nodes.map((node) => [node.provisioner, node.expiresAt])],
      ({ code, details }) => [code, details],
    );
  const answers = [];
  if (together) answers.push(...(await world.settle(Promise.all(requests.map(ask)))));
  else for (const input of requests) answers.push(await world.settle(ask(input)));
  const { desired, counts, headroom } = await world.pool();
  const events = world.sqlite.prepare("select type, actor from events where type like 'scale.%'").all();
  return { answers, desired, counts, headroom, events };
}

it('answers requests that share a commit just as it answers them one by one', async () => {
  const property = fc.asyncProperty(pool, fc.array(request, { minLength: 2, maxLength: 9 }), async (keys, requests) => {
    expect(await outcomeOf(keys, requests, true)).toEqual(await outcomeOf(keys, requests, false));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

it('keeps callers and their keys apart in one commit', async () => {
  const world = await createWorld({ config: { pools: { cpu: { maxNodes: 9 }, gpu: { maxNodes: 9 } } } });
  const ci = { name: 'ci', role: 'scheduler', pools: ['gpu'] } as const;
  const ask = (caller: typeof ADMIN, pool: string) =>
    world.muster.call('scale', caller, { pool, count: 1, idempotencyKey: 'same' }).then(
      ({ nodes }) => `${nodes[0].requester} ${nodes[0].pool}`,
      ({ code }) => code,
    );
  const answers = Promise.all([
    ask(ADMIN, 'cpu'),
    ask(ci, 'cpu'),
    ask(ci, 'gpu'),
    ask(ADMIN, 'gpu'),
    ask(ADMIN, 'cpu'),
  ]);
  expect(await world.settle(answers)).toEqual([
    'admin cpu',
    'forbidden',
    'ci gpu',
    'idempotency_mismatch',
    'admin cpu',
  ]);
  expect(await world.nodes()).toHaveLength(2);
});

it('ends a commit after a huge request, so that it holds up the other writers no longer', async () => {
  const world = await buildWorld({ config: { pools: { cpu: { maxNodes: 5002 } } } });
  world.model.faults.add({ kind: 'slow', on: 'list', ms: 30 * SECOND });
  await world.start();
  const committed = new Set();
  world.database.onCommit = () => committed.add(world.sqlite.prepare('select count(*) from nodes').pluck().get());
  const ask = async (count: number) => (await world.muster.call('scale', ADMIN, { pool: 'cpu', count })).granted;
  expect(await world.settle(Promise.all([5000, 1, 5000].map(ask)))).toEqual([5000, 1, 1]);
  expect([...committed].filter(Boolean)).toEqual([5000, 5002]);
});

/** How often PostgreSQL's driver waits for the server, to run these. No other replica can write meanwhile. */
async function roundTripsOf(statements: readonly string[]) {
  let trips = 0;
  let trip: Promise<never[]> | undefined;
  const server = () =>
    (trip ??= setImmediate().then(() => {
      trips++;
      trip = undefined;
      return [];
    }));
  await inPipeline(server, async (query) => {
    for (const sql of statements) await query(sql);
  });
  return trips;
}

it.each([
  [1, 1],
  [7, 3],
  [499, 1],
  [1, 5000],
])(
  'holds the lock of replicas for 13 statements, of which 5 are waited for, to grant %i requests for %i',
  async (requests, count) => {
    const driver = sqliteDriver(new Sqlite());
    const commits: string[][] = [];
    const transact: Driver['transact'] = (fn) => {
      const statements: string[] = [];
      commits.push(statements);
      return driver.transact((query) =>
        fn((sql, values) => {
          statements.push(sql);
          return query(sql, values);
        }),
      );
    };
    const config = { pools: { cpu: { maxNodes: 9000 } } };
    const world = await buildWorld({ config, replicas: 2, driver: { ...driver, transact } });
    world.model.faults.add({ kind: 'slow', on: 'list', ms: 30 * SECOND });
    await world.start();
    await world.run(SECOND);
    await world.call('scale', { pool: 'cpu', count: 1 });
    commits.length = 0;
    const ask = (_: unknown, at: number) =>
      world.muster.call('scale', ADMIN, { pool: 'cpu', count, idempotencyKey: `key-${at}` });
    const answers = await world.settle(Promise.all(Array.from({ length: requests }, ask)));
    expect(answers.map(({ granted }) => granted)).toEqual(Array(requests).fill(count));
    const granting = commits.filter((statements) => statements.some((sql) => sql.startsWith('insert into "orders"')));
    expect(granting.map((statements) => statements.length)).toEqual([13]);
    expect(await roundTripsOf(granting.flat())).toBe(5);
  },
);

it('refuses annotations that would be too much for all the nodes together', async () => {
  const world = await createWorld({ config: { pools: { cpu: { maxNodes: 1 } } } });
  const annotations = { first: 'x'.repeat(4096), second: 'x'.repeat(4096) };
  await expect(world.call('scale', { pool: 'cpu', count: 10_000, annotations })).rejects.toMatchObject({
    code: 'invalid_argument',
    message: expect.stringContaining('over 10000 nodes'),
  });
  expect(await world.call('scale', { pool: 'cpu', count: 5000, annotations })).toMatchObject({ granted: 1 });
});
