import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import type { Ledger } from '../../src/ledger/ledger.js';
import { getMeta, setMeta } from '../../src/ledger/meta.js';
import { checkDatabase, openDriver } from '../../src/ledger/open.js';
import { TIMEOUTS } from '../../src/ledger/postgres-link.js';
import { readUsage } from '../../src/ledger/usage.js';
import { systemClock } from '../../src/runtime/clock.js';
import { counters, insertNodes, ledgerSuite, nodeNamed, openForTest, withMigration } from '../support/ledger-suite.js';
import { PASSWORD, type Postgres, sqlAt, startPostgres, startRelay } from '../support/postgres.js';
import { waitFor } from '../support/wait.js';

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.dispose());

const UNAVAILABLE = { code: 'unavailable', message: expect.not.stringContaining(PASSWORD) };
const put = (ledger: Ledger, key: string) => ledger.write((tx) => counters.put(tx, key, 1)).then(() => true);
const keys = async (ledger: Ledger) => (await ledger.read((db) => counters.list(db))).map(({ key }) => key);

/** A replica whose listener has connected, and the wake-ups that it has had since. */
async function listening(...args: Parameters<typeof openForTest>) {
  const ledger = await openForTest(...args);
  const heard: string[] = [];
  ledger.onWake((topics) => heard.push([...topics].join()));
  await waitFor('the listener', () => heard.pop() === 'all');
  return { ledger, heard };
}

async function openRelay() {
  const relay = await startRelay(postgres.port);
  onTestFinished(relay.close);
  return relay;
}

describe('a ledger on PostgreSQL', () => ledgerSuite(() => postgres.createDatabase()));

describe('replicas', () => {
  it('migrate once when they start together, and write one at a time', async () => {
    const url = await postgres.createDatabase();
    const once = withMigration('create table runs (n integer)', 'insert into runs values (0)');
    const ledgers = await Promise.all([1, 2, 3, 4].map(() => openForTest(url, once)));
    await Promise.all(
      ledgers.map(async (ledger) => {
        for (let round = 0; round < 25; round++) {
          await ledger.write(async ({ query }) => {
            const [row] = await query<{ n: number }>('select n from runs');
            await query('update runs set n = $1', [(row?.n ?? 0) + 1]);
          });
        }
      }),
    );
    expect(await sqlAt(url, 'select n from runs')).toEqual([{ n: 100 }]);
  });

  it('see in each write what another has just written, or a failed write has undone', async () => {
    const url = await postgres.createDatabase();
    const [a, b] = [await openForTest(url), await openForTest(url)];
    const seenBy = (ledger: Ledger) =>
      ledger.write(async (tx) => [await getMeta(tx, 'destruction'), (await readUsage(tx))[0]?.nodes]);
    expect(await seenBy(a)).toEqual([undefined, undefined]);
    for (const round of [1, 2, 3]) {
      await b.write((tx) => insertNodes(tx, [nodeNamed(`n${round}`)]));
      expect(await seenBy(a)).toEqual([round > 1 ? `by b ${round - 1}` : undefined, round]);
      await b.write((tx) => setMeta(tx, 'destruction', `by b ${round}`));
      expect(await seenBy(a)).toEqual([`by b ${round}`, round]);
    }
    const undone = a.write(async (tx) => {
      await setMeta(tx, 'destruction', 'by a');
      throw new Error(await getMeta(tx, 'destruction'));
    });
    await expect(undone).rejects.toThrow('by a');
    for (const ledger of [a, b]) expect(await seenBy(ledger)).toEqual(['by b 3', 3]);
  });

  it.each([1, 40])('hold the lock for three round trips, to add %i nodes under a cap', async (count) => {
    const relay = await openRelay();
    const { ledger } = await listening(relay.through(await postgres.createDatabase()));
    const add = (round: string) =>
      ledger.write(async (tx) => {
        await readUsage(tx);
        await insertNodes(
          tx,
          Array.from({ length: count }, (_, at) => nodeNamed(`${round}${at}`)),
        );
      });
    await add('first');
    relay.flights.length = 0;
    await add('second');
    // The connection that listens for wake-ups pings the server.
    const flights = relay.flights.filter((flight) => !flight.includes('select 1\0'));
    expect(flights.map((flight) => /advisory_xact_lock|release savepoint|commit\0/.exec(flight)?.[0])).toEqual([
      'advisory_xact_lock',
      'release savepoint',
      'commit\0',
    ]);
  });

  it('wake each other on commit, with no echo, and with `all` for more than a payload holds', async () => {
    const url = await postgres.createDatabase();
    const [a, b] = [await listening(url), await listening(url)];
    const many = Array.from({ length: 400 }, (_, index) => `launch:${'p'.repeat(20)}${index}` as const);
    await a.ledger.write(async (tx) => tx.wake('size'));
    await a.ledger.write(async (tx) => many.forEach(tx.wake));
    await waitFor('two wake-ups', () => b.heard.length === 2);
    await b.ledger.write(async (tx) => tx.wake('drain'));
    await waitFor('the answer', () => a.heard.includes('drain'));
    expect(a.heard).toEqual(['size', many.join(), 'drain']);
    expect(b.heard).toEqual(['size', 'all', 'drain']);
  });

  it('say that any node may have changed, where a payload can’t name them all', async () => {
    const url = await postgres.createDatabase();
    const [writer, { heard }] = [await openForTest(url), await listening(url)];
    for (const count of [1, 1000]) {
      await writer.write(async (tx) => {
        tx.wake('size');
        for (let node = 0; node < count; node++) tx.wake(`node:node-${node}`);
      });
    }
    await waitFor('both wake-ups', () => heard.length === 2);
    expect(heard).toEqual(['size,node:node-0', 'size,nodes']);
  });

  it('know when wake-ups may not arrive, though the connection seems open', async () => {
    const relay = await openRelay();
    const timeouts = { ...TIMEOUTS, answer: 0 };
    const { ledger } = await listening(relay.through(await postgres.createDatabase()), { timeouts });
    await waitFor('the first ping', () => ledger.hearsAll());
    relay.cut();
    await waitFor('the last ping to lapse', () => !ledger.hearsAll());
  });

  it('stop using a ledger that a newer version has migrated, or that was restored meanwhile', async () => {
    const url = await postgres.createDatabase();
    const old = await openForTest(url);
    await put(old, 'before');
    const next = await openForTest(url, withMigration('alter table records add column note text'));
    await expect(put(old, 'after')).rejects.toThrow('Upgrade this replica');
    await expect(keys(old)).rejects.toMatchObject(UNAVAILABLE);
    await next.write((tx) => setMeta(tx, 'restoredAt', '1'));
    await expect(put(next, 'after')).rejects.toThrow('restored or moved while this replica ran');
    await sqlAt(url, 'drop table meta');
    await expect(keys(next)).rejects.toMatchObject(UNAVAILABLE);
  });

  // The second one's server would wait for ever, as for a process that froze in the middle of a message.
  it.each([
    ['the server ends its transaction', { silence: 500 }, {}],
    ['a waiting one ends its connection', { silence: 0 }, { silence: 500, lock: 700 }],
  ])('go on when one falls silent with the write lock: %s', async (_, frozenLimits, otherLimits) => {
    const url = await postgres.createDatabase();
    const frozen = await openForTest(url, { timeouts: { ...TIMEOUTS, ...frozenLimits } });
    const other = await openForTest(url, { timeouts: { ...TIMEOUTS, silence: 600_000, ...otherLimits } });
    let thaw: (() => void) | undefined;
    const stuck = frozen.write(async (tx) => {
      await counters.put(tx, 'frozen', 1);
      await new Promise<void>((resolve) => (thaw = resolve));
    });
    await waitFor('it to hold the lock', () => thaw);
    await waitFor('the other to write', () => put(other, 'other')).finally(thaw);
    await expect(stuck).rejects.toMatchObject(UNAVAILABLE);
    await waitFor('it to write again', () => put(frozen, 'thawed'));
    expect(await keys(other)).toEqual(['other', 'thawed']);
  });
});

describe('faults', () => {
  it('loses no acknowledged write in a crash, is unavailable meanwhile, and then wakes everything', async () => {
    const url = await postgres.createDatabase();
    const { ledger, heard } = await listening(url);
    expect(await ledger.read((db) => db.query('show synchronous_commit'))).toEqual([{ synchronous_commit: 'on' }]);
    await put(ledger, 'before');
    await postgres.stop();
    for (const use of [
      () => put(ledger, 'during'),
      () => keys(ledger),
      () => openForTest(url),
      () => checkDatabase(url),
    ]) {
      await expect(use()).rejects.toMatchObject(UNAVAILABLE);
    }
    await postgres.start();
    await waitFor('the listener to come back', () => heard.includes('all'));
    await put(ledger, 'later');
    expect(await keys(ledger)).toEqual(['before', 'later']);
  });

  it('gives up on a network that has gone quiet, and comes back on new connections', async () => {
    const relay = await openRelay();
    const url = await postgres.createDatabase();
    const timeouts = { ...TIMEOUTS, connect: 1500, answer: 1500 };
    const { ledger, heard } = await listening(relay.through(url), { timeouts });
    await waitFor('both pools to connect', () => put(ledger, 'before').then(() => keys(ledger)));
    relay.cut();
    const uses = [put(ledger, 'during'), keys(ledger), keys(ledger)];
    await Promise.all(uses.map((use) => expect(use).rejects.toMatchObject(UNAVAILABLE)));
    relay.mend();
    await waitFor('the listener to notice, and come back', () => heard.includes('all'));
    await waitFor('a write', () => put(ledger, 'later'));
    expect(await keys(ledger)).toEqual(['before', 'later']);
    relay.cut();
    await ledger.close();
  });

  it('is unavailable for a statement that takes too long, and for a database that takes no writes', async () => {
    const url = await postgres.createDatabase();
    const ledger = await openForTest(url, { timeouts: { ...TIMEOUTS, statement: 500 } });
    await expect(ledger.read((db) => db.query('select pg_sleep(60)'))).rejects.toMatchObject(UNAVAILABLE);
    await ledger.write((tx) => tx.query('set default_transaction_read_only = on'));
    await expect(put(ledger, 'refused')).rejects.toMatchObject(UNAVAILABLE);
    await waitFor('a write on a new connection', () => put(ledger, 'taken'));
  });

  it('takes no rollback for a commit', async () => {
    const driver = await openDriver(await postgres.createDatabase(), systemClock);
    onTestFinished(() => driver.close());
    await expect(driver.transact((query) => query('select 1 / 0').catch(() => []))).rejects.toThrow('rolled back');
    const unawaited = driver.transact((query) => query(`insert into "meta" values ('format', '')`));
    await expect(unawaited).rejects.toThrow('duplicate key');
  });

  it('names a wrong setting, shows no password, and does not call it an outage', async () => {
    const url = await postgres.createDatabase();
    const latin = await postgres.createDatabase("template template0 encoding 'LATIN1'");
    const causes: [string, string][] = [
      [url.replace(PASSWORD, `${PASSWORD}x`), 'password authentication failed for user "muster"'],
      [url.replace(`:${PASSWORD}`, ''), 'it asks for a password, and the URL has none'],
      [postgres.urlOf('absent'), 'database "absent" does not exist'],
      [postgres.urlOf('postgres'), 'may not make tables'],
      [latin, 'has the encoding LATIN1'],
      [`${url}?sslmode=verify-full`, 'does not support SSL'],
      [`${url}?sslrootcert=/nonexistent/ca.pem`, "names /nonexistent/ca.pem, which can't be read"],
      [`postgres://127.0.0.1:${postgres.port}/${PASSWORD}@127.0.0.1/x`, 'has an @ after its host'],
      [url.replace(String(postgres.port), 'port'), 'is not valid'],
    ];
    for (const [wrong, cause] of causes) {
      for (const use of [openForTest, checkDatabase]) {
        const error = await use(wrong).catch((thrown) => thrown);
        expect(error.message).toContain(cause);
        expect(error.message).not.toContain(PASSWORD);
        expect(error.code).toBeUndefined();
      }
    }
  });
});
