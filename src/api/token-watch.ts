import { type Bearer, hasSameAccess } from '../access/tokens.js';
import type { Cancel, Clock } from '../runtime/clock.js';
import type { EventStream, Muster } from '../service/muster.js';

/** For what nothing announces, such as a key that the issuer has withdrawn. */
const RECHECK_MS = 60_000;

interface Watched {
  token: string | undefined;
  caller: Bearer;
  stream: AbortController;
}

/** Aborts a stream once its token no longer stands for the same access. */
export class TokenWatch {
  #checking: Promise<void> = Promise.resolve();
  #cancelTimer: Cancel | undefined;

  constructor(
    private readonly muster: Muster,
    private readonly clock: Clock,
    private readonly watched: Watched,
  ) {
    const cancel = muster.onAccessChange(() => this.#recheck());
    watched.stream.signal.addEventListener('abort', () => {
      cancel();
      this.#cancelTimer?.();
    });
    // The token may have been revoked since it was admitted.
    this.#recheck();
  }

  /** Holds events back during a check, so that none from after a revocation gets out. */
  filter(events: EventStream): EventStream {
    const { signal } = this.watched.stream;
    const checked = (): Promise<void> => this.#checking;
    return {
      after: events.after,
      async *[Symbol.asyncIterator]() {
        for await (const event of events) {
          await checked();
          if (signal.aborted) return;
          yield event;
        }
      },
    };
  }

  #recheck(): void {
    this.#checking = this.#checking.then(() => this.#check());
  }

  async #check(): Promise<void> {
    const { token, caller, stream } = this.watched;
    const stands = await this.muster.authenticate(token).then(
      (now) => hasSameAccess(now, caller),
      () => false,
    );
    if (!stands) stream.abort();
    this.#cancelTimer?.();
    if (stream.signal.aborted) return;
    const left = (caller.expiresAt ?? Infinity) - this.clock.now();
    this.#cancelTimer = this.clock.after(Math.max(1, Math.min(left, RECHECK_MS)), () => this.#recheck());
  }
}
