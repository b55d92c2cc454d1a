import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { expect, it, onTestFinished } from 'vitest';
import { listEvents } from '../../src/ledger/events.js';
import { heartbeatsOf, putHeartbeats } from '../../src/ledger/heartbeats.js';
import type { Tx } from '../../src/ledger/ledger.js';
import { getMeta, setMeta } from '../../src/ledger/meta.js';
import { MIGRATIONS, type Migration, readFormat } from '../../src/ledger/migrate.js';
import { fromRow } from '../../src/ledger/node-rows.js';
import { listNodeRows as listNodes } from '../../src/ledger/nodes.js';
import { checkDatabase, type OpenOptions, openDriver, openLedger } from '../../src/ledger/open.js';
import { insertOrders } from '../../src/ledger/orders.js';
import { records } from '../../src/ledger/records.js';
import { run } from '../../src/ledger/sql.js';
import { readUsage } from '../../src/ledger/usage.js';
import { inPhase, type Node, type Slot } from '../../src/model/node.js';
import { step } from '../../src/model/node-step.js';
import { UNKNOWN_SIZE } from '../../src/model/offering.js';
import { newOrder } from '../../src/model/order.js';
import { changeNodes, insertNodes as insertAlone } from '../../src/nodes/change.js';
import { systemClock } from '../../src/runtime/clock.js';
import { folderWith } from './cli.js';

/** Closed when the test ends, unless the test has closed it. */
export async function openForTest(database: string, options?: OpenOptions) {
  const ledger = await openLedger(database, systemClock, options);
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= ledger.close());
  onTestFinished(close);
  return { ...ledger, close };
}

export async function newSqlite() {
  return join(folderWith(), 'ledger.db');
}

/** An SQLite ledger as a released version left it. */
export async function ledgerOfFormat(format: number) {
  const path = await newSqlite();
  const sql = readFileSync(new URL(`../fixtures/ledgers/format-${format}.sql`, import.meta.url), 'utf8');
  new Sqlite(path).exec(sql).close();
  return path;
}

const NO_HOOKS = { hasBusyCheck: false, hasOnDrain: false };

export function nodeNamed(name: string, more: Partial<Slot> = {}) {
  const slot: Slot = {
    ...{
      id: `id-${name}`,
      name,
      pool: 'cpu',
      named: false,
      gang: false,
      onDemandOnly: false,
      tasks: null,
      replacement: false,
      message: null,
    },
    ...{
      orderId: `order-${name}`,
      orderKind: 'scale',
      requester: 'test',
      team: '',
      standsFor: null,
      hasCredentials: false,
    },
    ...{ provisioner: 'a', type: 'small', market: 'spot', ...UNKNOWN_SIZE, since: null, createdAt: Date.now() },
    ...more,
  };
  return inPhase(slot, null, { phase: 'waiting', run: null, pin: null });
}

/** Each with an order of its own. */
export async function insertNodes(tx: Tx, nodes: Node[]) {
  const orderOf = ({ orderId: id, pool, requester, team }: Node) =>
    newOrder({ id, kind: 'scale', pool, source: null, requester, team }, tx.now);
  await insertOrders(
    tx,
    nodes.map((node) => ({ ...orderOf(node), count: 1, filled: 1 })),
  );
  await insertAlone(tx, nodes);
}

export const counters = records<number>('counter');
export const withMigration = (...statements: string[]): { migrations: Migration[] } => ({
  migrations: [...MIGRATIONS, () => statements],
});

/** What a ledger does on either database. */
export function ledgerSuite(newDatabase: () => Promise<string>) {
  it('keeps what it acknowledged, with no lost update among waiting writes', async () => {
    const database = await newDatabase();
    const ledger = await openForTest(database);
    const count = () =>
      ledger.write(async (tx) => counters.put(tx, 'n', ((await counters.get(tx, 'n'))?.value ?? 0) + 1));
    await Promise.all(Array.from({ length: 700 }, count));
    await ledger.close();
    expect(await (await openForTest(database)).read((db) => counters.get(db, 'n'))).toMatchObject({ value: 700 });
  });

  it('undoes a failed write alone, and reports a faulty query as no outage', async () => {
    const ledger = await openForTest(await newDatabase());
    const add = (...names: string[]) =>
      ledger.write((tx) =>
        insertNodes(
          tx,
          names.map((name) => nodeNamed(name)),
        ),
      );
    const results = await Promise.allSettled([add('a'), add('b', 'a'), add('c')]);
    expect(results.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
    expect((results[1] as PromiseRejectedResult).reason.code).not.toBe('unavailable');
    const nodes = await ledger.read((db) => listNodes(db, { direction: 'asc', limit: 9 }));
    expect(nodes.map(({ name }) => name)).toEqual(['a', 'c']);
    expect(await ledger.read(readUsage)).toMatchObject([{ nodes: 2 }]);
  });

  it('fails a write for its first faulty change, wherever in the write that comes', async () => {
    const ledger = await openForTest(await newDatabase());
    const add = (tx: Tx, key: string) => tx.query(`insert into "meta" values ('${key}', '')`);
    const addAll = async (tx: Tx, ...keys: string[]) => {
      for (const key of keys) await add(tx, key);
    };
    const many = Array.from({ length: 40 }, (_, at) => `many${at}`);
    const results = await Promise.allSettled([
      ledger.write((tx) => addAll(tx, 'kept')),
      ledger.write((tx) => addAll(tx, 'last', 'kept')),
      ledger.write((tx) => addAll(tx, 'kept', ...many)),
      ledger.write((tx) => addAll(tx, 'read', 'kept').then(() => readUsage(tx))),
      ledger.write((tx) => addAll(tx, 'thrown', 'kept').then(() => Promise.reject(new Error('Not unique')))),
      ledger.write((tx) => addAll(tx, 'kept too')),
    ]);
    const refused = expect.stringMatching(/unique/i);
    const outcomes = results.map((result) => (result.status === 'rejected' ? result.reason.message : 'done'));
    expect(outcomes).toEqual(['done', refused, refused, refused, refused, 'done']);
    const stored = await ledger.read((db) => db.query("select key from meta where value = '' order by key"));
    expect(stored).toEqual([{ key: 'kept' }, { key: 'kept too' }]);
  });

  it('hands waiting items of one key to one function, and fails those alone', async () => {
    const ledger = await openForTest(await newDatabase());
    const add = (key: string, name: string) =>
      ledger.writeTogether({ key, item: name, weight: 1 }, async (tx, names) => {
        await insertNodes(
          tx,
          names.map((each) => nodeNamed(each)),
        );
        return names.map((each) => `${each} of ${names}`);
      });
    const results = await Promise.allSettled([add('1', 'a'), add('2', 'b'), add('1', 'c'), add('2', 'a')]);
    expect(results.map((result) => result.status === 'fulfilled' && result.value)).toEqual([
      'a of a,c',
      false,
      'c of a,c',
      false,
    ]);
    expect(await ledger.read(readUsage)).toMatchObject([{ nodes: 2 }]);
  });

  it('inserts and changes thousands of nodes in their order, each with its own values', async () => {
    const ledger = await openForTest(await newDatabase());
    const drafts = Array.from({ length: 2099 }, (_, at) => nodeNamed(`n${at}`, { cost: at % 3 ? at : null }));
    const launch = (node: Node) => ({ type: 'launch', launchId: 'l1', booking: node, hooks: NO_HOOKS }) as const;
    const changed = await ledger.write(async (tx) => {
      await insertNodes(tx, drafts);
      return changeNodes(
        tx,
        drafts.map((node, at) => ({ node, event: at === 1500 ? { type: 'wait', message: 'Why' } : launch(node) })),
      );
    });
    const stored = await ledger.read((db) => listNodes(db, { direction: 'asc', limit: 9999 }));
    expect(stored.map(fromRow)).toEqual(changed);
    const events = await ledger.read((db) => listEvents(db, { direction: 'asc', limit: 9999 }));
    expect(events.map(({ nodeId }) => nodeId)).toEqual(drafts.map(({ id }) => id));
  });

  it('keeps any text that differs between the rows of one insert', async () => {
    const ledger = await openForTest(await newDatabase());
    const kept = ['', '12', 'null', '{"a": [1]}', `'"\\ \\u0000\n`, '😀', null];
    const nodes = [...kept, 'a\0b', '😀'.slice(0, 1)].map((message, at) => nodeNamed(`n${at}`, { message }));
    await ledger.write((tx) => insertNodes(tx, nodes));
    const stored = await ledger.read((db) => listNodes(db, { direction: 'asc', limit: kept.length }));
    expect(stored.map(({ message }) => message)).toEqual(kept);
    for (const { id, message } of nodes.slice(kept.length)) {
      const found = await ledger.read((db) =>
        run(db, (q) => q.selectFrom('nodes').select('id').where('message', '=', message)),
      );
      expect(found).toEqual([{ id }]);
    }
  });

  it('shows a read one moment, and nothing uncommitted', async () => {
    const ledger = await openForTest(await newDatabase());
    const setBoth = (value: number) =>
      ledger.write(async (tx) => {
        for (const key of ['a', 'b']) await counters.put(tx, key, value);
      });
    await setBoth(0);
    const writing = (async () => {
      for (let value = 1; value <= 50; value++) await setBoth(value);
    })();
    for (let value = 0; value < 50; await new Promise(setImmediate)) {
      const [a, b] = await ledger.read(async (db) => [await counters.get(db, 'a'), await counters.get(db, 'b')]);
      expect(b?.value).toBe(a?.value);
      value = a?.value ?? 0;
    }
    await writing;
  });

  it('gives 64-bit integers, counts and sums as numbers', async () => {
    const ledger = await openForTest(await newDatabase());
    const big = ['a', 'b']
      .map((name) => nodeNamed(name, { cost: 2 ** 50 }))
      .map((node) => step(node, { type: 'launch', launchId: 'l1', booking: node, hooks: NO_HOOKS }, 0))
      .map((node) => step(node, { type: 'accept' }, 2 ** 41));
    await ledger.write((tx) => insertNodes(tx, big));
    expect(await ledger.read((db) => readUsage(db))).toContainEqual(
      expect.objectContaining({ nodes: 2, cost: 2 ** 51 }),
    );
    expect(await ledger.read((db) => db.query('select sum(cost) as cost from nodes'))).toEqual([{ cost: 2 ** 51 }]);
  });

  it('sorts and searches text by its bytes, and takes any text or time', async () => {
    const ledger = await openForTest(await newDatabase());
    const names = ['B', 'a-2', 'a1', 'a_%', "o'; --", 'É'];
    await ledger.write(async (tx) => {
      await insertNodes(
        tx,
        names.toReversed().map((name) => nodeNamed(name)),
      );
      await insertNodes(tx, [nodeNamed('odd', { pool: 'odd', message: 'a\0b', createdAt: 1.5 })]);
    });
    const list = async (search?: string) => {
      const query = { pools: ['cpu'], search, orderBy: 'name', direction: 'asc', limit: 9 } as const;
      return (await ledger.read((db) => listNodes(db, query))).map(({ name }) => name);
    };
    expect([await list(), await list('_%'), await list('b')]).toEqual([names, ['a_%'], ['B']]);
    const conditions = [{ field: 'time', operator: '<', value: Number.POSITIVE_INFINITY }] as const;
    expect(await ledger.read((db) => listEvents(db, { conditions, direction: 'asc', limit: 9 }))).toHaveLength(7);
  });

  it('migrates whole or not at all, and refuses a newer format', async () => {
    const database = await newDatabase();
    const first = await openForTest(database);
    await first.write((tx) => setMeta(tx, 'ledgerId', 'kept'));
    await first.close();
    const addColumn = 'alter table nodes add column rack text';
    await expect(openForTest(database, withMigration(addColumn, 'nonsense'))).rejects.toThrow(/syntax/);

    const next = await openForTest(database, withMigration(addColumn));
    expect(await next.read((db) => readFormat(db, 'it', 99))).toBe(MIGRATIONS.length + 1);
    expect(await next.read((db) => getMeta(db, 'ledgerId'))).toBe('kept');
    await next.close();
    await expect(openForTest(database)).rejects.toThrow(/knows only up to \d+\. Upgrade Muster/);
    await expect(checkDatabase(database)).rejects.toThrow('Upgrade Muster');
  });

  it('keeps when each node was last heard', async () => {
    const ledger = await openForTest(await newDatabase());
    const time = Date.UTC(2030, 0, 1);
    const hear = (times: Record<string, number>) => ledger.writeAside((db) => putHeartbeats(db, Object.entries(times)));
    await hear({ a: time, b: time });
    await hear({ b: time + 1, 'c"': time + 2 });
    const heard = await ledger.read((db) => heartbeatsOf(db, ['a', 'b', 'c"', 'd']));
    expect(Object.fromEntries(heard)).toEqual({ a: time, b: time + 1, 'c"': time + 2 });
  });

  it('commits beside a scan, which sees one moment, and outlives a statement that fails', async () => {
    const ledger = await openForTest(await newDatabase());
    const put = (value: number) => ledger.write((tx) => counters.put(tx, 'é😀', value));
    await put(1);
    const seen = await ledger.scan(async (db) => {
      const before = await counters.get(db, 'é😀');
      await put(2);
      return [before, await counters.get(db, 'é😀')];
    });
    expect(seen).toMatchObject([{ value: 1 }, { value: 1 }]);
    const atOnce = await ledger.scan((db) => Promise.all([1, 2].map((n) => db.query(`select ${n} as n`))));
    expect(atOnce).toEqual([[{ n: 1 }], [{ n: 2 }]]);
    await expect(ledger.scan((db) => db.query('select * from nowhere'))).rejects.toThrow('nowhere');
    await expect(ledger.scan((db) => db.query('delete from records'))).rejects.toThrow(/read.?only/);
    expect(await ledger.scan((db) => counters.get(db, 'é😀'))).toMatchObject({ value: 2 });
  });

  it("refuses another program's database", async () => {
    const database = await newDatabase();
    const driver = await openDriver(database, systemClock);
    await driver.transact((query) => query('alter table meta rename column value to colour'));
    await driver.close();
    await expect(openForTest(database)).rejects.toThrow('is not a ledger: it holds other tables');
    await expect(checkDatabase(database)).rejects.toThrow('is not a ledger');
  });

  it('is checked without being made, and beside a running service', async () => {
    const database = await newDatabase();
    for (const _ of [1, 2]) expect(await checkDatabase(database)).toMatch(/made on the first start$/);
    await openForTest(database);
    expect(await checkDatabase(database)).toMatch(new RegExp(`, format ${MIGRATIONS.length}$`));
  });
}
