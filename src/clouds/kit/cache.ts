import type { Clock } from '../../runtime/clock.js';

const REST_AFTER_FAILURE_MS = 60_000;

/** Remembers answers for a while. Callers that arrive together share one call, and a failure is forgotten. */
export class Cache<T> {
  readonly #entries = new Map<string, { value: Promise<T>; expiresAt: number }>();
  readonly #fallbacks = new Map<string, { value: T | undefined; restUntil: number }>();

  constructor(
    private readonly clock: Clock,
    private readonly lifetimeMs: (value: T) => number,
  ) {}

  get(key: string, load: () => Promise<T>): Promise<T> {
    const known = this.#entries.get(key);
    if (known && this.clock.now() < known.expiresAt) return known.value;
    const entry = { value: load(), expiresAt: Number.POSITIVE_INFINITY };
    this.#entries.set(key, entry);
    entry.value.then(
      (value) => (entry.expiresAt = this.clock.now() + this.lifetimeMs(value)),
      () => (entry.expiresAt = Number.NEGATIVE_INFINITY),
    );
    return entry.value;
  }

  /** For what can be done without. A failure that is not `fatal` gives the last value, and is left alone for a minute. */
  async tryGet(key: string, load: () => Promise<T>, fatal?: (error: unknown) => boolean): Promise<T | undefined> {
    const last = this.#fallbacks.get(key);
    if (last && this.clock.now() < last.restUntil) return last.value;
    try {
      const value = await this.get(key, load);
      this.#fallbacks.set(key, { value, restUntil: Number.NEGATIVE_INFINITY });
      return value;
    } catch (error) {
      if (fatal?.(error)) throw error;
      this.#fallbacks.set(key, { value: last?.value, restUntil: this.clock.now() + REST_AFTER_FAILURE_MS });
      return last?.value;
    }
  }

  clear(): void {
    this.#entries.clear();
    this.#fallbacks.clear();
  }
}
