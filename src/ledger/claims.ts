import { type Db, inChunks, inserter, run, statement } from './sql.js';

export const putClaim = inserter('claims', 'nodeId', 'name');

export const dropClaim = statement((q, p: { nodeId: string; name: string }) =>
  q.deleteFrom('claims').where('nodeId', '=', p.nodeId).where('name', '=', p.name),
);

export const dropClaims = statement((q, p: { nodeId: string }) =>
  q.deleteFrom('claims').where('nodeId', '=', p.nodeId),
);

export const claimsOf = statement((q, p: { nodeId: string }) =>
  q.selectFrom('claims').selectAll().where('nodeId', '=', p.nodeId).orderBy('name'),
);

export const soonestClaims = statement((q, p: { limit: number }) =>
  q
    .selectFrom('claims')
    .selectAll()
    .where('expiresAt', 'is not', null)
    .orderBy('expiresAt')
    .orderBy('nodeId')
    .orderBy('name')
    .limit(p.limit),
);

/** The names of the claims on each of these nodes. */
export async function claimNames(
  db: Db,
  nodes: readonly { id: string; claims: number }[],
): Promise<Map<string, string[]>> {
  const ids = nodes.filter((node) => node.claims > 0).map((node) => node.id);
  const rows = await inChunks(ids, (chunk) =>
    run(db, (q) =>
      q.selectFrom('claims').select(['nodeId', 'name']).where('nodeId', 'in', chunk).orderBy('name').orderBy('nodeId'),
    ),
  );
  const names = new Map<string, string[]>(ids.map((id) => [id, []]));
  for (const { nodeId, name } of rows) names.get(nodeId)?.push(name);
  return names;
}
