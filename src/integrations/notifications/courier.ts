import { retryAfterMs } from '../../clouds/errors.js';
import { messageOf } from '../../model/errors.js';
import { backoff, NEVER, type Reconciler } from '../../runtime/loop.js';
import { type Active, type LeasedHost, notes } from '../../service/host.js';
import type { EventView } from '../../service/operations/views.js';
import { compose, wants } from './message.js';
import type { Post, Reply } from './post.js';
import { KEY, type Target, targetsOf } from './settings.js';

/** By target: the last event that it has taken, or has no use for. */
export const cursors = notes<number>('notification-cursor');

export const problemCode = (target: string): string => `${KEY}.${target}`;

const PAGE = 200;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 300_000;
const LONGEST_WAIT_MS = 3_600_000;
const FAILURES_TO_REPORT = 3;
const GONE = 410;

interface Failure {
  cause: string;
  /** How long the target asked to be left alone. */
  wait: number;
}

function failureOf({ status, retryAfter }: Reply, now: number): Failure | undefined {
  if (status >= 200 && status < 300) return undefined;
  const asked = retryAfterMs(retryAfter, now) ?? 0;
  const cause = `it answered ${status}${status >= 300 && status < 400 ? ', and redirects are not followed' : ''}`;
  return { cause, wait: status === GONE ? LONGEST_WAIT_MS : Math.min(asked, LONGEST_WAIT_MS) };
}

/** Takes one target's events to it in order, each at least once. */
export class Courier implements Reconciler {
  readonly name: string;
  readonly topics = [];
  readonly #stopping = new AbortController();
  #failures = 0;
  #retry: { at: number; under: Active } | undefined;

  constructor(
    private readonly host: LeasedHost,
    private readonly post: Post,
    private readonly target: string,
    private after: number,
  ) {
    this.name = problemCode(target);
  }

  /** Ends the attempt in flight. Whoever takes over repeats it. */
  abort(): void {
    this.#stopping.abort();
  }

  async pass(): Promise<number> {
    const { configs, clock } = this.host;
    const active = configs.latest;
    // A reload may have put the fault right, so it ends the wait.
    const wait = this.#retry?.under === active ? this.#retry.at - clock.elapsed() : 0;
    if (wait > 0) return clock.now() + wait;
    const target = targetsOf(active.config).get(this.target);
    if (!target) return NEVER;

    const events = await this.host.read((view) => view.events({ direction: 'asc', after: this.after, limit: PAGE }));
    for (const event of events) {
      if (this.#stopping.signal.aborted || configs.latest !== active) return clock.now();
      if (wants(target, event) && !(await this.#deliver(active, target, event))) return clock.now();
      this.after = Number(event.id);
    }
    if (events.length === PAGE) {
      await this.host.write((edit) => cursors.put(edit, this.target, this.after));
      return clock.now();
    }
    // What could not be sent may since have been filtered out or pruned.
    await this.host.report('all', this.name, undefined);
    return NEVER;
  }

  async #deliver(active: Active, target: Target, event: EventView): Promise<boolean> {
    const { host } = this;
    const { clock } = host;
    const { signal } = this.#stopping;
    const outgoing = await host.read((view) => compose(view, active, target, event));
    const failure = await this.post(outgoing, clock, signal).then(
      (reply) => failureOf(reply, clock.now()),
      (error: NodeJS.ErrnoException): Failure => ({ cause: messageOf(error) || String(error.code), wait: 0 }),
    );
    if (!failure) {
      this.#failures = 0;
      await this.host.write(async (edit) => {
        await cursors.put(edit, this.target, Number(event.id));
        await edit.setProblem('all', this.name, undefined);
      });
      return true;
    }
    if (signal.aborted) return false;
    const wait = Math.max(failure.wait, backoff(this.#failures++, FIRST_RETRY_MS, LONGEST_RETRY_MS));
    this.#retry = { at: clock.elapsed() + wait, under: active };
    if (this.#failures < FAILURES_TO_REPORT && wait < LONGEST_RETRY_MS) return false;
    await this.host.report('all', this.name, {
      // The rest of a URL may be a secret.
      message: host.storable(`${this.name} can't be delivered to ${new URL(target.url).origin}: ${failure.cause}`),
      remedy: 'Its events are kept, and Muster tries again by itself. `muster config reload` tries at once.',
    });
    return false;
  }
}
