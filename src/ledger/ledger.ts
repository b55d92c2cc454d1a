import { MusterError } from '../model/errors.js';
import type { Cancel, Clock } from '../runtime/clock.js';
import type { Dialect, Driver, Query } from './driver.js';
import { withReadCache } from './read-cache.js';
import type { Db } from './sql.js';

/** What a change may give a loop to do. `all` wakes every loop. */
export type Topic =
  | 'all'
  | 'events'
  | 'tokens'
  | 'size'
  | 'drain'
  | 'timers'
  | 'demand'
  | 'budget'
  | 'plan'
  | 'launch'
  | 'leases'
  /** A commit of this replica's has failed. */
  | 'failure'
  | typeof ANY_NODE
  | `node:${string}`
  | `${'launch' | 'observe' | 'remove' | 'power' | 'integration'}:${string}`;

/** `node:ID` says that a node with an agent has changed, and this that any may have. */
export const ANY_NODE = 'nodes';

export function nodeOfTopic(topic: string): string | undefined {
  return topic.startsWith('node:') ? topic.slice('node:'.length) : undefined;
}

export interface Tx extends Db {
  now: number;
  /** Wakes the loops of this topic, on every replica, once the write is committed. */
  wake(topic: Topic): void;
  afterCommit(task: () => void): void;
}

export interface SharedWrite<I> {
  /** Names all that the write depends on, besides its item. */
  key: string;
  item: I;
  /** How many ordinary writes it is worth. */
  weight: number;
}

export interface Ledger {
  dialect: Dialect;
  exclusive: boolean;
  read<T>(fn: (db: Db) => Promise<T>): Promise<T>;
  /** Like `read`, for a query that no index keeps short. It may wait for other scans, and holds up nothing else. */
  scan<T>(fn: (db: Db) => Promise<T>): Promise<T>;
  /** Resolves once durable. `fn` must wait for nothing but its own queries: it holds up every other write. */
  write<T>(fn: (tx: Tx) => Promise<T>): Promise<T>;
  /**
   * Like `write`, but items that wait for the same commit under the same key go through one `fn`, in their order, and
   * fail together if it throws. It gives a result for each.
   */
  writeTogether<I, T>(write: SharedWrite<I>, fn: (tx: Tx, items: I[]) => Promise<T[]>): Promise<T>;
  /** See `Driver.writeAside`. */
  writeAside(fn: (db: Db) => Promise<void>): Promise<void>;
  onWake(listener: (topics: ReadonlySet<string>) => void): Cancel;
  /** False while another replica's wake-ups may not arrive. */
  hearsAll(): boolean;
  /** Resolves when the commit that is under way, if there is one, has ended. */
  commitEnded(): Promise<void>;
  close(): Promise<void>;
}

interface Waiting {
  key: string | undefined;
  item: unknown;
  weight: number;
  fn(tx: Tx, items: unknown[]): Promise<unknown[]>;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

type Group = [Waiting, ...Waiting[]];

/** A commit holds up every other write, on every replica, so no more writes join one that holds this much. */
const WEIGHT_PER_COMMIT = 500;
/**
 * After this long, the remaining writes wait for the next commit, so that the first are answered and other
 * replicas get the lock.
 */
const LOCK_TURN_MS = 100;

function takeCommit(queue: Waiting[]): Waiting[] {
  let [count, weight] = [0, 0];
  while (count < queue.length && weight < WEIGHT_PER_COMMIT) weight += (queue[count++] as Waiting).weight;
  return queue.splice(0, count);
}

function groupsOf(writes: readonly Waiting[]): Iterable<Group> {
  const groups = new Map<string | Waiting, Group>();
  for (const write of writes) {
    const group = groups.get(write.key ?? write);
    if (group) group.push(write);
    else groups.set(write.key ?? write, [write]);
  }
  return groups.values();
}

/** Waiting writes share one transaction, a savepoint each, because a commit costs more than many writes. */
export function createLedger(uncached: Driver, clock: Clock): Ledger {
  const driver = withReadCache(uncached, clock);
  const { dialect, exclusive } = driver;
  const listeners = new Set<(topics: ReadonlySet<string>) => void>();
  const queue: Waiting[] = [];
  let flushing: Promise<void> | undefined;
  let committing = Promise.resolve();
  let closed = false;

  function announce(topics: ReadonlySet<string>): void {
    if (topics.size) for (const listener of [...listeners]) listener(topics);
  }

  /** Returns what to do once the transaction is committed. */
  async function apply(query: Query, writes: Group, topics: Set<string>): Promise<() => void> {
    const tasks: (() => void)[] = [];
    const tx: Tx = {
      dialect,
      query,
      now: clock.now(),
      wake: (topic) => void topics.add(topic),
      afterCommit: (task) => void tasks.push(task),
    };
    await query('savepoint one_write');
    try {
      const items = writes.map(({ item }) => item);
      const values = await writes[0].fn(tx, items);
      // A driver may report the failure of a statement as late as this.
      await query('release savepoint one_write');
      return () => {
        for (const [index, write] of writes.entries()) write.resolve(values[index]);
        for (const task of tasks) task();
      };
    } catch (error) {
      // If this fails too, the transaction is lost, and the first error says why.
      await query('rollback to savepoint one_write').catch(() => Promise.reject(error));
      await query('release savepoint one_write');
      return () => {
        for (const write of writes) write.reject(error);
      };
    }
  }

  async function commit(): Promise<void> {
    const topics = new Set<string>();
    const finishes: (() => void)[] = [];
    let groups: Group[] = [];
    try {
      await driver.transact(async (query) => {
        // Only now, so that the writes that came while another replica held the lock share this commit.
        groups = [...groupsOf(takeCommit(queue))];
        const endBy = clock.elapsed() + LOCK_TURN_MS;
        for (const group of groups) {
          finishes.push(await apply(query, group, topics));
          if (clock.elapsed() > endBy) break;
        }
        if (topics.size) driver.channel?.send(query, [...topics]);
      });
    } catch (error) {
      // It may have been committed all the same.
      announce(new Set([ANY_NODE, 'failure']));
      for (const write of groups.length ? groups.flat() : takeCommit(queue)) write.reject(error);
      return;
    }
    queue.unshift(...groups.slice(finishes.length).flat());
    announce(topics);
    for (const finish of finishes) finish();
  }

  async function flush(): Promise<void> {
    while (queue.length) {
      await new Promise<void>((resolve) => clock.after(0, resolve));
      committing = commit();
      await committing;
    }
    flushing = undefined;
  }

  const refuseClosed = (): Promise<never> => Promise.reject(new MusterError('unavailable', 'The service is stopping'));

  function enqueue<I, T>(
    { key, item, weight }: Omit<SharedWrite<I>, 'key'> & { key?: string },
    fn: (tx: Tx, items: I[]) => Promise<T[]>,
  ): Promise<T> {
    if (closed) return refuseClosed();
    return new Promise<T>((resolve, reject) => {
      queue.push({ key, item, weight, fn, resolve, reject });
      flushing ??= flush();
    });
  }

  driver.channel?.listen((topics) => announce(new Set(topics)));

  return {
    dialect,
    exclusive,
    read: (fn) => (closed ? refuseClosed() : driver.read((query) => fn({ dialect, query }))),
    scan: (fn) => (closed ? refuseClosed() : (driver.scan ?? driver.read)((query) => fn({ dialect, query }))),
    write: (fn) => enqueue({ item: undefined, weight: 1 }, async (tx) => [await fn(tx)]),
    writeTogether: enqueue,
    writeAside: (fn) => (closed ? refuseClosed() : driver.writeAside((query) => fn({ dialect, query }))),
    onWake(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
    commitEnded: () => committing,
    hearsAll: () => exclusive || !!driver.channel?.isLive(),
    async close() {
      closed = true;
      await flushing;
      await driver.close();
    },
  };
}
