import { poolFor } from '../access/scope.js';
import type { Core } from '../fleet/core.js';
import { type EventCondition, listEvents, newestEventSeq } from '../ledger/events.js';
import type { Caller, EventStream } from './muster.js';
import type { WatchInput } from './operations/index.js';
import type { EventView } from './operations/views.js';
import { presentEvent } from './present.js';

const EVENTS_PER_READ = 500;
/** Only an admin may read the configuration, which a refusal quotes, or list the tokens. */
const NOT_FOR_ADMINS_ALONE: EventCondition[] = [
  { field: 'type', operator: '!=', value: 'config.refused' },
  { field: 'type', operator: 'not prefix', value: 'token.' },
];

/** Reads from the ledger at the reader's pace, so a slow one costs no memory and misses nothing. */
export async function watchEvents(
  core: Core,
  caller: Caller,
  input: WatchInput,
  signals: readonly AbortSignal[],
): Promise<EventStream> {
  const { ledger, clock, configs } = core;
  const pools = input.pool === undefined ? caller.pools : [poolFor(caller, configs.latest.config, input.pool).name];
  const conditions = caller.role === 'admin' ? [] : NOT_FOR_ADMINS_ALONE;
  const newest = await ledger.read(newestEventSeq);
  const ended = (): boolean => signals.some((signal) => signal.aborted);

  // An id from beyond the newest comes from before a restore.
  let after = Math.min(Number(input.after ?? newest), newest);

  async function* follow(): AsyncGenerator<EventView> {
    let woken = false;
    let resume = (): void => {};
    const wake = (): void => {
      woken = true;
      resume();
    };
    const unsubscribe = ledger.onWake((topics) => (topics.has('events') || topics.has('all')) && wake());
    for (const signal of signals) signal.addEventListener('abort', wake);
    try {
      while (!ended()) {
        woken = false;
        const events = await ledger.read((db) =>
          listEvents(db, { pools, team: caller.team, conditions, direction: 'asc', after, limit: EVENTS_PER_READ }),
        );
        for (const event of events) yield presentEvent(event);
        after = events.at(-1)?.seq ?? after;
        if (woken || events.length === EVENTS_PER_READ) continue;
        const cancel = clock.after(configs.latest.config.timing.poll, wake);
        await new Promise<void>((resolve) => {
          resume = resolve;
        });
        cancel();
      }
    } finally {
      unsubscribe();
      for (const signal of signals) signal.removeEventListener('abort', wake);
    }
  }
  return { after: String(after), [Symbol.asyncIterator]: follow };
}
