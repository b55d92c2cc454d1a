import { watchEvents } from '../../client/events.js';
import type { Transport } from '../../client/transport.js';
import { type Cancel, systemClock as clock, sleep } from '../../runtime/clock.js';
import { isSignedOut } from './http.js';

/** Some changes have no event: a heartbeat, or money being spent. */
const QUIET_MS = 30_000;
const LONGEST_RECONNECT_MS = 5000;

export type Connection = 'connecting' | 'live' | 'lost';

/** Tells every view that what it shows is stale: `soon` after an event, and `now` after the user's own action. */
export class Changes extends EventTarget {
  announce(urgency: 'soon' | 'now'): void {
    this.dispatchEvent(new Event(urgency));
  }
}

/** Runs `load` now and after changes. Loads never overlap, and a burst of any size costs one for each `gapMs`. */
export function keepFresh(load: () => Promise<void>, changes: Changes, gapMs: number, signal: AbortSignal): void {
  let wanted: string | undefined;
  let loading = false;
  let restUntil = 0;
  let cancel: Cancel = () => {};

  function plan(): void {
    cancel();
    if (loading || signal.aborted) return;
    const waitMs = wanted === 'now' ? 0 : wanted ? restUntil - clock.elapsed() : QUIET_MS;
    if (waitMs > 0) cancel = clock.after(waitMs, run);
    else void run();
  }

  async function run(): Promise<void> {
    const startedAt = clock.elapsed();
    wanted = undefined;
    loading = true;
    await load();
    loading = false;
    // A service that answers slowly is asked less often.
    restUntil = clock.elapsed() + Math.max(gapMs, Math.min(QUIET_MS, 2 * (clock.elapsed() - startedAt)));
    plan();
  }

  function want({ type }: Event): void {
    if (wanted === type || wanted === 'now') return;
    wanted = type;
    plan();
  }

  changes.addEventListener('soon', want, { signal });
  changes.addEventListener('now', want, { signal });
  signal.addEventListener('abort', () => cancel());
  void run();
}

/** Follows the event stream until `signal` aborts, through any outage. It rejects once the token is refused. */
export async function follow(
  transport: Transport,
  changes: Changes,
  report: (connection: Connection) => void,
  signal: AbortSignal,
): Promise<void> {
  const backoff = (failures: number): Promise<void> => {
    if (!signal.aborted) report('lost');
    return sleep(clock, Math.min(500 * failures, LONGEST_RECONNECT_MS), signal);
  };
  const onOpen = (): void => {
    report('live');
    changes.announce('now');
  };
  while (!signal.aborted) {
    try {
      const events = watchEvents({ transport, backoff, retries: Number.POSITIVE_INFINITY }, {}, { signal, onOpen });
      for await (const _event of events) changes.announce('soon');
    } catch (error) {
      if (isSignedOut(error)) throw error;
      await backoff(Number.POSITIVE_INFINITY).catch(() => {});
    }
  }
}
