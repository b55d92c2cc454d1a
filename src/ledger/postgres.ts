import type pg from 'pg';
import { MusterError } from '../model/errors.js';
import type { Clock } from '../runtime/clock.js';
import { type Driver, type Query, toPortable } from './driver.js';
import { PostgresChannel } from './postgres-channel.js';
import {
  IN_USE_LOCK,
  isOutage,
  isWrongSetting,
  LOCK_SPACE,
  PostgresLink,
  sqlStateOf,
  TIMEOUTS,
  type Timeouts,
  WRITE_LOCK,
} from './postgres-link.js';
import { inPipeline } from './postgres-pipeline.js';

const MAX_READERS = 8;
const MAX_PREPARED_STATEMENTS = 500;
const LOCK_TIMED_OUT = '55P03';

const BEGIN_READ = 'begin isolation level repeatable read read only';
const BEGIN_SCAN = `${BEGIN_READ}; set local enable_seqscan = on; set local enable_bitmapscan = on`;
// Under any stricter isolation, a writer would not see what was committed while it waited for the lock.
const BEGIN_WRITE = `begin isolation level read committed; select pg_advisory_xact_lock(${LOCK_SPACE}, ${WRITE_LOCK})`;
const BEGIN_ASIDE = 'begin isolation level read committed; set local synchronous_commit = off';
const READ_STAMP = "select key, value from meta where key in ('format', 'restoredAt', 'moved') order by key";

/** The server's own timeouts miss a process that froze in the middle of a message, or of a long answer. */
const EVICT_FROZEN_WRITER = `
  select pg_terminate_backend(pid) from pg_locks join pg_stat_activity using (pid)
  where locktype = 'advisory' and classid = ${LOCK_SPACE} and objid = ${WRITE_LOCK} and granted
    and datname = current_database() and wait_event_type = 'Client'
    and state_change < now() - $1 * interval '1 millisecond'`;

type Stamp = { key: string; value: string }[];

interface Role {
  /** Words the failure of a connection or of the server. */
  fault(error: unknown): Error;
  /** Looks at the ledger's stamp at the start of each transaction, and may refuse it. */
  checkStamp?(stamp: Stamp): void;
  /** A write has been committed after one whose outcome may be unknown. */
  onRecovery?(): void;
}

/** Each write to a socket wakes the server, which costs more than a small statement. So those of one turn share a write. */
function sendTogether({ connection: { stream } }: pg.Client): void {
  if (stream.writableCorked) return;
  stream.cork();
  process.nextTick(() => stream.uncork());
}

function postgresDriver(link: PostgresLink, role: Role): Driver {
  const readers = link.pool(MAX_READERS);
  // A pool of its own, so that no flood of reads keeps a lease from being renewed.
  const writer = link.pool(1);
  const names = new Map<string, string>();
  let inDoubt = false;

  function nameOf(text: string): string | undefined {
    if (!names.has(text) && names.size < MAX_PREPARED_STATEMENTS) names.set(text, `s${names.size}`);
    return names.get(text);
  }

  async function inTransaction<T>(pool: pg.Pool, begin: string, fn: (query: Query) => Promise<T>): Promise<T> {
    const client = await pool.connect().catch((error: unknown) => Promise.reject(role.fault(error)));
    let outage: Error | undefined;
    let over = false;

    async function send(config: pg.QueryConfig): Promise<pg.QueryResult> {
      if (over) throw new Error('A query was made after its transaction had ended');
      if (outage) throw outage;
      sendTogether(client);
      try {
        const results: pg.QueryResult | pg.QueryResult[] = await client.query(config);
        return Array.isArray(results) ? (results.at(-1) as pg.QueryResult) : results;
      } catch (error) {
        if (!isOutage(error)) throw error;
        if (sqlStateOf(error) === LOCK_TIMED_OUT) {
          await readers.query(EVICT_FROZEN_WRITER, [link.timeouts.silence]).catch(() => undefined);
        }
        outage = role.fault(error);
        throw outage;
      }
    }

    async function open(): Promise<void> {
      const opening = send({ text: role.checkStamp ? `${begin}; ${READ_STAMP}` : begin });
      // Whatever keeps a transaction from starting, such as a database that was emptied, is no fault of the caller's.
      const { rows } = await opening.catch((error: unknown) => Promise.reject(outage ?? role.fault(error)));
      role.checkStamp?.(rows);
    }

    // The first statements travel with the opening. None is answered, and nothing is committed, unless that succeeds.
    const opened = open();
    opened.catch(() => undefined);

    const query: Query = async (text, values = []) => {
      const answer = send(values.length ? { text, name: nameOf(text), values: values.map(toPortable) } : { text });
      await Promise.allSettled([opened, answer]);
      await opened;
      return (await answer).rows;
    };

    try {
      const value = await fn(query);
      await opened;
      // After an error that was caught, PostgreSQL answers a commit with a rollback, and calls that a success.
      const { command } = await send({ text: 'commit' });
      if (command !== 'COMMIT') throw outage ?? new Error('The transaction was rolled back after a failed query');
      return value;
    } catch (error) {
      await send({ text: 'rollback' }).catch(() => undefined);
      throw error;
    } finally {
      over = true;
      client.release(outage);
    }
  }

  return {
    dialect: 'postgres',
    exclusive: false,
    read: (fn) => inTransaction(readers, BEGIN_READ, fn),
    scan: (fn) => inTransaction(readers, BEGIN_SCAN, fn),
    writeAside: (fn) => inTransaction(readers, BEGIN_ASIDE, fn),
    async transact(fn) {
      const hadDoubt = inDoubt;
      inDoubt = true;
      const value = await inTransaction(writer, BEGIN_WRITE, (query) => inPipeline(query, fn));
      inDoubt = false;
      if (hadDoubt) role.onRecovery?.();
      return value;
    },
    async close() {
      await Promise.all([readers.end(), writer.end()]);
      link.hangUp();
    },
  };
}

export interface ReplicaOptions {
  clock: Clock;
  /** Tells this replica's wake-ups from the others'. */
  id: string;
  /** The one that this version writes. The ledger has been migrated to it. */
  format: number;
  timeouts?: Timeouts;
}

/** A replica's driver. Every fault is `unavailable`, and it connects again by itself. */
export function openPostgres(url: string, { clock, id, format, timeouts = TIMEOUTS }: ReplicaOptions): Driver {
  const link = new PostgresLink(url, timeouts, true);
  const channel = new PostgresChannel(link, clock, id);
  let firstStamp: string | undefined;

  function checkStamp(stamp: Stamp): void {
    const found = Number(stamp.find(({ key }) => key === 'format')?.value);
    if (found > format) {
      throw new MusterError(
        'unavailable',
        `A newer Muster has moved the ledger to format ${found}. Upgrade this replica`,
      );
    }
    firstStamp ??= JSON.stringify(stamp);
    // The ledger has been replaced, so what this process remembers of its leases and revisions no longer applies.
    if (JSON.stringify(stamp) !== firstStamp) {
      throw new MusterError('unavailable', 'The ledger was restored or moved while this replica ran. Restart it');
    }
  }

  const driver = postgresDriver(link, {
    fault: (error) => link.unavailable(error),
    checkStamp,
    onRecovery: () => channel.wakeAll(),
  });
  return {
    ...driver,
    channel,
    close() {
      channel.close();
      return driver.close();
    },
  };
}

/** For migrations and checks: a statement may take any time, and a wrong setting is not waited out. */
export function openPostgresForUpkeep(url: string, silence = 15_000): Driver & { name: string } {
  const link = new PostgresLink(url, { ...TIMEOUTS, silence, statement: 0, answer: 0 }, false);
  const fault = (error: unknown): Error =>
    isWrongSetting(error) ? new Error(link.explain(error)) : link.unavailable(error);
  return { ...postgresDriver(link, { fault }), name: link.name };
}

/** A copy falls silent while it checks a file, which takes a while for a large ledger. It holds up no replica. */
export function openPostgresForCopy(url: string): Driver & { name: string } {
  return openPostgresForUpkeep(url, 3_600_000);
}

/** Keeps every replica out until the transaction ends. False if one is connected. */
export async function lockOutReplicas(query: Query): Promise<boolean> {
  for (let tries = 0; tries < 5; tries++) {
    const [row] = await query<{ held: boolean }>(
      `select pg_try_advisory_xact_lock(${LOCK_SPACE}, ${IN_USE_LOCK}) held`,
    );
    if (row?.held) return true;
    // The connections of one that has just stopped take a moment to go.
    await query('select pg_sleep(0.2)');
  }
  return false;
}

/** Throws unless a ledger can be kept in this database. Returns the server's version. */
export async function checkServer(query: Query, name: string): Promise<string> {
  const [server] = await query<{ version: string; encoding: string; mayCreate: boolean | null; standby: boolean }>(`
    select split_part(current_setting('server_version'), ' ', 1) as version,
      current_setting('server_encoding') as encoding, pg_is_in_recovery() as standby,
      has_schema_privilege(current_schema(), 'create') as "mayCreate"`);
  if (server?.standby) throw new MusterError('unavailable', `${name} is a standby, which takes no writes`);
  if (server?.encoding !== 'UTF8') {
    throw new Error(`${name} has the encoding ${server?.encoding}. Make the database with ENCODING 'UTF8'`);
  }
  if (!server.mayCreate) throw new Error(`This user may not make tables in ${name}. Make it the database's owner`);
  return server.version;
}
