import type { Steps } from './types.js';

const SLICE = 100_000;

/** Counts work in elementary steps. Searches are bounded by it, never by time, so equal inputs give equal plans. */
export class Effort {
  spent = 0;
  private nextPause = SLICE;
  private seed = 1;

  /** True once for each slice of work. */
  pauseDue(): boolean {
    if (this.spent < this.nextPause) return false;
    this.nextPause = this.spent + SLICE;
    return true;
  }

  /** The next of a fixed sequence of scattered numbers in [0, 1). */
  scatter(): number {
    this.seed = (Math.imul(this.seed, 1664525) + 1013904223) | 0;
    return (this.seed >>> 8) / 2 ** 24;
  }

  pick<T>(list: readonly T[]): T | undefined {
    return list[Math.floor(this.scatter() * list.length)];
  }
}

export function runToEnd<Result>(steps: Steps<Result>): Result {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}
