import type { Active } from '../../fleet/configs.js';
import { listEvents } from '../../ledger/events.js';
import type { Tx } from '../../ledger/ledger.js';
import { setProblem } from '../../ledger/problems.js';
import { revisionSource } from '../../ledger/revisions.js';
import type { Duty } from '../../reconcile/duty.js';
import { Loop, NEVER, type Reconciler } from '../../runtime/loop.js';
import { Courier, cursors, problemCode } from './courier.js';
import type { Post } from './post.js';
import { KEY, targetsOf } from './settings.js';

const PUBLISHED = [{ field: 'type', operator: '=', value: 'config.published' }] as const;

/** A target may have been taken out and put back while no notifier ran. What happened in between is not for it. */
async function skipAbsence(tx: Tx, name: string, after: number): Promise<number> {
  const since = await listEvents(tx, {
    conditions: PUBLISHED,
    direction: 'asc',
    after,
    limit: Number.MAX_SAFE_INTEGER,
  });
  for (const { seq, details } of since.reverse()) {
    const { revision } = JSON.parse(details ?? '{}') as { revision: number };
    const [before] = await revisionSource(tx, { revision: revision - 1 });
    const targets = (JSON.parse(before?.source ?? '{}') as { [KEY]?: object | null })[KEY];
    if (!Object.hasOwn(targets ?? {}, name)) return seq;
  }
  return after;
}

/** Forgets the targets that are gone. A new one starts where the configuration that named it came into force. */
async function settleCursors(tx: Tx, names: readonly string[]): Promise<Map<string, number>> {
  const known = new Map((await cursors.list(tx)).map(({ key, value }) => [key, value]));
  for (const name of known.keys()) {
    if (names.includes(name)) continue;
    await cursors.delete(tx, name);
    await setProblem(tx, 'all', problemCode(name), undefined);
    known.delete(name);
  }
  for (const name of names) {
    const cursor = known.get(name);
    const start =
      cursor === undefined
        ? ((await listEvents(tx, { conditions: PUBLISHED, direction: 'desc', limit: 1 }))[0]?.seq ?? 0)
        : await skipAbsence(tx, name, cursor);
    if (start === cursor) continue;
    await cursors.put(tx, name, start);
    known.set(name, start);
  }
  return known;
}

/** Gives each target a loop of its own, so that a dead one delays no other. */
export function notifier(duty: Duty, post: Post): Reconciler {
  const { ledger, configs, clock, log } = duty.core;
  const running = new Map<string, { courier: Courier; loop: Loop }>();
  let arranged: Active | undefined;

  async function stopAllBut(names: readonly string[]): Promise<void> {
    for (const [name, { courier, loop }] of running) {
      if (names.includes(name)) continue;
      running.delete(name);
      courier.abort();
      await loop.stop();
    }
  }

  async function arrange(active: Active): Promise<void> {
    const names = [...targetsOf(active.config).keys()];
    await stopAllBut(names);
    for (const [name, after] of await duty.write((tx) => settleCursors(tx, names))) {
      if (running.has(name)) continue;
      const courier = new Courier(duty, post, name, after);
      running.set(name, { courier, loop: new Loop(courier, clock, log, () => active.config.timing.poll) });
    }
    arranged = active;
  }

  return {
    name: KEY,
    topics: ['events'],
    async pass() {
      const active = await ledger.read((db) => configs.current(db));
      if (active !== arranged) await arrange(active);
      for (const { loop } of running.values()) loop.wake();
      return NEVER;
    },
    finish: () => stopAllBut([]),
  };
}
