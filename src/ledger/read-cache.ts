import type { Clock } from '../runtime/clock.js';
import type { Driver, Query } from './driver.js';
import { getMeta, setMeta } from './meta.js';
import type { Db } from './sql.js';

/** Small tables that nearly every decision reads: those that seldom change, and those that most writes do. */
const STEADY = ['revisions', 'meta', 'pools', 'benches', 'pauses', 'catalog', 'problems', 'listings'];
const BUSY = ['usage', 'places', 'leases'];
const SMALL = [...STEADY, ...BUSY].join('|');
const READS_SMALL = new RegExp(`^select (?:(?! from ).)* from "(${SMALL})"(?!.* (?:from|join) )`);
const WRITES = /^(?:insert into|update|delete from) "(\w+)"/;
const CHANGES_NOTHING = /^(?:select|savepoint|release) /;
const MAX_STATEMENTS = 1000;
const MOST_READ_AHEAD = 6;

type Effect = { reads?: string; writes?: string; any: boolean; endsEdition: boolean };

function effectOf(sql: string): Effect {
  const writes = WRITES.exec(sql)?.[1];
  const any = !writes && !CHANGES_NOTHING.test(sql);
  const endsEdition = writes ? STEADY.includes(writes) : any && !sql.startsWith('rollback ');
  return { reads: READS_SMALL.exec(sql)?.[1], writes, any, endsEdition };
}

/**
 * Remembers what the small tables said until they are written. It is right only for as long as every write passes
 * through it, and none is undone behind its back. The rows that it gives are shared, and must not be changed.
 */
class ReadCache {
  /** Of the steady tables, where replicas share the ledger. Unset once one of them may have been written. */
  edition: number | undefined;
  /** What the last transaction read of the busy tables, by statement and parameters. */
  readonly #busyReads = new Map<string, Parameters<Query>>();
  readonly #tables = new Map<string, Map<string, Map<string, unknown[]>>>();

  constructor(private readonly effects: Map<string, Effect>) {}

  around(query: Query): Query {
    return <R>(sql: string, parameters: readonly unknown[] = []): Promise<R[]> => {
      const { reads, writes, any, endsEdition } = this.#effectOf(sql);
      if (endsEdition) this.edition = undefined;
      if (any) this.#tables.clear();
      if (writes) this.#tables.delete(writes);
      if (!reads) return query<R>(sql, parameters);

      const answers = entryOf(entryOf(this.#tables, reads), sql);
      const key = parameters.join('\0');
      if (BUSY.includes(reads) && this.#busyReads.size < MOST_READ_AHEAD)
        this.#busyReads.set(sql + key, [sql, parameters]);
      const known = answers.get(key);
      if (known) return Promise.resolve(known.slice() as R[]);
      return query<R>(sql, parameters).then((rows) => {
        answers.set(key, rows.slice());
        return rows;
      });
    };
  }

  /**
   * Forgets what another replica may have changed, and gives the edition. A transaction mostly reads the same of the
   * busy tables as the last one, so that is read again in the same round trip.
   */
  async catchUp(db: Db): Promise<number> {
    for (const table of BUSY) this.#tables.delete(table);
    const ahead = [...this.#busyReads.values()].map((read) => this.around(db.query)(...read));
    this.#busyReads.clear();
    const [stored] = await Promise.all([getMeta(db, 'edition'), ...ahead]);
    const edition = Number(stored ?? 0);
    if (edition !== this.edition) for (const table of STEADY) this.#tables.delete(table);
    this.edition = edition;
    return edition;
  }

  #effectOf(sql: string): Effect {
    let effect = this.effects.get(sql);
    if (!effect) {
      if (this.effects.size >= MAX_STATEMENTS) this.effects.clear();
      effect = effectOf(sql);
      this.effects.set(sql, effect);
    }
    return effect;
  }
}

function entryOf<V>(maps: Map<string, Map<string, V>>, key: string): Map<string, V> {
  let map = maps.get(key);
  if (!map) {
    map = new Map();
    maps.set(key, map);
  }
  return map;
}

/**
 * Where other processes write too, only a transaction, which is the one writer, can trust what it has read. It keeps
 * the steady tables for the next, since each reading of them is a round trip under the lock. A transaction that writes
 * one of them gives them a new edition, which every other asks for first.
 */
export function withReadCache(driver: Driver, clock: Clock): Driver {
  const { dialect, exclusive } = driver;
  const effects = new Map<string, Effect>();
  let committed: ReadCache | undefined = new ReadCache(effects);
  let transactions = 0;

  async function besideReplicas<T>(query: Query, cache: ReadCache, fn: (query: Query) => Promise<T>): Promise<T> {
    const edition = await cache.catchUp({ dialect, query });
    const value = await fn(cache.around(query));
    if (cache.edition === undefined) {
      // By the clock, so that no number comes twice if a failover has lost some commits.
      await setMeta({ dialect, query }, 'edition', String(Math.max(edition + 1, clock.now())));
    }
    return value;
  }

  return {
    ...driver,
    read: (fn) => driver.read((query) => fn(exclusive && committed ? committed.around(query) : query)),
    async transact(fn) {
      let own: { cache: ReadCache; turn: number } | undefined;
      const value = await driver.transact((query) => {
        // It is handed back only after the commit, so that what a failed transaction saw is lost with it.
        own = { cache: committed ?? new ReadCache(effects), turn: ++transactions };
        committed = undefined;
        return exclusive ? fn(own.cache.around(query)) : besideReplicas(query, own.cache, fn);
      });
      if (own?.turn === transactions) committed = own.cache;
      return value;
    },
  };
}
