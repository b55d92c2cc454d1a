import { CloudError } from '../../clouds/errors.js';
import type { Instance, Outcome } from '../../clouds/provider.js';
import { markTerminated } from '../../fleet/retire.js';
import { type Bench, benchesOf, dropBench } from '../../ledger/brakes.js';
import { appendEvent } from '../../ledger/events.js';
import { updateLaunch } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesOfLaunch } from '../../ledger/nodes.js';
import type { Launch, Node } from '../../ledger/schema.js';
import { type Change, transition } from '../../ledger/transition.js';
import { backoff } from '../../runtime/loop.js';
import { explain, type Site } from '../site.js';
import { bench, relaunch, UNLAUNCHED } from './fallback.js';

export function isAlive(instance: Instance): boolean {
  return instance.state === 'starting' || instance.state === 'running';
}

const POLLS_BEFORE_BENCH = 2;

async function benchOf(tx: Tx, { pool, machine, zone }: Launch): Promise<Bench | undefined> {
  const benches = await benchesOf(tx, { pool });
  return benches.find((bench) => bench.machine === machine && bench.zone === zone && bench.until > tx.now);
}

/** Gives each new instance to one member of the launch, and returns all members as they now are. */
export async function bind(site: Site, tx: Tx, launch: Launch, instances: readonly Instance[]): Promise<Node[]> {
  const members = new Map<string, Node>(
    (await nodesOfLaunch(tx, { launchId: launch.id })).map((node) => [node.id, node]),
  );
  const taken = new Set([...members.values()].map((node) => node.instanceId));
  // After a partial launch, it is the cancelled members that go without.
  const unbound = [...members.values()].filter((node) => node.instanceId === null && node.state !== 'terminated');
  const free = new Map(
    unbound
      .sort((a, b) => Number(a.state !== 'pending') - Number(b.state !== 'pending'))
      .map((node) => [node.id, node]),
  );

  const changes: Change[] = [];
  for (const instance of instances) {
    const node = instance.nodeId === undefined ? free.values().next().value : free.get(instance.nodeId);
    if (!node || taken.has(instance.id)) continue;
    free.delete(node.id);
    taken.add(instance.id);
    const zone = instance.zone ?? launch.zone;
    changes.push({
      node,
      patch: {
        instanceId: instance.id,
        ref: instance.ref,
        providerId: instance.providerId ?? null,
        address: instance.address ?? null,
        zone,
        launchedAt: tx.now,
        removeAt: node.state === 'terminating' ? tx.now : null,
      },
      event: { type: 'node.launched', message: `${node.name} is ${instance.id}, ${node.machine} in ${zone}` },
    });
  }
  const bound = await transition(tx, changes);
  for (const node of bound) members.set(node.id, node);
  if (bound.length) {
    tx.wake(`observe:${site.name}`);
    tx.wake('timers');
    tx.afterCommit(() => {
      for (const node of bound) site.core.telemetry.launched(node.pool, tx.now - node.createdAt);
    });
  }
  return [...members.values()];
}

/**
 * Closes a launch on proof that no instance exists besides these. Members without one wait again, or are freed.
 * Without a `shortfall`, nothing is known against the machine, and it is tried again.
 */
export async function settle(
  site: Site,
  tx: Tx,
  launch: Launch,
  instances: readonly Instance[],
  shortfall?: CloudError,
): Promise<void> {
  const members = await bind(site, tx, launch, instances);
  await updateLaunch(tx, { id: launch.id, settledAt: tx.now, request: null, handle: null, working: 0 });

  const unbound = members.filter((node) => node.instanceId === null);
  await markTerminated(
    tx,
    unbound.filter((node) => node.state === 'terminating'),
  );
  const refusal =
    shortfall?.kind === 'throttled'
      ? undefined
      : (shortfall ?? instances.find((instance) => !isAlive(instance))?.error);
  // A gang keeps its zone through a launch that only has to be sent again.
  const waiting = await transition(
    tx,
    unbound
      .filter((node) => node.state === 'pending')
      .map((node) => ({ node, patch: { ...UNLAUNCHED, zone: node.gang && !node.relaunch ? launch.zone : null } })),
  );

  const stillborn = new Set(instances.filter((instance) => !isAlive(instance)).map((instance) => instance.id));
  const again = members.filter(
    (node) => node.instanceId !== null && (node.relaunch || (refusal && stillborn.has(node.instanceId))),
  );
  if (refusal) await bench(site, tx, launch, refusal);
  else if ((await benchOf(tx, launch))?.kind === 'unknown') await dropBench(tx, launch);
  await relaunch(tx, refusal ? [...again, ...waiting.filter((node) => node.gang)] : again);
  tx.wake(`launch:${site.name}`);
}

/** Stores what a call said about a launch that is still open, and was read in this write. */
export async function recordOutcome(site: Site, tx: Tx, launch: Launch, outcome: Outcome): Promise<void> {
  const { timing } = site.active.config;
  const { id } = launch;
  if (outcome.kind === 'done') {
    const short = !outcome.shortfall && (await nodesOfLaunch(tx, { launchId: id })).length > outcome.instances.length;
    const shortfall = short
      ? new CloudError('capacity', 'Shortfall', 'The cloud launched fewer than asked')
      : outcome.shortfall;
    return settle(site, tx, launch, outcome.instances, shortfall);
  }

  const polls = launch.polls + 1;
  const wait = backoff(launch.polls, 250, Math.min(timing.poll, outcome.kind === 'working' ? 5000 : timing.poll));
  if (outcome.kind === 'working') {
    const dueAt = tx.now + (outcome.retryAfterMs ?? wait);
    const quietAt = Math.max(launch.quietAt, dueAt + timing.callTimeout);
    if (launch.handle === null) {
      // The cloud has accepted it, so `registrationTimeout` starts.
      const members = (await nodesOfLaunch(tx, { launchId: id })).filter((node) => node.launchedAt === null);
      await transition(
        tx,
        members.map((node) => ({ node, patch: { launchedAt: tx.now } })),
      );
      tx.wake('timers');
    }
    return updateLaunch(tx, { id, working: 1, handle: JSON.stringify(outcome.handle), polls, dueAt, quietAt });
  }

  const members = await bind(site, tx, launch, outcome.instances ?? []);
  if (members.every((node) => node.instanceId !== null)) return settle(site, tx, launch, outcome.instances ?? []);
  await updateLaunch(tx, { id, working: 0, polls, dueAt: tx.now + wait });
  tx.wake(`observe:${site.name}`);
  // While a cloud keeps failing to answer, other nodes should go elsewhere. Settling the launch lifts this.
  if (launch.polls >= POLLS_BEFORE_BENCH && outcome.error?.kind === 'unknown' && !(await benchOf(tx, launch))) {
    await bench(site, tx, launch, outcome.error);
  }
  if (launch.polls === 0) {
    const what = `Launch ${id} of ${launch.machine} has no known outcome, and keeps its slots`;
    const message = outcome.error ? explain(site.core, what, outcome.error).message : what;
    await appendEvent(tx, { type: 'launch.unknown', pool: launch.pool, message, details: { launch: id } });
  }
}
