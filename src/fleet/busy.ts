import type { Pool } from '../config/types.js';
import { claimsOf, dropClaim, putClaim } from '../ledger/claims.js';
import type { Tx } from '../ledger/ledger.js';
import type { Node } from '../ledger/schema.js';
import { changeNode, type NodePatch } from '../ledger/transition.js';
import { isBusy } from '../model/size.js';

/** With `busyFrom: kubernetes`, a node has this claim while it has pods, and from a drain's start until it is empty. */
export const KUBERNETES_CLAIM = 'kubernetes';
/** The code of the problem that stands while nothing is known of its nodes. */
export const KUBERNETES_UNREACHABLE = 'kubernetes_unreachable';

/** Idleness is timed only from the moment that it is known. */
export function withIdleness(node: Node, patch: NodePatch, now: number): NodePatch {
  const next = { ...node, ...patch };
  const known = !next.hasBusyCheck || patch.busy !== undefined || node.idleSince !== null || node.boot === 'ready';
  const idleSince = next.state === 'pending' || isBusy(next) || !known ? null : (next.idleSince ?? now);
  return idleSince === node.idleSince ? patch : { ...patch, idleSince };
}

/** Whether "not busy" means anything for this node: it may be older than the pool's `busyCheck`. */
export function knowsIdleness(pool: Pool, node: Node): boolean {
  return node.hasBusyCheck === 1 || pool.busyFrom !== undefined;
}

export async function addClaim(
  tx: Tx,
  node: Node,
  name: string,
  ttl: number | undefined,
  actor?: string,
): Promise<Node> {
  await putClaim(tx, { nodeId: node.id, name, ttl: ttl ?? null, expiresAt: ttl ? tx.now + ttl : null });
  if (ttl) tx.wake('timers');
  return recount(tx, node, { type: 'node.claimed', message: `${node.name} is claimed by ${name}`, actor });
}

export async function removeClaim(tx: Tx, node: Node, name: string, actor?: string): Promise<Node> {
  await dropClaim(tx, { nodeId: node.id, name });
  return recount(tx, node, { type: 'node.released', message: `${node.name} is no longer claimed by ${name}`, actor });
}

async function recount(tx: Tx, node: Node, event: { type: string; message: string; actor?: string }): Promise<Node> {
  const claims = (await claimsOf(tx, { nodeId: node.id })).length;
  return claims === node.claims ? node : changeNode(tx, node, withIdleness(node, { claims }, tx.now), event);
}

/** What a draining node's removal waits for, besides its claims. */
export function awaitedReport(node: Node): 'idle' | 'onDrain' | undefined {
  // A node that never joined, or whose boot failed, has no agent to ask.
  if (node.boot === null || node.boot === 'failed') return undefined;
  if (node.hasBusyCheck && (node.busy || node.drainIdle !== node.drain)) return 'idle';
  if (node.hasOnDrain && node.drainDone !== node.drain) return 'onDrain';
  return undefined;
}
