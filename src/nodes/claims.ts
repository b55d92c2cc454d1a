import type { Pool } from '../config/types.js';
import { afterCatchUp, type Lease, type Rule, splitDue } from '../fleet/lease.js';
import { claimNames, claimsOf, dropClaim, insertClaims, putClaim, soonestClaims } from '../ledger/claims.js';
import type { NewEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { nodeById } from '../ledger/nodes.js';
import type { Node } from '../model/node.js';
import { BATCH } from '../model/states.js';
import { NEVER } from '../runtime/loop.js';
import { changeNode, changeNodes } from './change.js';

/** The integration that watches a pool's nodes for work. It says so with a claim of its own name. */
export function watcherOf({ busyFrom }: Pool): string | undefined {
  return busyFrom === 'claims' ? undefined : busyFrom;
}

function claimed({ name }: Node, claim: string, actor?: string): NewEvent {
  return { type: 'node.claimed', message: `${name} is claimed by ${claim}`, actor };
}

async function recount(tx: Tx, node: Node, note: NewEvent): Promise<Node> {
  const claims = (await claimsOf(tx, { nodeId: node.id })).length;
  return claims === (node.run?.claims ?? 0) ? node : changeNode(tx, node, { type: 'claims', claims }, note);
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
  return recount(tx, node, claimed(node, name, actor));
}

export async function removeClaim(tx: Tx, node: Node, name: string, actor?: string): Promise<Node> {
  await dropClaim(tx, { nodeId: node.id, name });
  return recount(tx, node, { type: 'node.released', message: `${node.name} is no longer claimed by ${name}`, actor });
}

/** A node that begins to drain counts as busy until its pool's watcher has seen it empty. */
export async function claimForWatcher(tx: Tx, pool: Pool, nodes: readonly Node[]): Promise<Node[]> {
  const name = watcherOf(pool);
  if (!name) return [];
  const names = await claimNames(tx, nodes);
  const unclaimed = nodes.filter(({ id }) => !names.get(id)?.includes(name));
  await insertClaims(
    tx,
    unclaimed.map(({ id }) => ({ nodeId: id, name, ttl: null, expiresAt: null })),
  );
  return changeNodes(
    tx,
    unclaimed.map((node) => ({
      node,
      event: { type: 'claims', claims: (node.run?.claims ?? 0) + 1 },
      note: claimed(node, name),
    })),
  );
}

/** Each takes several statements. */
const EXPIRIES_PER_COMMIT = BATCH / 10;

export function claimExpiry(lease: Lease): Rule {
  return async (db, config, now) => {
    const claims = await soonestClaims(db, { limit: EXPIRIES_PER_COMMIT });
    const { due, next } = splitDue(
      claims,
      (claim) => afterCatchUp(lease, config, claim.expiresAt ?? NEVER, claim.ttl ?? 0),
      now,
    );
    if (!due.length) return next;
    return async (tx) => {
      for (const claim of due) {
        const node = await nodeById(tx, claim.nodeId);
        if (node) await removeClaim(tx, node, claim.name);
      }
    };
  };
}
