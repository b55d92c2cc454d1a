import { MusterError, messageOf } from '../model/errors.js';
import type { Cancel, Clock } from './clock.js';
import type { Log } from './log.js';

export interface Reconciler {
  name: string;
  /** The changes that wake it. */
  topics: readonly string[];
  /** Its work grows with the fleet, so it rests between passes to leave most of the time to callers. */
  background?: boolean;
  /** Does what is due, and returns the time at which it is next due. */
  pass(): Promise<number>;
  /** Called after the last pass, to wait for what the passes started. */
  finish?(): Promise<void>;
}

export const NEVER = Number.POSITIVE_INFINITY;

const SHORTEST_WAIT_MS = 5;
const REST_PER_WORK = 4;
/** A pass that leaves more to do holds up deletions, which costs money. */
const REST_PER_WORK_WHILE_BEHIND = 0.5;
const LONGEST_REST_MS = 2000;

/** The one retry policy: `first`, doubled for each failure before, up to `limit`. */
export function backoff(failures: number, first: number, limit: number): number {
  return Math.min(limit, first * 2 ** Math.min(failures, 30));
}

/** Runs one reconciler's passes, never two at once. A wake during a pass gives one more. */
export class Loop {
  #cancel: Cancel | undefined;
  #running: Promise<void> | undefined;
  #woken = false;
  #stopped = false;
  #failures = 0;
  #restUntil = 0;

  constructor(
    readonly reconciler: Reconciler,
    private readonly clock: Clock,
    private readonly log: Log,
    /** The longest wait, which covers a lost wake-up. */
    private readonly backstop: () => number,
  ) {}

  wake(): void {
    if (this.#woken) return;
    this.#woken = true;
    if (!this.#running) this.#schedule(0);
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#cancel?.();
    await this.#running;
    await this.reconciler.finish?.();
  }

  #schedule(ms: number): void {
    this.#cancel?.();
    if (this.#stopped) return;
    this.#cancel = this.clock.after(Math.max(ms, this.#restUntil - this.clock.elapsed()), () => {
      this.#woken = false;
      this.#running = this.#pass().then((wait) => {
        this.#running = undefined;
        this.#schedule(this.#woken ? 0 : wait);
      });
    });
  }

  async #pass(): Promise<number> {
    const started = this.clock.elapsed();
    try {
      const due = await this.reconciler.pass();
      const ended = this.clock.elapsed();
      this.#failures = 0;
      const rest = (ended - started) * (due > this.clock.now() ? REST_PER_WORK : REST_PER_WORK_WHILE_BEHIND);
      if (this.reconciler.background) this.#restUntil = ended + Math.min(LONGEST_REST_MS, rest);
      return Math.max(SHORTEST_WAIT_MS, Math.min(due - this.clock.now(), this.backstop()));
    } catch (error) {
      if (!this.#stopped) logFailure(this.log, this.reconciler.name, error);
      const wait = backoff(this.#failures++, 100, Math.min(5000, this.backstop()));
      this.#restUntil = this.clock.elapsed() + wait;
      return wait;
    }
  }
}

/** An outage is a warning. Anything else is a bug. */
export function logFailure(log: Log, loop: string, error: unknown): void {
  if (error instanceof MusterError) log.warn({ loop }, error.message);
  else log.error({ loop, err: error }, messageOf(error));
}
