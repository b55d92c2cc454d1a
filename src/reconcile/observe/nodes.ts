import type { Instance } from '../../clouds/provider.js';
import type { Config } from '../../config/types.js';
import { failBoot, register } from '../../fleet/lifecycle.js';
import { retire } from '../../fleet/retire.js';
import { mayBeRelaunched } from '../../ledger/gangs.js';
import { launchById } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodeById, nodesOfRequest } from '../../ledger/nodes.js';
import type { Node } from '../../ledger/schema.js';
import { changeNode } from '../../ledger/transition.js';
import { bench, relaunch } from '../launch/fallback.js';
import { explain, type Site } from '../site.js';
import type { Bound, Evidence } from './evidence.js';

/** The node as it is now, unless it has moved on since the evidence was gathered. */
async function unchanged(tx: Tx, seen: Bound): Promise<Node | undefined> {
  const node = await nodeById(tx, seen.id);
  const serving = node && node.state !== 'terminating' && node.state !== 'terminated' && !node.relaunch;
  return serving && node.instanceId === seen.instanceId ? node : undefined;
}

async function lose(site: Site, tx: Tx, config: Config, node: Node, instance: Instance | undefined): Promise<void> {
  const pool = config.pools.get(node.pool);
  if (!pool) return;
  const message = instance?.error && explain(site.core, 'The cloud ended it', instance.error).message;
  if (node.state === 'pending' && !instance?.preempted && (instance?.error || instance?.state === 'failed')) {
    const launch = await launchById(tx, node.launchId ?? '');
    if (launch && instance.error && instance.error.kind !== 'unknown' && node.keyHash === null) {
      await bench(site, tx, launch, instance.error);
      return relaunch(tx, [node]);
    }
    return failBoot(tx, pool, [node], 'launch_failed', message ?? 'The cloud could not start it');
  }
  // A listing may show a VM that the cloud then rolls back. A gang that has not started can still be launched whole.
  if (node.gang && !instance?.preempted) {
    const members = await nodesOfRequest(tx, { requestId: node.requestId ?? '' });
    if (members.every((member) => member.state === 'pending' && member.keyHash === null)) return relaunch(tx, [node]);
  }
  const halted = instance?.state === 'stopped' || instance?.state === 'failed';
  const reason = instance?.preempted || node.reason === 'preempted' ? 'preempted' : halted ? 'stopped' : 'vanished';
  await retire(tx, pool, [node], { reason, message, size: 'replace', force: true });
}

/** A lost node only starts terminating here. Its slot is freed where every slot is: on the answer to a removal. */
export async function applyToNodes(site: Site, tx: Tx, config: Config, { alive, ended }: Evidence): Promise<void> {
  for (const { node: seen, instance } of ended) {
    const node = await unchanged(tx, seen);
    if (node) await lose(site, tx, config, node, instance);
  }
  for (const { node: seen, instance } of alive) {
    let node = await unchanged(tx, seen);
    if (!node) continue;
    const { address = node.address, providerId = node.providerId } = instance;
    if (address !== node.address || providerId !== node.providerId) {
      const event = { type: 'node.address', message: `${node.name} is at ${address ?? providerId}` };
      node = await changeNode(tx, node, { address, providerId }, event);
    }
    const registers =
      node.state === 'pending' && instance.state === 'running' && config.pools.get(node.pool)?.registerOn === 'running';
    if (registers && !(await mayBeRelaunched(tx, node))) await register(site.core, tx, node);
  }
}
