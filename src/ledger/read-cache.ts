import type { Driver, Query } from './driver.js';

/** Small tables that nearly every decision reads. */
const SMALL = 'revisions|meta|pools|usage|places|benches|pauses|catalog|problems|listings|leases';
const READS_SMALL = new RegExp(`^select (?:(?! from ).)* from "(${SMALL})"(?!.* (?:from|join) )`);
const WRITES = /^(?:insert into|update|delete from) "(\w+)"/;
const CHANGES_NOTHING = /^(?:select|savepoint|release) /;
const MAX_STATEMENTS = 1000;

type Effect = { reads?: string; writes?: string; any?: boolean };

function effectOf(sql: string): Effect {
  const writes = WRITES.exec(sql)?.[1];
  return { reads: READS_SMALL.exec(sql)?.[1], writes, any: !writes && !CHANGES_NOTHING.test(sql) };
}

/**
 * Remembers what the small tables said until they are written. It is right only for as long as every write passes
 * through it, and none is undone behind its back. The rows that it gives are shared, and must not be changed.
 */
class ReadCache {
  readonly #tables = new Map<string, Map<string, Map<string, unknown[]>>>();

  constructor(private readonly effects: Map<string, Effect>) {}

  around(query: Query): Query {
    return <R>(sql: string, parameters: readonly unknown[] = []): Promise<R[]> => {
      const { reads, writes, any } = this.#effectOf(sql);
      if (any) this.#tables.clear();
      if (writes) this.#tables.delete(writes);
      if (!reads) return query<R>(sql, parameters);

      const answers = entryOf(entryOf(this.#tables, reads), sql);
      const key = parameters.join('\0');
      const known = answers.get(key);
      if (known) return Promise.resolve(known.slice() as R[]);
      return query<R>(sql, parameters).then((rows) => {
        answers.set(key, rows.slice());
        return rows;
      });
    };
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

/** Where other processes write too, only a transaction, which is the one writer, can trust what it has read. */
export function withReadCache(driver: Driver): Driver {
  const effects = new Map<string, Effect>();
  let committed: ReadCache | undefined = driver.exclusive ? new ReadCache(effects) : undefined;
  let transactions = 0;
  return {
    ...driver,
    read: (fn) => driver.read((query) => fn(committed?.around(query) ?? query)),
    async transact(fn) {
      let own: { cache: ReadCache; turn: number } | undefined;
      const value = await driver.transact((query) => {
        // It is handed back only after the commit, so that what a failed transaction saw is lost with it.
        own = { cache: committed ?? new ReadCache(effects), turn: ++transactions };
        committed = undefined;
        return fn(own.cache.around(query));
      });
      if (driver.exclusive && own?.turn === transactions) committed = own.cache;
      return value;
    },
  };
}
