import type { Clock } from './clock.js';

/** Takes one request from a key's allowance. False means that there was none left. */
export type RateLimiter = (key: string, perSecond: number) => boolean;

interface Bucket {
  left: number;
  at: number;
}

/** A token bucket for each key, holding one second's worth. Memory follows the keys seen lately, with no timer. */
export function keyedRateLimiter(clock: Clock): RateLimiter {
  let recent = new Map<string, Bucket>();
  let older = new Map<string, Bucket>();
  let turnedAt = clock.now();
  return (key, perSecond) => {
    const now = clock.now();
    const size = Math.max(1, perSecond);
    // A bucket left alone for a whole turn is full again, and so can be forgotten.
    if (Math.abs(now - turnedAt) >= (1000 * size) / perSecond) {
      older = recent;
      recent = new Map();
      turnedAt = now;
    }
    let bucket = recent.get(key);
    if (!bucket) {
      bucket = older.get(key) ?? { left: size, at: now };
      recent.set(key, bucket);
    }
    bucket.left = Math.min(size, bucket.left + (Math.max(0, now - bucket.at) * perSecond) / 1000);
    bucket.at = now;
    if (bucket.left < 1) return false;
    bucket.left -= 1;
    return true;
  };
}
