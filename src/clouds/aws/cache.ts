import type { Clock } from '../../runtime/clock.js';

const RETRY_AFTER_MS = 60_000;

/** Remembers look-ups that nothing depends on. A failed one keeps the last value, and is left alone for a minute. */
export class Cache<T> {
  readonly #entries = new Map<string, { value: T | undefined; expires: number }>();

  constructor(
    private readonly clock: Clock,
    private readonly lifetimeMs: number,
  ) {}

  async get(key: string, lookUp: () => Promise<T | undefined>): Promise<T | undefined> {
    const known = this.#entries.get(key);
    if (known && known.expires > this.clock.now()) return known.value;
    const entry = await lookUp().then(
      (value) => ({ value, expires: this.clock.now() + this.lifetimeMs }),
      () => ({ value: known?.value, expires: this.clock.now() + RETRY_AFTER_MS }),
    );
    this.#entries.set(key, entry);
    return entry.value;
  }
}
