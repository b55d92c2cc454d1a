import { sql } from 'kysely';
import { nodesIn } from '../../ledger/nodes.js';
import type { Node } from '../../ledger/schema.js';
import { type Db, inChunks, run } from '../../ledger/sql.js';
import { BUCKETS } from '../../model/size.js';

const SCHEME = 'muster://';

/** Names a node before its launch, and is a kubelet's `--provider-id` where no cloud controller sets one. */
export function ownProviderId(node: Pick<Node, 'id'>): string {
  return SCHEME + node.id;
}

/** Cloud controllers don't keep the case: Azure's lowers that of the resource group. */
export function keyOf(providerId: string): string {
  return providerId.toLowerCase();
}

export function keysOf(node: Node): string[] {
  return node.providerId === null ? [ownProviderId(node)] : [ownProviderId(node), keyOf(node.providerId)];
}

export function liveNodes(db: Db, pool?: string): Promise<Node[]> {
  return nodesIn(db, BUCKETS, pool);
}

/** The newest ended node for each of these keys. It reads the whole history, so it is for rare cases. */
export async function endedNodes(db: Db, keys: readonly string[]): Promise<Map<string, Node>> {
  const found = await inChunks(keys, (chunk) =>
    run(db, (q) =>
      q
        .selectFrom('nodes')
        .selectAll()
        .where('state', '=', 'terminated')
        .where((e) =>
          e.or([
            e(sql<string>`lower(${sql.ref('providerId')})`, 'in', chunk),
            e(sql<string>`${sql.lit(SCHEME)} || ${sql.ref('id')}`, 'in', chunk),
          ]),
        )
        .orderBy('seq'),
    ),
  );
  return indexByKey(found);
}

/** Of nodes that share a key, the last wins. */
export function indexByKey(nodes: readonly Node[]): Map<string, Node> {
  return new Map(nodes.flatMap((node) => keysOf(node).map((key) => [key, node] as const)));
}
