export type Dialect = 'sqlite' | 'postgres';

export type Query = <R>(sql: string, parameters?: readonly unknown[]) => Promise<R[]>;

/** All that differs between the two databases. A fault of the database is thrown as `unavailable`. */
export interface Driver {
  dialect: Dialect;
  /** No other process can be using it, so every lease that it holds is a dead one's. */
  exclusive: boolean;
  /** Sees committed data only, as of one moment. */
  read<T>(fn: (query: Query) => Promise<T>): Promise<T>;
  /** Like `read`, for a query that no index keeps short. */
  scan?<T>(fn: (query: Query) => Promise<T>): Promise<T>;
  /**
   * Runs as the only writer, from the answer to its first query on, and resolves once the commit is durable. A change
   * that fails may throw from a later query.
   */
  transact<T>(fn: (query: Query) => Promise<T>): Promise<T>;
  /** Runs beside the one writer, and may be lost in a crash. It must touch no table but `heartbeats`. */
  writeAside<T>(fn: (query: Query) => Promise<T>): Promise<T>;
  /** Carries wake-ups between replicas. */
  channel?: {
    /** Called last in a transaction. If it fails, so does the commit. */
    send(query: Query, topics: readonly string[]): void;
    listen(listener: (topics: readonly string[]) => void): void;
    /** Whether wake-ups are known to be arriving. After a gap in which some may have been lost, it wakes `all`. */
    isLive(): boolean;
  };
  close(): Promise<void>;
}

const UNSTORABLE = /[\0\p{Surrogate}]/gu;

/** SQLite takes any value. PostgreSQL refuses NUL or half a character in text, and a fraction or infinity for an integer. */
export function toPortable(value: unknown): unknown {
  if (typeof value === 'string') return value.replace(UNSTORABLE, '\uFFFD');
  if (typeof value !== 'number') return value;
  return Math.min(Math.max(Math.ceil(value), Number.MIN_SAFE_INTEGER), Number.MAX_SAFE_INTEGER);
}

/** Versions of Node differ in how they hand half a character to SQLite. */
export function withWholeCharacters(value: unknown): unknown {
  return typeof value === 'string' ? value.replace(/\p{Surrogate}/gu, '\uFFFD') : value;
}
