import { asCloudError, CloudError } from '../clouds/errors.js';
import type { Missing } from '../clouds/provider.js';
import { Pauses } from '../fleet/pauses.js';
import { markTerminated } from '../fleet/retire.js';
import { nodesToRemove } from '../ledger/instances.js';
import { launchById } from '../ledger/launches.js';
import type { Tx } from '../ledger/ledger.js';
import { getMeta } from '../ledger/meta.js';
import { nodesBy } from '../ledger/nodes.js';
import { dropOrphan, orphanById, orphansOf, updateOrphan } from '../ledger/orphans.js';
import type { Node } from '../ledger/schema.js';
import { type Change, transition } from '../ledger/transition.js';
import { backoff, NEVER, type Reconciler } from '../runtime/loop.js';
import type { Duty } from './duty.js';
import { UNLAUNCHED } from './launch/fallback.js';
import { sendWindow } from './launch/seal.js';
import { absenceIsProof } from './observe/evidence.js';
import { explain, report, type Site, siteOf } from './site.js';
import { sweepStrays } from './sweep.js';

type Answer = Missing | 'going' | CloudError;

interface Target {
  ref: string;
  removeAt: number;
  knownSince: number;
  nodeId?: string;
  orphanId?: string;
}

const REFS_PER_PASS = 1000;

async function readTargets({ core, name: provisioner }: Site): Promise<Target[]> {
  return core.ledger.read(async (db) => {
    if (await getMeta(db, 'recovering')) return [];
    const pauses = await Pauses.read(db);
    const nodes = (await nodesToRemove(db, { provisioner })).filter((node) => !pauses.holdsBack(node, node.reason));
    const orphans = (await orphansOf(db, { provisioner })).filter((orphan) => orphan.removeAt !== null);
    return [
      ...nodes.map((node) => ({
        ref: node.ref as string,
        removeAt: node.removeAt ?? 0,
        knownSince: node.launchedAt ?? 0,
        nodeId: node.id,
      })),
      ...orphans.map((orphan) => ({
        ref: orphan.ref,
        removeAt: orphan.removeAt ?? 0,
        knownSince: orphan.firstSeenAt,
        orphanId: orphan.instanceId,
      })),
    ];
  });
}

/** Where a repeat makes a deleted instance again, "gone" counts only once no repeat can still arrive. */
async function mayReturn(site: Site, tx: Tx, node: Node, askedAt: number): Promise<boolean> {
  const launch = await launchById(tx, node.launchId ?? '');
  const { timing } = site.active.config;
  return (
    !!launch && launch.attempts > 1 && site.duty.due(launch.quietAt, sendWindow(timing) + timing.callTimeout) > askedAt
  );
}

async function removeDue(site: Site, targets: Target[]): Promise<void> {
  const { core, link, duty, name } = site;
  const askedAt = core.clock.now();
  const believed = new Set(
    targets.filter((target) => absenceIsProof(site, target.knownSince, askedAt)).map((target) => target.ref),
  );
  const errorsIn = (answers: Map<string, Answer>): CloudError[] =>
    [...answers.values()].filter((answer) => answer instanceof CloudError);
  const refs = [...new Set(targets.map((target) => target.ref))];
  const answers = await link
    .call('remove', (provider, call) => provider.remove(refs, call), {
      signal: duty.signal,
      errorOf: (result) => errorsIn(result).find((error) => error.kind === 'throttled') ?? errorsIn(result)[0],
    })
    .catch((error: unknown) => new Map<string, Answer>(refs.map((ref) => [ref, asCloudError(error)])));
  const replay = await link.provider().then(
    (provider) => provider.traits.replay,
    () => undefined,
  );
  const isGone = (ref: string): boolean =>
    answers.get(ref) === 'gone' || (answers.get(ref) === 'absent' && believed.has(ref));

  await duty.write(async (tx) => {
    const later = (removals: number): { removals: number; removeAt: number } => ({
      removals: removals + 1,
      removeAt: tx.now + backoff(removals, 250, Math.min(site.active.config.timing.poll, removals < 30 ? 5000 : NEVER)),
    });
    const gone: Node[] = [];
    const changes: Change[] = [];
    for (const node of await nodesBy(
      tx,
      'id',
      targets.flatMap((target) => target.nodeId ?? []),
    )) {
      if (node.removeAt === null || node.ref === null || !answers.has(node.ref)) {
        if (node.removeAt !== null) changes.push({ node, patch: later(node.removals) });
      } else if (!isGone(node.ref) || (replay === 'while-alive' && (await mayReturn(site, tx, node, askedAt)))) {
        changes.push({ node, patch: later(node.removals) });
      } else if (node.state === 'terminating') gone.push(node);
      else changes.push({ node, patch: UNLAUNCHED });
    }
    await transition(tx, changes);
    await markTerminated(tx, gone);

    for (const { orphanId, ref } of targets) {
      const orphan = orphanId === undefined ? undefined : await orphanById(tx, orphanId);
      if (orphan && isGone(ref)) await dropOrphan(tx, orphan, { type: 'orphan.gone', message: `${orphanId} is gone` });
      else if (orphan) await updateOrphan(tx, { instanceId: orphan.instanceId, ...later(orphan.removals) });
    }
  });

  const error = errorsIn(answers).find((candidate) => candidate.kind !== 'throttled');
  await report(
    duty,
    `provisioner:${name}`,
    'removal_failed',
    error && explain(core, `${name} can't delete an instance, which keeps its slot`, error),
  );
}

/** Asks the cloud to delete instances until it confirms that they are gone. Only then is a slot freed. */
export function terminateReconciler(duty: Duty, name: string): Reconciler {
  async function pass(): Promise<number> {
    const site = await siteOf(duty, name);
    const sweepAt = await sweepStrays(site);
    const targets = await readTargets(site);
    const now = duty.core.clock.now();
    // After the clock was set back, a retry that seems far off is due.
    const due = targets.filter(({ removeAt }) => removeAt <= now || removeAt > now + site.active.config.timing.poll);
    if (due.length) {
      await removeDue(site, due.slice(0, REFS_PER_PASS));
      return now;
    }
    if (!targets.length) await report(duty, `provisioner:${name}`, 'removal_failed', undefined);
    return targets.reduce((soonest, target) => Math.min(soonest, target.removeAt), sweepAt);
  }
  return { name: `terminate:${name}`, topics: [`terminate:${name}`], pass };
}
