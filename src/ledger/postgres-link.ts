import { Socket } from 'node:net';
import pg from 'pg';
import { MusterError, messageOf } from '../model/errors.js';

/** In milliseconds. Each is longer than the one before, so that the nearest cause is the one that is reported. */
export interface Timeouts {
  /** To connect, or to get a connection from the pool. */
  connect: number;
  /** A transaction whose process says nothing for this long is ended by the server. */
  silence: number;
  lock: number;
  /** 0 for none. */
  statement: number;
  /** For a server or network that has gone quiet; 0 for none. */
  answer: number;
}

export const TIMEOUTS: Timeouts = { connect: 4000, silence: 5000, lock: 7000, statement: 8000, answer: 9000 };

/** Advisory locks, as their two keys. The first spells "must". */
export const LOCK_SPACE = 0x6d757374;
export const WRITE_LOCK = 1;
/** Every connection of a replica shares it, and a restore takes it whole. */
export const IN_USE_LOCK = 2;

/** Lost connections, shortages, shutdowns, timeouts, damage, a standby, and rights that were taken away. */
const SERVER_FAULT = /^(08|28|3D|40|53|57|58|XX|25006|25P03|42501|55P03)/;
const WRONG_SETTING = /^(28|3D|3F|42501)/;
/** Faults of TLS have no code, and PgBouncer gives all of its own the same one. */
const WRONG_SETTING_IN_WORDS =
  /certificate|does not support SSL|SSL required|password must be|authentication failed|no such (database|user)|pool_mode/i;

const { INT8, NUMERIC } = pg.types.builtins;
const types = new pg.TypeOverrides();
// Times, counts and sums all stay far below 2^53.
for (const type of [INT8, NUMERIC]) types.setTypeParser(type, Number);

export function sqlStateOf(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

/** False where the fault is the query's own. */
export function isOutage(error: unknown): boolean {
  return !(error instanceof pg.DatabaseError) || SERVER_FAULT.test(error.code ?? '');
}

/** Waiting won't mend it. */
export function isWrongSetting(error: unknown): boolean {
  return WRONG_SETTING.test(sqlStateOf(error) ?? '') || WRONG_SETTING_IN_WORDS.test(messageOf(error));
}

function describe(url: string): string {
  const remedy = 'In its user name and password, write @ / ? # and % as %40 %2F %3F %23 and %25';
  // The rest of a password that was cut short would be taken for a host or database, and be printed.
  if (/^\w+:\/\/[^/?#]*[/?#].*@/.test(url)) throw new Error(`The database's URL has an @ after its host. ${remedy}`);
  try {
    const { host, port, database } = new pg.Client({ connectionString: url });
    return `PostgreSQL at ${host}:${port}/${database}`;
  } catch (error) {
    const { code, path } = error as NodeJS.ErrnoException;
    throw new Error(
      path
        ? `The database's URL names ${path}, which can't be read (${code})`
        : `The database's URL is not valid. ${remedy}`,
    );
  }
}

const REMEDIES: [cause: RegExp, remedy: string][] = [
  [/altnames/, "The URL's host must be a name or address in the server's certificate"],
  [
    /self.signed|unable to (verify|get)|signature failure/,
    "Give the certificate of the server's CA as sslrootcert in the URL",
  ],
  [/no encryption|SSL required/, 'If it takes only TLS, add ?sslmode=verify-full to the URL'],
];

async function backendOf(client: pg.ClientBase): Promise<number> {
  return (await client.query('select pg_backend_pid() as pid')).rows[0].pid;
}

/** Makes the connections to one database, and words their faults. */
export class PostgresLink {
  /** It holds no password. */
  readonly name: string;
  readonly #config: pg.ClientConfig;
  readonly #sockets = new Set<Socket>();
  #sessionsChecked: Promise<void> | undefined;

  constructor(
    url: string,
    readonly timeouts: Timeouts,
    private readonly serving: boolean,
  ) {
    this.name = describe(url);
    this.#config = {
      connectionString: url,
      fallback_application_name: 'muster',
      connectionTimeoutMillis: timeouts.connect,
      query_timeout: timeouts.answer,
      keepAlive: true,
      keepAliveInitialDelayMillis: 10_000,
      types,
      stream: () => {
        const socket: Socket = new Socket().once('close', () => this.#sockets.delete(socket));
        this.#sockets.add(socket);
        return socket;
      },
    };
  }

  pool(max: number): pg.Pool {
    const onConnect = (client: pg.ClientBase): Promise<void> => this.#prepare(client);
    // The pool drops an idle connection that fails, and the next caller makes another.
    return new pg.Pool({ ...this.#config, max, min: 1, pipeline: true, onConnect }).on('error', () => {});
  }

  async connect(): Promise<pg.Client> {
    const client = new pg.Client(this.#config);
    try {
      await client.connect();
      await this.#prepare(client);
      return client;
    } catch (error) {
      void client.end();
      throw error;
    }
  }

  unavailable(error: unknown): MusterError {
    if (error instanceof MusterError) return error;
    return new MusterError('unavailable', this.explain(error));
  }

  explain(error: unknown): string {
    // A name with several addresses fails with a code and no message.
    const cause = messageOf(error) || (error as NodeJS.ErrnoException).code;
    const clearer = cause?.includes('password must be') ? 'it asks for a password, and the URL has none' : cause;
    const remedy = REMEDIES.find(([pattern]) => pattern.test(cause ?? ''))?.[1];
    return `${this.name} can't be used: ${clearer}${remedy ? `. ${remedy}` : ''}`;
  }

  /** Waits for no goodbye, which a server that has gone quiet would never send. */
  hangUp(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  /**
   * Behind a pooler that lends a session for one transaction at a time, two clients get the same one, or one client
   * gets two. Locks, settings and LISTEN would then land on a stranger's session, so this comes before any of them.
   */
  async #checkSessions(client: pg.ClientBase): Promise<void> {
    const first = await backendOf(client);
    // A pooler makes up the id that it tells a client.
    if (first === (client as { processID?: number }).processID) return;
    const other = new pg.Client(this.#config).on('error', () => {});
    try {
      await other.connect();
      const others = [await backendOf(other), await backendOf(other)];
      const own = [await backendOf(client), await backendOf(client)];
      if (!others.includes(first) && own.every((backend) => backend === first) && others[0] === others[1]) return;
    } finally {
      void other.end();
    }
    throw new Error(
      'it is behind a pooler that shares sessions between clients, and Muster needs its own for locks and LISTEN. ' +
        'Connect directly, or set pool_mode = session for this database',
    );
  }

  async #prepare(client: pg.ClientBase): Promise<void> {
    // A fault also fails the query in flight, or the next one.
    client.on('error', () => {});
    this.#sessionsChecked ??= this.#checkSessions(client);
    await this.#sessionsChecked.catch((error: unknown) => {
      this.#sessionsChecked = undefined;
      throw error;
    });
    const { silence, lock, statement } = this.timeouts;
    await client.query(`
      set idle_in_transaction_session_timeout = ${silence}; set lock_timeout = ${lock};
      set statement_timeout = ${statement}; set client_encoding = 'UTF8';
      set tcp_keepalives_idle = 10; set tcp_keepalives_interval = 5; set tcp_keepalives_count = 3;
      set jit = off;
      -- A plan made for an empty table would be kept through the burst that fills it.
      set plan_cache_mode = force_custom_plan;
      select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'`);
    if (!this.serving) return;
    // Statistics are stale after a burst of nodes, and PostgreSQL would then read or sort a whole table for each batch.
    await client.query('set enable_seqscan = off; set enable_bitmapscan = off');
    const { rows } = await client.query(`select pg_try_advisory_lock_shared(${LOCK_SPACE}, ${IN_USE_LOCK}) as held`);
    if (!rows[0].held) throw new Error('a backup is being restored into it');
  }
}
