import type { Instance as CloudInstance, Missing } from '../../clouds/provider.js';
import { restoredAt } from '../../fleet/recovery.js';
import { type LiveInstance, liveInstances } from '../../ledger/instances.js';
import { openLaunches } from '../../ledger/launches.js';
import { nodesById } from '../../ledger/nodes.js';
import type { Instance } from '../../model/instance.js';
import { inSlices } from '../../model/lists.js';
import { sleep } from '../../runtime/clock.js';
import { addressesOf, isAlive } from '../launch/outcome.js';
import { arrivalWindow } from '../launch/seal.js';
import type { Account } from '../provisioner.js';

/** What the cloud said of an instance that the ledger knows. */
export type Sighting = { instance: Instance } & (
  | { kind: 'alive'; seen: CloudInstance }
  /** With its last state, where the cloud still shows it. */
  | { kind: 'ended'; seen?: CloudInstance; askedAt: number }
  /** Its spare is known as stopped. */
  | { kind: 'awake' }
  /** Not found or called failed, but not yet for long enough, or its agent has been heard meanwhile. */
  | { kind: 'missing'; heardAt: number | null }
);

/** What one complete listing showed, with each doubt checked by a direct look-up. */
export interface Evidence {
  /** Only those that have news. */
  sightings: Sighting[];
  /** Instances that the ledger does not know. */
  strangers: CloudInstance[];
  /**
   * The open launches, by id. One has a time if its last attempt was so long before the listing that every instance of
   * it must be listed.
   */
  open: Map<string, number | undefined>;
}

/** "Not found" ends a node only once it has lasted for this many of the node's heartbeats, none of which came. */
const MISSED_HEARTBEATS = 3;
const INSTANCES_PER_READ = 2000;
const INSTANCES_PER_PAGE = 1000;

/** Whether "not found" can be believed of an instance that was known at `since`. */
export function absenceIsProof({ lease, active }: Account, since: number, at: number): boolean {
  const { settle } = active.config.timing;
  return lease.due(since + settle, settle) <= at;
}

/** A cloud may call a VM failed because an operation on it has failed. */
function isCalledFailed(seen: CloudInstance | undefined): boolean {
  return seen?.state === 'failed' && !seen.preempted;
}

function hasMoved(instance: Instance, seen: CloudInstance): boolean {
  const { address, publicAddress, providerId } = addressesOf(seen, instance);
  return address !== instance.address || publicAddress !== instance.publicAddress || providerId !== instance.providerId;
}

async function list({ core, link, lease }: Account): Promise<Map<string, CloudInstance>> {
  const listed = new Map<string, CloudInstance>();
  await link.call(
    'list',
    async (provider, call) => {
      for await (const instance of provider.list(call)) {
        listed.set(instance.id, instance);
        // Parsing page after page between a commit's statements would keep every other write waiting.
        if (listed.size % INSTANCES_PER_PAGE === 0) await core.ledger.commitEnded();
      }
    },
    { signal: lease.signal },
  );
  return listed;
}

/** What a listing alone says of one instance. A doubt is settled by a direct look-up. */
function findingOf(
  { active }: Account,
  { instance, nodePhase }: LiveInstance,
  seen: CloudInstance | undefined,
): 'doubt' | 'news' | undefined {
  if (instance.orphan) return (seen?.state ?? 'gone') === 'gone' ? 'doubt' : undefined;
  if (instance.phase === 'removing') return undefined;
  if (nodePhase === 'stopped') return seen?.state !== 'stopped' || instance.phase === 'missing' ? 'doubt' : undefined;
  if (!seen || !isAlive(seen)) return 'doubt';
  const registers =
    seen.state === 'running' &&
    nodePhase === 'booting' &&
    active.config.pools.get(instance.pool)?.registerOn === 'running';
  return instance.phase === 'missing' || hasMoved(instance, seen) || registers ? 'news' : undefined;
}

interface Comparison extends Pick<Evidence, 'sightings' | 'strangers'> {
  doubted: Instance[];
  /** By the id of each stopped spare among them. */
  stoppedSince: Map<string, number>;
  /** The open ones, as of the last page. */
  launches: { id: string }[];
}

/** Reads the ledger a page at a time, with other work in between, and keeps only what differs from the listing. */
async function compare(account: Account, listed: ReadonlyMap<string, CloudInstance>): Promise<Comparison> {
  const { core, name: provisioner } = account;
  const unknown = new Map(listed);
  // By id, since a record that changes hands meanwhile comes again on a later page.
  const findings = new Map<string, LiveInstance & { finding: string }>();
  let launches: Comparison['launches'] | undefined;
  for (let after = 0; !launches; ) {
    if (after > 0) await sleep(core.clock, 0);
    const page = await core.ledger.read(async (db) => {
      const known = await liveInstances(db, { provisioner, after, limit: INSTANCES_PER_READ });
      return {
        known,
        launches: known.length < INSTANCES_PER_READ ? await openLaunches(db, { provisioner }) : undefined,
      };
    });
    for (const live of page.known) {
      const { id } = live.instance;
      const finding = findingOf(account, live, listed.get(id));
      if (finding) findings.set(id, { ...live, finding });
      else findings.delete(id);
      unknown.delete(id);
      after = live.seq;
    }
    launches = page.launches;
  }

  const comparison: Comparison = {
    sightings: [],
    doubted: [],
    strangers: [...unknown.values()],
    stoppedSince: new Map(),
    launches,
  };
  for (const { finding, instance, nodePhase, nodeSince } of findings.values()) {
    if (finding === 'doubt') comparison.doubted.push(instance);
    else comparison.sightings.push({ kind: 'alive', instance, seen: listed.get(instance.id) as CloudInstance });
    if (nodePhase === 'stopped') comparison.stoppedSince.set(instance.nodeId as string, nodeSince ?? 0);
  }
  return comparison;
}

/** When the agents of these nodes were last heard. */
async function lastHeard({ core }: Account, nodeIds: readonly string[]): Promise<Map<string, number>> {
  const heard = new Map<string, number>();
  for (const slice of inSlices(nodeIds, INSTANCES_PER_READ)) {
    const times = await core.ledger.read(async (db) => core.liveness.lastHeard(db, await nodesById(db, slice)));
    for (const [id, at] of times) heard.set(id, at);
  }
  return heard;
}

/** Throws if the listing fails or is cut short; then nothing is concluded from it. */
export async function gatherEvidence(account: Account): Promise<Evidence> {
  const { core, link, lease, name: provisioner, active } = account;
  const { timing } = active.config;
  const options = { signal: lease.signal };

  const quietSpan = arrivalWindow(timing) + timing.settle;
  const proven = new Map<string, number>();
  for (const launch of await core.ledger.read((db) => openLaunches(db, { provisioner }))) {
    if (lease.due(launch.quietAt + timing.settle, quietSpan) <= core.clock.now()) proven.set(launch.id, launch.quietAt);
  }

  const listed = await list(account);
  const { sightings, doubted, strangers, stoppedSince, launches } = await compare(account, listed);
  const restored = await core.ledger.read(restoredAt);

  // A listing may lag or leave something out without saying so. It only raises the question.
  const refs = [...doubted, ...strangers.filter(({ state }) => state !== 'gone')].map(({ ref }) => ref);
  const askedAt = core.clock.now();
  const isOld = new Set(
    doubted.flatMap(({ ref, firstSeenAt }) => (absenceIsProof(account, firstSeenAt, askedAt) ? ref : [])),
  );
  const answers = refs.length
    ? await link.call('describe', (provider, call) => provider.describe([...new Set(refs)], call), options)
    : new Map<string, CloudInstance | Missing>();
  const isGone = (ref: string): boolean => {
    const answer = answers.get(ref);
    return answer === 'absent' ? isOld.has(ref) : answer === 'gone' || answer?.state === 'gone';
  };

  const lastSeen = ({ id, ref }: Instance): CloudInstance | undefined => {
    const answer = answers.get(ref);
    return typeof answer === 'object' ? answer : listed.get(id);
  };

  const denied = doubted.filter((each) => (!listed.has(each.id) && isGone(each.ref)) || isCalledFailed(lastSeen(each)));
  const heard = await lastHeard(
    account,
    denied.flatMap(({ nodeId }) => nodeId ?? []),
  );
  const span = MISSED_HEARTBEATS * timing.heartbeat;
  for (const instance of doubted) {
    const answer = answers.get(instance.ref);
    const seen = lastSeen(instance);
    const heardAt = heard.get(instance.nodeId ?? '') ?? null;
    const isStillMissing = instance.phase === 'missing' && instance.heardAt === heardAt;
    let hasEnded = isGone(instance.ref);
    if (!instance.orphan && typeof answer === 'object') {
      const since = stoppedSince.get(instance.nodeId as string);
      hasEnded = !isAlive(answer) && !(since !== undefined && answer.state === 'stopped');
      // A cloud may be slow to show a stop. But after a restore, the spare may be at work.
      if (since !== undefined && isAlive(answer) && (since <= restored || absenceIsProof(account, since, askedAt)))
        sightings.push({ kind: 'awake', instance });
      else if (!hasEnded && instance.phase === 'missing') sightings.push({ kind: 'alive', instance, seen: answer });
    }
    if (!instance.orphan && hasEnded && (!seen || (isCalledFailed(seen) && heardAt !== null))) {
      hasEnded = isStillMissing && lease.due(instance.since + span, span) <= askedAt;
      if (!isStillMissing) sightings.push({ kind: 'missing', instance, heardAt });
    }
    if (hasEnded) sightings.push({ kind: 'ended', instance, seen, askedAt });
    // A listing that left out one settled instance may have left out any.
    else if (!instance.orphan && !listed.has(instance.id) && isOld.has(instance.ref)) proven.clear();
  }

  return {
    sightings,
    strangers: strangers.map((seen): CloudInstance => (isGone(seen.ref) ? { ...seen, state: 'gone' } : seen)),
    open: new Map(launches.map(({ id }) => [id, proven.get(id)])),
  };
}
