import { CloudError } from '../../clouds/errors.js';
import type { Instance as CloudInstance, Outcome } from '../../clouds/provider.js';
import { restoredAt } from '../../fleet/recovery.js';
import { lift, strike } from '../../fleet/setbacks.js';
import { benchesOf } from '../../ledger/benches.js';
import { appendEvent } from '../../ledger/events.js';
import { changeInstances, insertInstances, instancesById, instancesOfNodes } from '../../ledger/instances.js';
import { launchesById, updateLaunch } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesOfLaunches, nodesOfOrders } from '../../ledger/nodes.js';
import { countMembers } from '../../ledger/nodes-launching.js';
import type { Launch } from '../../ledger/schema.js';
import type { Addresses, Instance } from '../../model/instance.js';
import { type Node, stateOf } from '../../model/node.js';
import type { Bench } from '../../model/offering.js';
import { type Change, changeNodes } from '../../nodes/change.js';
import { keepFoundLate } from '../../nodes/drain.js';
import { backoff } from '../../runtime/loop.js';
import { type Account, explain } from '../provisioner.js';

const POLLS_BEFORE_BENCH = 2;

export function isAlive(instance: CloudInstance): boolean {
  return instance.state === 'starting' || instance.state === 'running';
}

/** What the cloud leaves out this time stays as it was. */
export function addressesOf(seen: CloudInstance, known?: Addresses): Addresses {
  const {
    address = known?.address ?? null,
    publicAddress = known?.publicAddress ?? null,
    providerId = known?.providerId ?? null,
  } = seen;
  return { address, publicAddress, providerId };
}

export function recordOf(
  seen: CloudInstance,
  rest: Pick<Instance, 'provisioner' | 'pool' | 'zone' | 'image' | 'nodeId' | 'orphan' | 'firstSeenAt'>,
): Instance {
  return { id: seen.id, ref: seen.ref, type: seen.type ?? null, ...addressesOf(seen), ...rest, phase: 'present' };
}

/** Benches one offering, so that the next launch goes elsewhere. */
export async function benchRefusal(
  { core, active }: Account,
  tx: Tx,
  { pool, machine, zone, offering, createdAt }: Pick<Launch, 'pool' | 'machine' | 'zone' | 'offering' | 'createdAt'>,
  error: CloudError,
): Promise<void> {
  const text = explain(core, `${machine} in ${zone}`, error);
  const { message } = text;
  const { kind } = error;
  await strike(tx, active.config, {
    pool,
    target: offering,
    setback: 'refusal',
    code: kind,
    ...text,
    nodes: 1,
    launchedAt: createdAt,
  });
  await appendEvent(tx, { type: 'launch.refused', pool, message, details: { machine, zone, kind } });
  tx.afterCommit(() => core.log[kind === 'capacity' ? 'info' : 'warn']({ pool, kind }, message));
}

async function refusalOf(tx: Tx, { pool, offering }: Launch): Promise<Bench | undefined> {
  return (await benchesOf(tx, { pool })).find((bench) => bench.target === offering && bench.setback === 'refusal');
}

/** Has these pending nodes, and all of their gangs, launched again once what they have in the cloud is deleted. */
export async function relaunch(tx: Tx, nodes: readonly Node[]): Promise<void> {
  const gangs = [...new Set(nodes.flatMap(({ gang, orderId }) => (gang ? orderId : [])))];
  const pending = [...nodes.filter(({ gang }) => !gang), ...(await nodesOfOrders(tx, gangs))].filter(
    (node) => stateOf(node) === 'pending',
  );
  const launches = await launchesById(tx, [...new Set(pending.flatMap(({ run }) => run?.launchId ?? []))]);
  // A gang that was on its way at a restored backup may be at work, so its other members stay.
  const restored = launches.length && gangs.length ? await restoredAt(tx) : 0;
  const inDoubt = new Set(launches.flatMap(({ id, createdAt }) => (createdAt <= restored ? id : [])));
  const named = new Set(nodes.map(({ id }) => id));
  const members = pending.filter(({ id, run }) => named.has(id) || !inDoubt.has(run?.launchId ?? ''));
  await changeNodes(
    tx,
    members.map((node): Change => {
      if (node.phase === 'waiting') return { node, event: { type: 'pin', pin: null, booking: node } };
      const message = `${node.name} will be launched again, since ${node.gang ? 'its gang is not whole' : 'it did not start'}`;
      return {
        node,
        event: { type: 'relaunch' },
        note: node.phase === 'relaunching' ? undefined : { type: 'node.relaunching', message },
      };
    }),
  );

  // A node can't leave a launch that is still open. Its instance is deleted when that launch closes.
  const closed = new Set(launches.flatMap(({ id, closedAt }) => (closedAt === null ? [] : id)));
  const instances = await instancesOfNodes(
    tx,
    members.flatMap(({ id, run }) => (closed.has(run?.launchId ?? '') ? id : [])),
  );
  await changeInstances(
    tx,
    [...instances.values()].map((instance) => ({ instance, event: { type: 'remove', urgent: false } })),
  );
}

interface Bound {
  /** All members of the launch, as they now are, and by node, the ids of their instances. */
  members: Node[];
  instanceIds: Map<string, string>;
}

/** Gives each new instance to one member of the launch. */
export async function bind(account: Account, tx: Tx, launch: Launch, seen: readonly CloudInstance[]): Promise<Bound> {
  const members = new Map((await nodesOfLaunches(tx, [launch.id])).map((node) => [node.id, node]));
  const served = [...members.values()].flatMap(({ id, run }) => (run?.hasInstance ? id : []));
  const known = await instancesOfNodes(tx, served);
  const instanceIds = new Map([...known].map(([nodeId, { id }]) => [nodeId, id]));
  // A member may have left its instance as an orphan, which another node may have adopted since.
  const handedOver = await instancesById(tx, known.size < served.length ? seen.map(({ id }) => id) : []);
  const taken = new Set([...instanceIds.values(), ...handedOver.map(({ id }) => id)]);
  // If the cloud gave fewer instances than were asked for, the members that have been cancelled are the ones to get
  // none.
  const unbound = [...members.values()].filter((node) => !node.run?.hasInstance && node.phase !== 'terminated');
  unbound.sort((a, b) => Number(a.phase === 'terminating') - Number(b.phase === 'terminating'));
  const free = new Map(unbound.map((node) => [node.id, node]));

  const { provisioner, pool, image } = launch;
  const instances: Instance[] = [];
  const changes: Change[] = [];
  for (const instance of seen) {
    const node = instance.nodeId === undefined ? free.values().next().value : free.get(instance.nodeId);
    if (!node || taken.has(instance.id)) continue;
    free.delete(node.id);
    taken.add(instance.id);
    instanceIds.set(node.id, instance.id);
    const zone = instance.zone ?? launch.zone;
    instances.push(
      recordOf(instance, { provisioner, pool, zone, image, nodeId: node.id, orphan: null, firstSeenAt: tx.now }),
    );
    changes.push({
      node,
      event: { type: 'bind' },
      note: { type: 'node.launched', message: `${node.name} is ${instance.id}, ${launch.machine} in ${zone}` },
    });
  }

  await insertInstances(tx, instances);
  const bound = await changeNodes(tx, changes);
  for (const node of [...bound, ...(await keepFoundLate(tx, bound))]) members.set(node.id, node);
  if (bound.length) {
    tx.wake(`observe:${account.name}`);
    tx.afterCommit(() => {
      for (const node of bound) account.core.telemetry.launched(node.pool, tx.now - node.createdAt);
    });
  }
  return { members: [...members.values()], instanceIds };
}

/**
 * Closes a launch on proof that no instance exists besides these. Members without one wait again, or are freed.
 * Without a `shortfall`, nothing is known against the offering, and it is tried again.
 */
export async function closeLaunch(
  account: Account,
  tx: Tx,
  launch: Launch,
  seen: readonly CloudInstance[],
  shortfall?: CloudError,
): Promise<void> {
  const { members, instanceIds } = await bind(account, tx, launch, seen);
  await updateLaunch(tx, { id: launch.id, closedAt: tx.now, request: null, handle: null, working: 0 });

  const unbound = members.filter((node) => !node.run?.hasInstance && node.phase !== 'terminated');
  const ended = await changeNodes(
    tx,
    unbound.map((node): Change => {
      // If the launch only has to be sent again, a gang's members stay on the same offering.
      const pin = node.gang && node.phase === 'launching' ? launch.offering || `/${launch.zone}` : null;
      return { node, event: node.phase === 'terminating' ? { type: 'end' } : { type: 'unlaunch', pin } };
    }),
  );

  const isTooMany = shortfall?.advice.tryFewer && members.length > 1 && !members[0]?.gang && launch.polls === 0;
  const stillborn = new Map(seen.flatMap((instance) => (isAlive(instance) ? [] : [[instance.id, instance.error]])));
  const refusal = shortfall?.kind === 'throttled' || isTooMany ? undefined : (shortfall ?? [...stillborn.values()][0]);
  const again = members.filter(
    (node) =>
      node.run?.hasInstance &&
      (node.phase === 'relaunching' || (refusal && stillborn.has(instanceIds.get(node.id) ?? ''))),
  );
  const bench = refusal ? undefined : await refusalOf(tx, launch);
  if (refusal) await benchRefusal(account, tx, launch, refusal);
  else if (bench && (bench.code === 'unknown' || (seen.length > 0 && launch.createdAt >= bench.failedAt)))
    await lift(tx, bench);
  await relaunch(tx, refusal ? [...again, ...ended.filter((node) => node.gang && node.phase === 'waiting')] : again);
  tx.wake(`launch:${account.name}`);
}

/** Stores what a call said about a launch that is still open, and was read in this write. */
export async function recordOutcome(account: Account, tx: Tx, launch: Launch, outcome: Outcome): Promise<void> {
  const { timing } = account.active.config;
  const { id } = launch;
  if (outcome.kind === 'done') {
    const short =
      !outcome.shortfall && ((await countMembers(tx, { launchId: id }))[0]?.nodes ?? 0) > outcome.instances.length;
    const shortfall = short
      ? new CloudError('capacity', 'Shortfall', 'The cloud launched fewer than asked')
      : outcome.shortfall;
    return closeLaunch(account, tx, launch, outcome.instances, shortfall);
  }

  const polls = launch.polls + 1;
  const wait = backoff(launch.polls, 250, Math.min(timing.poll, outcome.kind === 'working' ? 5000 : timing.poll));
  if (outcome.kind === 'working') {
    const dueAt = tx.now + (outcome.retryAfterMs ?? wait);
    const quietAt = Math.max(launch.quietAt, dueAt + timing.callTimeout);
    // The cloud has accepted it, so `registrationTimeout` starts.
    const members = launch.handle === null ? await nodesOfLaunches(tx, [id]) : [];
    const accepted = members.filter(({ phase, run }) => phase !== 'terminated' && run?.launchedAt === null);
    await changeNodes(
      tx,
      accepted.map((node) => ({ node, event: { type: 'accept' } })),
    );
    return updateLaunch(tx, { id, working: 1, handle: JSON.stringify(outcome.handle), polls, dueAt, quietAt });
  }

  const { members } = await bind(account, tx, launch, outcome.instances ?? []);
  if (members.every(({ run }) => run?.hasInstance)) return closeLaunch(account, tx, launch, outcome.instances ?? []);
  await updateLaunch(tx, { id, working: 0, polls, dueAt: tx.now + wait });
  tx.wake(`observe:${account.name}`);
  // While a cloud keeps failing to answer, other nodes should go elsewhere. Closing the launch lifts this.
  if (
    launch.polls >= POLLS_BEFORE_BENCH &&
    outcome.error?.kind === 'unknown' &&
    ((await refusalOf(tx, launch))?.retryAt ?? 0) <= tx.now
  ) {
    await benchRefusal(account, tx, launch, outcome.error);
  }
  if (launch.polls === 0) {
    const what = `Launch ${id} of ${launch.machine} has no known outcome, and keeps its slots`;
    const message = outcome.error ? explain(account.core, what, outcome.error).message : what;
    await appendEvent(tx, { type: 'launch.unknown', pool: launch.pool, message, details: { launch: id } });
  }
}
