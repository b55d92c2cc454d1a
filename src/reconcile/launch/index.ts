import type { Provider } from '../../clouds/provider.js';
import { type Group, openLaunches, waitingGroups } from '../../ledger/launches.js';
import { logFailure, NEVER, type Reconciler } from '../../runtime/loop.js';
import type { Duty } from '../duty.js';
import { type Site, siteOf } from '../site.js';
import { attemptFirst, follow } from './attempt.js';
import { advance, decide } from './seal.js';

/** Seals waiting nodes into launches, and follows each launch to its outcome. A slow call holds up no pass. */
export function launchReconciler(duty: Duty, name: string): Reconciler {
  const { clock, ledger, log } = duty.core;
  const topic = `launch:${name}`;
  /** By launch. `gathers` is the group that waits for this call to end, so that its new nodes share the next. */
  const inFlight = new Map<string, { done: Promise<void>; first: boolean; gathers?: string }>();

  function track(id: string, task: Promise<void>, role: { first: boolean; gathers?: string }): void {
    const done = task.then(
      () => duty.wake(topic),
      // Left to the backstop, so that a failing write is not tried in a tight loop.
      (error: unknown) => logFailure(log, topic, error),
    );
    inFlight.set(id, { ...role, done: done.finally(() => inFlight.delete(id)) });
  }

  function hasRoom(first: boolean, provider: Provider | undefined): boolean {
    return [...inFlight.values()].filter((call) => call.first === first).length < (provider?.traits.maxParallel ?? 1);
  }

  async function launchGroup(site: Site, provider: Provider | undefined, group: Group): Promise<number> {
    const key = group.queue;
    while (hasRoom(true, provider) && ![...inFlight.values()].some((call) => call.gathers === key)) {
      const decision = await ledger.read((db) => decide(db, site, provider, group, clock.now(), 1));
      if (decision.kind === 'wait') return decision.until;
      const sealed = await duty.write((tx) => advance(site, tx, provider, group));
      if (typeof sealed === 'number') return sealed;
      const { mode, batch } = site.active.config.pools.get(group.pool)?.bootstrap ?? {};
      const couldHoldMore =
        mode === 'join' && batch && !group.gangId && sealed.nodes < (provider?.traits.maxBatch ?? 1);
      track(sealed.launch.id, attemptFirst(site, sealed), { first: true, gathers: couldHoldMore ? key : undefined });
    }
    return NEVER;
  }

  async function pass(): Promise<number> {
    const site = await siteOf(duty, name);
    const { open, groups } = await ledger.read(async (db) => ({
      open: await openLaunches(db, { provisioner: name }),
      groups: await waitingGroups(db, name),
    }));
    if (!open.length && !groups.length) return NEVER;
    // Without an adapter, nodes can still fall back. Observing reports why there is none.
    const provider = await site.link.provider().catch(() => undefined);

    let due = NEVER;
    for (const { id, dueAt } of open.sort((a, b) => a.dueAt - b.dueAt)) {
      if (inFlight.has(id)) continue;
      if (dueAt > clock.now()) due = Math.min(due, dueAt);
      else if (hasRoom(false, provider)) track(id, follow(site, id), { first: false });
    }
    for (const group of groups) due = Math.min(due, await launchGroup(site, provider, group));
    return due;
  }

  const finish = async (): Promise<void> => void (await Promise.all([...inFlight.values()].map((call) => call.done)));
  return { name: topic, topics: [topic, 'launch'], pass, finish };
}
