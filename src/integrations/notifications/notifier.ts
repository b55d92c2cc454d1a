import { Loop, NEVER, type Reconciler } from '../../runtime/loop.js';
import type { Active, Edit, LeasedHost } from '../../service/host.js';
import { Courier, cursors, problemCode } from './courier.js';
import type { Post } from './post.js';
import { KEY, targetsOf } from './settings.js';

const PUBLISHED = [{ field: 'type', operator: '=', value: 'config.published' }] as const;

/** A target may have been taken out and put back while no notifier ran. What happened in between is not for it. */
async function skipAbsence(edit: Edit, name: string, after: number): Promise<number> {
  const since = await edit.events({
    conditions: PUBLISHED,
    direction: 'asc',
    after,
    limit: Number.MAX_SAFE_INTEGER,
  });
  for (const { id, details } of since.reverse()) {
    const before = await edit.revision(Number(details?.revision) - 1);
    if (!Object.hasOwn(before[KEY] ?? {}, name)) return Number(id);
  }
  return after;
}

/** Forgets the targets that are gone. A new one starts where the configuration that named it came into force. */
async function alignCursors(edit: Edit, names: readonly string[]): Promise<Map<string, number>> {
  const known = new Map((await cursors.list(edit)).map(({ key, value }) => [key, value]));
  for (const name of known.keys()) {
    if (names.includes(name)) continue;
    await cursors.delete(edit, name);
    await edit.setProblem('all', problemCode(name), undefined);
    known.delete(name);
  }
  for (const name of names) {
    const cursor = known.get(name);
    const start =
      cursor === undefined
        ? Number((await edit.events({ conditions: PUBLISHED, direction: 'desc', limit: 1 }))[0]?.id ?? 0)
        : await skipAbsence(edit, name, cursor);
    if (start === cursor) continue;
    await cursors.put(edit, name, start);
    known.set(name, start);
  }
  return known;
}

/** Gives each target a loop of its own, so that a dead one delays no other. */
export function notifier(host: LeasedHost, post: Post): Reconciler {
  const { clock, log } = host;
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
    for (const [name, after] of await host.write((edit) => alignCursors(edit, names))) {
      if (running.has(name)) continue;
      const courier = new Courier(host, post, name, after);
      running.set(name, { courier, loop: new Loop(courier, clock, log, () => active.config.timing.poll) });
    }
    arranged = active;
  }

  return {
    name: KEY,
    topics: ['events'],
    async pass() {
      const active = await host.read((view) => view.active);
      if (active !== arranged) await arrange(active);
      for (const { loop } of running.values()) loop.wake();
      return NEVER;
    },
    finish: () => stopAllBut([]),
  };
}
