import { type Clock, sleep } from '../runtime/clock.js';
import { jitter, type Random } from '../runtime/random.js';
import type { ClientError } from './errors.js';

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 10_000;

/** Waits after `failures` failures in a row. */
export type Backoff = (failures: number, error: ClientError, signal?: AbortSignal) => Promise<void>;

export type RetryListener = (error: ClientError, pauseMs: number) => void;

export function createBackoff(clock: Clock, random: Random, onRetry?: RetryListener): Backoff {
  return (failures, error, signal) => {
    // The jitter comes on top of Retry-After, so that callers who were refused together don't return together.
    const own = jitter(random, Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), LONGEST_PAUSE_MS));
    const pauseMs = (error.retryAfterMs ?? 0) + own;
    onRetry?.(error, pauseMs);
    return sleep(clock, pauseMs, signal);
  };
}
