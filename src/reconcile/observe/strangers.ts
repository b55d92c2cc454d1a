import type { Instance } from '../../clouds/provider.js';
import type { Config } from '../../config/types.js';
import { bookUnknowns } from '../../fleet/pricing.js';
import { launchById } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { getMeta } from '../../ledger/meta.js';
import { nodeByInstance } from '../../ledger/nodes.js';
import { addOrphan, dropOrphan, orphanById } from '../../ledger/orphans.js';
import type { Launch, Orphan } from '../../ledger/schema.js';
import { bind, settle } from '../launch/outcome.js';
import type { Site } from '../site.js';
import type { Evidence } from './evidence.js';

/** Returns whether it is a new orphan. */
async function recordOrphan(site: Site, tx: Tx, instance: Instance, kind: Orphan['kind']): Promise<boolean> {
  if (instance.state === 'gone' || (await orphanById(tx, instance.id))) return false;
  const node = await nodeByInstance(tx, instance.id);
  // A node that ended on the cloud's word, since this listing began, is not back.
  if (node && (node.endedAt === null || (node.reason !== 'forgotten' && instance.state === 'going'))) return false;
  await addOrphan(tx, {
    cpus: null,
    gpus: null,
    cost: null,
    instanceId: instance.id,
    provisioner: site.name,
    pool: instance.owner.pool,
    kind,
    ref: instance.ref,
    type: instance.type ?? null,
    zone: instance.zone ?? null,
    address: instance.address ?? null,
    providerId: instance.providerId ?? null,
    removeAt: null,
    removals: 0,
    firstSeenAt: tx.now,
  });
  return true;
}

async function kindOf(tx: Tx, instance: Instance, launch: Launch | undefined): Promise<Orphan['kind']> {
  if (instance.owner.ledger !== (await getMeta(tx, 'ledgerId'))) return 'foreign';
  return !launch && (await getMeta(tx, 'restoredAt')) ? 'restored' : 'stray';
}

/** Instances without a node belong to an open launch, or are orphans. */
export async function applyToStrangers(site: Site, tx: Tx, config: Config, evidence: Evidence): Promise<void> {
  const byLaunch = new Map<string, Instance[]>([...evidence.proven.keys()].map((id) => [id, []]));
  for (const instance of evidence.unknown) {
    const group = byLaunch.get(instance.owner.launch) ?? [];
    byLaunch.set(instance.owner.launch, group);
    group.push(instance);
  }

  let found = false;
  for (const [id, instances] of byLaunch) {
    const launch = await launchById(tx, id);
    // Two provisioners in one account see each other's instances. While the cloud is at work, its answer will tell more.
    const tended = launch && config.provisioners.has(launch.provisioner);
    if (tended && (launch.provisioner !== site.name || launch.working)) continue;
    if (launch?.settledAt === null) {
      const members = await bind(site, tx, launch, instances);
      const proven = evidence.proven.get(id) === launch.quietAt;
      if (!proven && members.some((node) => node.instanceId === null && node.state !== 'terminated')) continue;
      // An instance that its adapter holds back for some node must not outlast the launch without one.
      await settle(
        site,
        tx,
        launch,
        instances.map((instance) => ({ ...instance, nodeId: undefined })),
      );
    }
    for (const instance of instances) {
      if (await recordOrphan(site, tx, instance, await kindOf(tx, instance, launch))) found = true;
    }
  }
  if (found) await bookUnknowns(tx, config);

  for (const id of evidence.goneOrphans) {
    const orphan = await orphanById(tx, id);
    if (orphan) await dropOrphan(tx, orphan, { type: 'orphan.gone', message: `${id} is gone` });
  }
}
