import { z } from 'zod';
import { secret, text } from '../../config/fields.js';
import type { SecretRef, Secrets } from '../../config/secret.js';
import type { Clock } from '../../runtime/clock.js';
import { asCloudError, type CloudError } from '../errors.js';
import type { Check } from '../provider.js';

const PARALLEL_CALLS = 8;

/** A value that is no secret, but is often kept beside one. */
export const textOrSecret = z.union([text, secret]);

export function readText(value: string | SecretRef, secrets: Secrets): string {
  return typeof value === 'string' ? value : secrets.get(value).reveal();
}

/** Remembers answers for a while. Callers that arrive together share one call, and a failure is forgotten. */
export class Cache<T> {
  readonly #entries = new Map<string, { value: Promise<T>; expiresAt: number }>();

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

  clear(): void {
    this.#entries.clear();
  }
}

/** One call for each ref, a few at a time. After a failure no more are started. */
export async function eachRef<T>(refs: string[], ask: (ref: string) => Promise<T>): Promise<Map<string, T>> {
  const answers = new Map<string, T>();
  const waiting = [...new Set(refs)].reverse();
  const work = async (): Promise<void> => {
    try {
      for (let ref = waiting.pop(); ref !== undefined; ref = waiting.pop()) answers.set(ref, await ask(ref));
    } finally {
      waiting.length = 0;
    }
  };
  await Promise.all(Array.from({ length: PARALLEL_CALLS }, work));
  return answers;
}

/** As `eachRef`, but a failure is that ref's answer. */
export function tryEachRef<T>(refs: string[], ask: (ref: string) => Promise<T>): Promise<Map<string, T | CloudError>> {
  return eachRef<T | CloudError>(refs, (ref) => ask(ref).catch(asCloudError));
}

/** A probe says what it found, or throws. */
export type Probes = Map<string, () => Promise<string>>;

/** Stops if the first probe fails, since the rest would only repeat its error. */
export async function runProbes(probes: Probes): Promise<Check[]> {
  const checks: Check[] = [];
  for (const [name, probe] of probes) {
    try {
      checks.push({ name, ok: true, detail: await probe() });
    } catch (thrown) {
      const { message, advice } = asCloudError(thrown);
      checks.push({ name, ok: false, detail: message, remedy: advice.remedy });
      if (checks.length === 1) break;
    }
  }
  return checks;
}
