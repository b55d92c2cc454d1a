import type { Clock } from '../../../src/runtime/clock.js';

interface Timer {
  at: number;
  task?: () => void;
}

const START = Date.UTC(2030, 0, 1);

/** True time. It moves only from one timer to the next, and each timer is one step. */
export class Timeline implements Clock {
  /** Real input and output, which time waits for. */
  readonly busy = new Set<Promise<unknown>>();
  steps = 0;
  /** Catches a loop that lets a little time pass on each turn. */
  mostSteps = Number.POSITIVE_INFINITY;
  #now = 0;
  /** Latest first; of equals, the one set first is last. */
  readonly #timers: Timer[] = [];

  now() {
    return START + this.#now;
  }

  elapsed() {
    return this.#now;
  }

  after(ms: number, task: () => void) {
    const timer: Timer = { at: this.#now + Math.max(0, Math.ceil(ms)), task };
    const index = this.#timers.findLastIndex((other) => other.at > timer.at);
    this.#timers.splice(index + 1, 0, timer);
    return () => {
      timer.task = undefined;
    };
  }

  /** Steps until `done`, or until `ms` have passed. Says whether it is done. */
  async run(ms: number, done: () => boolean = () => false) {
    const end = this.#now + ms;
    for (let sameInstant = 0; ; sameInstant++) {
      await this.#quiet();
      if (done()) return true;
      while (this.#timers.length && !this.#timers.at(-1)?.task) this.#timers.pop();
      const next = this.#timers.at(-1);
      if (!next || next.at > end) break;
      if (next.at > this.#now) sameInstant = 0;
      if (sameInstant > 200_000) throw new Error('Something loops without letting time pass');
      this.#timers.pop();
      this.#now = next.at;
      if (++this.steps > this.mostSteps) throw new Error('Something loops without rest');
      next.task?.();
    }
    this.#now = end;
    return done();
  }

  async #quiet() {
    do {
      if (this.busy.size) await Promise.allSettled(this.busy);
      await new Promise(setImmediate);
    } while (this.busy.size);
  }
}

/** One process's view of time: its wall clock can be wrong, and it can be frozen or dead. */
export class ProcessClock implements Clock {
  offset = 0;
  frozenUntil = 0;
  dead = false;

  constructor(private readonly timeline: Timeline) {}

  get running() {
    return !this.dead && this.frozenUntil <= this.timeline.elapsed();
  }

  now() {
    return this.timeline.now() + this.offset;
  }

  elapsed() {
    return this.timeline.elapsed();
  }

  after(ms: number, task: () => void) {
    const fire = () => {
      if (this.running) task();
      else if (!this.dead) cancel = this.timeline.after(this.frozenUntil - this.elapsed(), fire);
    };
    let cancel = this.timeline.after(ms, fire);
    return () => cancel();
  }
}
