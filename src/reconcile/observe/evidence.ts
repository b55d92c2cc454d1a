import type { Instance, Missing } from '../../clouds/provider.js';
import { boundNodes } from '../../ledger/instances.js';
import { openLaunches } from '../../ledger/launches.js';
import { orphansOf } from '../../ledger/orphans.js';
import { isAlive } from '../launch/outcome.js';
import { sendWindow } from '../launch/seal.js';
import type { Site } from '../site.js';

export type Bound = Awaited<ReturnType<typeof boundNodes>>[number];

/** What one complete listing showed, with each doubt checked by a direct look-up. */
export interface Evidence {
  listed: Map<string, Instance>;
  /** Nodes whose instance is alive, and has news for them. */
  alive: { node: Bound; instance: Instance }[];
  /** Nodes whose instance has ended, and its last state where the cloud still shows it. */
  ended: { node: Bound; instance?: Instance }[];
  /** Instances that no node or orphan was known to have. */
  unknown: Instance[];
  goneOrphans: string[];
  /** Open launches that were quiet for so long before the listing began that what it lacks does not exist. */
  proven: Map<string, number>;
}

/** Whether "not found" can be believed of an instance that was known at `since`. */
export function absenceIsProof({ duty, active }: Site, since: number, at: number): boolean {
  const { settle } = active.config.timing;
  return duty.due(since + settle, settle) <= at;
}

/** Throws if the listing fails or is cut short; then nothing is concluded from it. */
export async function gatherEvidence(site: Site): Promise<Evidence> {
  const { core, link, duty, name: provisioner, active } = site;
  const { timing, pools } = active.config;
  const options = { signal: duty.signal };

  const quietSpan = sendWindow(timing) + timing.callTimeout + timing.settle;
  const proven = new Map<string, number>();
  for (const launch of await core.ledger.read((db) => openLaunches(db, { provisioner }))) {
    if (duty.due(launch.quietAt + timing.settle, quietSpan) <= core.clock.now()) proven.set(launch.id, launch.quietAt);
  }

  const listed = new Map<string, Instance>();
  await link.call(
    'list',
    async (provider, call) => {
      for await (const instance of provider.list(call)) listed.set(instance.id, instance);
    },
    options,
  );

  const { nodes, orphans } = await core.ledger.read(async (db) => ({
    nodes: await boundNodes(db, { provisioner }),
    orphans: await orphansOf(db, { provisioner }),
  }));
  const known = new Set([...nodes, ...orphans].map((holder) => holder.instanceId));
  const strangers = [...listed.values()].filter((instance) => !known.has(instance.id));

  const alive: Evidence['alive'] = [];
  const doubted: Bound[] = [];
  for (const node of nodes) {
    if (node.state === 'terminating' || node.relaunch) continue;
    const instance = listed.get(node.instanceId as string);
    if (!instance || !isAlive(instance)) doubted.push(node);
    else if (
      (instance.address ?? node.address) !== node.address ||
      (instance.providerId ?? node.providerId) !== node.providerId ||
      (node.state === 'pending' && instance.state === 'running' && pools.get(node.pool)?.registerOn === 'running')
    )
      alive.push({ node, instance });
  }
  const unlisted = orphans.filter((orphan) => (listed.get(orphan.instanceId)?.state ?? 'gone') === 'gone');

  // A listing may lag or leave something out without saying so. It only raises the question.
  const refs = [...doubted, ...unlisted, ...strangers.filter((instance) => instance.state !== 'gone')].map(
    ({ ref }) => ref as string,
  );
  const askedAt = core.clock.now();
  const believesAbsence = new Set(
    [
      ...doubted.filter((node) => absenceIsProof(site, node.launchedAt ?? askedAt, askedAt)),
      ...unlisted.filter((orphan) => absenceIsProof(site, orphan.firstSeenAt, askedAt)),
    ].map(({ ref }) => ref),
  );
  const answers = refs.length
    ? await link.call('describe', (provider, call) => provider.describe([...new Set(refs)], call), options)
    : new Map<string, Instance | Missing>();
  const isGone = (ref: string | null): boolean => {
    const answer = answers.get(ref as string);
    return answer === 'absent' ? believesAbsence.has(ref) : answer === 'gone' || answer?.state === 'gone';
  };

  const ended = doubted.flatMap((node): Evidence['ended'] => {
    const answer = answers.get(node.ref as string);
    if (typeof answer === 'object') return isAlive(answer) ? [] : [{ node, instance: answer }];
    return isGone(node.ref) ? [{ node, instance: listed.get(node.instanceId as string) }] : [];
  });
  // A listing that left out one settled instance may have left out any.
  const omitted = doubted.filter((node) => !listed.has(node.instanceId as string) && believesAbsence.has(node.ref));
  if (omitted.some((node) => !isGone(node.ref))) proven.clear();
  const unknown = strangers.map(
    (instance): Instance => (isGone(instance.ref) ? { ...instance, state: 'gone' } : instance),
  );
  const goneOrphans = unlisted.filter((orphan) => isGone(orphan.ref)).map((orphan) => orphan.instanceId);
  return { listed, alive, ended, unknown, goneOrphans, proven };
}
