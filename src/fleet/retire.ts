import type { Pool } from '../config/types.js';
import type { Tx } from '../ledger/ledger.js';
import { addOrphan } from '../ledger/orphans.js';
import { poolRow, updatePool } from '../ledger/pools.js';
import type { Node } from '../ledger/schema.js';
import { type Change, changeNode, type NodePatch, transition } from '../ledger/transition.js';
import { REASONS, type Reason } from '../model/states.js';
import { addClaim, KUBERNETES_CLAIM } from './busy.js';
import { bootingAtBackup } from './recovery.js';

export interface Retirement {
  reason: Reason;
  message?: string;
  actor?: string;
  /**
   * `lower`: the pool shrinks by one. `keep`: the pool's size is already right, or is meant to stay.
   * `replace`: another takes its place, where one can.
   */
  size: 'lower' | 'keep' | 'replace';
  /** Without draining. Only an explicit force, or the cloud's own act, may set this. */
  force?: boolean;
}

/** Another node can't stand in for a name, a gang's member, or what an owner chose. */
export function isReplaceable(pool: Pool, node: Node): boolean {
  return !node.named && !node.gang && !pool.owner;
}

export async function adjustRequested(tx: Tx, pool: Pool, by: number): Promise<void> {
  if (!by) return;
  const { requested } = await poolRow(tx, pool.name);
  // What was asked for above a cap that has since been lowered must not bring a deleted node back.
  const base = by > 0 ? Math.max(requested, pool.minNodes) : Math.min(requested, pool.maxNodes);
  // What `minNodes` gave is not kept as a request, or lowering `minNodes` would free nothing.
  await updatePool(tx, { name: pool.name, requested: base + by > pool.minNodes ? base + by : 0 });
}

export function startTerminating(node: Node, now: number): NodePatch {
  return { state: 'terminating', relaunch: 0, claims: 0, busy: 0, removeAt: node.ref === null ? null : now };
}

/** Frees slots. Each instance must be confirmed gone, or never have existed. */
export async function markTerminated(
  tx: Tx,
  nodes: readonly Node[],
  event?: Change['event'],
  why?: NodePatch,
): Promise<Node[]> {
  const patch: NodePatch = {
    ...why,
    state: 'terminated',
    endedAt: tx.now,
    removeAt: null,
    keyHash: null,
  };
  // A freed slot may be what a node of any pool was waiting for.
  if (nodes.length) tx.wake('launch');
  return transition(
    tx,
    nodes.map((node) => ({ node, patch, event })),
  );
}

export async function startDraining(tx: Tx, pool: Pool, node: Node, patch: NodePatch, actor?: string): Promise<Node> {
  const draining = await changeNode(
    tx,
    node,
    { state: 'draining', drain: node.drain + 1, drainingSince: tx.now, ...patch },
    { actor },
  );
  return pool.busyFrom === 'kubernetes' ? addClaim(tx, draining, KUBERNETES_CLAIM, undefined) : draining;
}

async function retireOne(tx: Tx, pool: Pool, node: Node, how: Retirement, released: boolean): Promise<Node> {
  const { reason, actor, force } = how;
  const message = how.message ?? null;
  const flags: NodePatch = released ? { released: 1 } : {};
  // The first cause stays, unless a caller's word has to get the node past a pause.
  const keepsCause =
    node.state === 'terminating' ? !force : node.bucket === 'leaving' && (node.released === 1 || !force);
  const overrules = REASONS[reason].asked && (node.state !== 'terminating' || force);
  const patch: NodePatch = keepsCause && !overrules ? flags : { ...flags, reason, message };

  if (node.state === 'terminating') return changeNode(tx, node, overrules ? patch : flags);
  // A scheduler may place work on a node that has booted without ever registering it.
  const mayHaveWork = node.state !== 'pending' || (node.hasBusyCheck === 1 && node.boot === 'ready');
  if (force || !mayHaveWork) return changeNode(tx, node, { ...patch, ...startTerminating(node, tx.now) }, { actor });
  if (node.state !== 'draining') return startDraining(tx, pool, node, patch, actor);
  const restarted = node.bucket === 'cordoned' ? { drainingSince: tx.now } : {};
  return changeNode(
    tx,
    node,
    { ...patch, ...restarted },
    patch.reason && patch.reason !== node.reason ? { actor } : undefined,
  );
}

/** Whether Muster, by itself, would be deleting a node only because a restore made it forget the node's work. */
async function isInDoubt(tx: Tx, before: Node, retired: Node, { reason, force }: Retirement): Promise<boolean> {
  const certain = force || REASONS[reason].asked || reason === 'boot_failed' || reason === 'launch_failed';
  return !certain && retired.state === 'terminating' && bootingAtBackup(tx, before);
}

/** Ends a node, and hands its slot to its instance, which stays until an admin adopts or deletes it. */
async function keepAsOrphan(tx: Tx, node: Node, instanceId: string, ref: string): Promise<Node[]> {
  const { provisioner, pool, type, zone, address, providerId, cpus, gpus, cost } = node;
  await addOrphan(tx, {
    ...{ instanceId, ref, provisioner, pool, type, zone, address, providerId, cpus, gpus, cost },
    kind: 'restored',
    removeAt: null,
    removals: 0,
    firstSeenAt: tx.now,
  });
  const message = 'It may have taken work after the restored backup, so its instance is kept as an orphan';
  return markTerminated(tx, [node], undefined, { message });
}

/** Sends nodes of one pool on their way out, and returns them as they now are. Asking twice changes nothing more. */
export async function retire(tx: Tx, pool: Pool, nodes: readonly Node[], how: Retirement): Promise<Node[]> {
  const result: Node[] = [];
  let lowered = 0;
  for (const node of nodes) {
    const size = how.size === 'replace' && !isReplaceable(pool, node) ? 'lower' : how.size;
    if (size === 'lower' && !node.released) lowered++;
    if (node.state === 'terminated') {
      // The `ttl` of a node that was replaced still runs, so that its replacement does not stay for ever.
      result.push(await changeNode(tx, node, { released: 1 }));
      continue;
    }
    const retired = await retireOne(tx, pool, node, how, size !== 'replace');
    const { launchId, instanceId, ref } = retired;
    if (launchId === null && instanceId === null) {
      result.push(...(await markTerminated(tx, [retired], { actor: how.actor })));
    } else if (instanceId !== null && ref !== null && (await isInDoubt(tx, node, retired, how))) {
      result.push(...(await keepAsOrphan(tx, retired, instanceId, ref)));
    } else result.push(retired);
  }
  await adjustRequested(tx, pool, -lowered);
  if (nodes.length) tx.wake('size');
  return result;
}
