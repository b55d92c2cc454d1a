import { type Clock, sleep } from '../runtime/clock.js';
import type { Driver, Query } from './driver.js';
import { ANY_NODE, nodeOfTopic } from './ledger.js';
import type { PostgresLink } from './postgres-link.js';

type Listener = (topics: readonly string[]) => void;

const CHANNEL = 'muster_wake';
/** PostgreSQL refuses a payload of 8,000 bytes. */
const MAX_PAYLOAD_BYTES = 7999;
const PING_MS = 2000;
/** How long an answered ping vouches for the connection. docs/replicas.md states it. */
const LIVE_MS = 5000;
const RECONNECT_MS = 500;

/** Wake-ups over LISTEN and NOTIFY. A payload is a line for the sender, and one for each topic. */
export class PostgresChannel implements NonNullable<Driver['channel']> {
  readonly #closed = new AbortController();
  #listener: Listener | undefined;
  #liveUntil = 0;

  constructor(
    private readonly link: PostgresLink,
    private readonly clock: Clock,
    private readonly sender: string,
  ) {}

  send(query: Query, topics: readonly string[]): void {
    const briefer = [...topics.filter((topic) => nodeOfTopic(topic) === undefined), ANY_NODE];
    const payload = [topics, briefer, ['all']]
      .map((each) => [this.sender, ...each].join('\n'))
      .find((text) => Buffer.byteLength(text) <= MAX_PAYLOAD_BYTES);
    // Not waited for, so that it travels with the commit.
    query('select pg_notify($1, $2)', [CHANNEL, payload]).catch(() => undefined);
  }

  listen(listener: Listener): void {
    this.#listener = listener;
    void this.#keepListening();
  }

  isLive(): boolean {
    return this.clock.elapsed() < this.#liveUntil;
  }

  /** For when wake-ups may have been missed. */
  wakeAll(): void {
    this.#listener?.(['all']);
  }

  close(): void {
    this.#listener = undefined;
    this.#closed.abort();
  }

  async #keepListening(): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      // The callers and the loops report an outage.
      await this.#listenUntilLost().catch(() => undefined);
      await sleep(this.clock, RECONNECT_MS, signal).catch(() => undefined);
    }
  }

  async #listenUntilLost(): Promise<void> {
    const client = await this.link.connect();
    const lost = new AbortController();
    client.once('end', () => lost.abort());
    client.on('notification', ({ payload = '' }) => {
      const [sender, ...topics] = payload.split('\n');
      if (sender !== this.sender) this.#listener?.(topics);
    });
    try {
      await client.query(`listen ${CHANNEL}`);
      this.wakeAll();
      // Only a question shows that a quiet connection is dead. Closing the link ends it too.
      for (;;) {
        const askedAt = this.clock.elapsed();
        await client.query('select 1');
        this.#liveUntil = askedAt + LIVE_MS;
        await sleep(this.clock, PING_MS, lost.signal);
      }
    } finally {
      this.#liveUntil = 0;
      void client.end();
    }
  }
}
