// Keeps a client within GitHub's limits: points for each minute, and calls for each hour.
import { HOUR_MS } from '../../model/units.js';
import { type Clock, sleep } from '../../runtime/clock.js';
import type { Answer } from '../exchange.js';

/** GitHub allows 900 points a minute. A read is one, and a write five. */
const POINT_MS = 60_000 / 800;
const WRITE_POINTS = 5;
/** Of the hourly limit: what polling spends in an hour, and how much of that it may spend ahead. */
const POLLING_SHARE = 0.5;
const POLLING_BURST_MS = HOUR_MS / 5;
/** Of the hourly limit, which others may share: what polling leaves for registering and deregistering. */
const RESERVE = 0.2;
/** GitHub asks for this pause after a refusal that names none. */
const PENALTY_MS = 60_000;
const THROTTLED = 'its rate limit is reached';

function numberIn({ headers }: Answer, name: string): number | undefined {
  const value = Number.parseFloat(headers.get(name) ?? '');
  return Number.isFinite(value) ? value : undefined;
}

function isThrottled(answer: Answer): boolean {
  const { status, headers, body } = answer;
  return status === 429 || (status === 403 && (headers.has('retry-after') || /rate limit/i.test(body)));
}

/** All times are on the clock's `elapsed`. */
export class RateLimit {
  #nextCall = 0;
  #blockedUntil = 0;
  #pollingPaidUntil = Number.NEGATIVE_INFINITY;
  #pollingBlockedUntil = 0;

  constructor(
    private readonly clock: Clock,
    private readonly signal: AbortSignal,
  ) {}

  /** Waits for this call's turn. While the forge would refuse it, it fails at once, so that a problem says so. */
  async wait(kind: 'poll' | 'read' | 'write'): Promise<void> {
    const { clock, signal } = this;
    const pollingFrom = Math.max(this.#pollingPaidUntil, this.#pollingBlockedUntil);
    if (kind === 'poll' && pollingFrom > clock.elapsed()) await sleep(clock, pollingFrom - clock.elapsed(), signal);
    const turn = Math.max(this.#nextCall, clock.elapsed());
    this.#nextCall = turn + POINT_MS * (kind === 'write' ? WRITE_POINTS : 1);
    await sleep(clock, turn - clock.elapsed(), signal);
    if (this.#blockedUntil > clock.elapsed()) throw new Error(THROTTLED);
  }

  /** Learns the limits from an answer, and throws if that is a refusal for their sake. */
  check(answer: Answer, isPoll = false): Answer {
    const now = this.clock.elapsed();
    const after = (ms: number): number => now + Math.min(HOUR_MS, Math.max(1000, ms));
    const [limit, remaining, reset] = ['limit', 'remaining', 'reset'].map((key) =>
      numberIn(answer, `x-ratelimit-${key}`),
    );
    const theirNow = Date.parse(answer.headers.get('date') ?? '') || this.clock.now();
    const resetAt = after(reset === undefined ? PENALTY_MS : reset * 1000 - theirNow + 1000);

    if (remaining === 0) this.#blockedUntil = Math.max(this.#blockedUntil, resetAt);
    if (isThrottled(answer)) {
      const seconds = numberIn(answer, 'retry-after');
      this.#blockedUntil = Math.max(this.#blockedUntil, after(seconds === undefined ? PENALTY_MS : seconds * 1000));
      throw new Error(THROTTLED);
    }
    // A server of one's own may have no limit, and an answer of "not modified" is free.
    if (!isPoll || !limit || answer.status === 304) return answer;
    this.#pollingPaidUntil =
      Math.max(this.#pollingPaidUntil, now - POLLING_BURST_MS) + HOUR_MS / (limit * POLLING_SHARE);
    if (remaining !== undefined && remaining < limit * RESERVE) this.#pollingBlockedUntil = resetAt;
    return answer;
  }
}
