import type { RateLimit } from '../config/cloud.js';
import type { Clock } from '../runtime/clock.js';
import { backoff } from '../runtime/loop.js';

/** One provisioner's token buckets, and the wait that its cloud asked for. A bucket that isn't set has no limit. */
export class Limiter {
  readonly #levels = new Map<string, { tokens: number; at: number }>();
  #heldUntil = 0;
  #throttles = 0;

  constructor(
    private readonly clock: Clock,
    public limits: Record<string, RateLimit>,
  ) {}

  available(bucket: string): number {
    const limit = this.limits[bucket];
    if (!limit) return Number.POSITIVE_INFINITY;
    const level = this.#levels.get(bucket);
    if (!level) return limit.burst;
    return Math.min(limit.burst, level.tokens + ((this.clock.elapsed() - level.at) * limit.perSecond) / 1000);
  }

  /** Milliseconds until a call of this cost may go. One that costs more than the burst waits for a full bucket. */
  waitFor(bucket?: string, cost = 1): number {
    const limit = bucket === undefined ? undefined : this.limits[bucket];
    const lacking = bucket && limit ? Math.min(cost, limit.burst) - this.available(bucket) : 0;
    const refill = limit && lacking > 0 ? (lacking * 1000) / limit.perSecond : 0;
    return Math.ceil(Math.max(0, refill, this.#heldUntil - this.clock.elapsed()));
  }

  /** A negative cost gives tokens back. */
  take(bucket: string, cost = 1): void {
    this.lowerTo(bucket, this.available(bucket) - cost, true);
  }

  lowerTo(bucket: string, tokens: number, mayRaise = false): void {
    if (!this.limits[bucket] || (!mayRaise && tokens >= this.available(bucket))) return;
    this.#levels.set(bucket, { tokens, at: this.clock.elapsed() });
  }

  /** Holds every call for as long as the cloud said, or else for longer each time. */
  throttled(retryAfterMs: number | undefined): void {
    const now = this.clock.elapsed();
    // Calls that were in flight together are one refusal.
    if (retryAfterMs === undefined && now < this.#heldUntil) return;
    const wait = retryAfterMs ?? backoff(this.#throttles++, 500, 30_000);
    this.#heldUntil = Math.max(this.#heldUntil, now + Math.max(wait, 100));
  }

  succeeded(): void {
    this.#throttles = 0;
  }
}
