import { groupBy } from '../model/lists.js';
import type { Node } from '../model/node.js';
import { bulkInserter, type Db, inserter, selectIn, statement } from './sql.js';

export const insertClaims = bulkInserter('claims');
export const putClaim = inserter('claims', 'nodeId', 'name');

export const dropClaim = statement((q, p: { nodeId: string; name: string }) =>
  q.deleteFrom('claims').where('nodeId', '=', p.nodeId).where('name', '=', p.name),
);

export const dropClaims = selectIn((q, matches) => q.deleteFrom('claims').where(matches('nodeId')));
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

const ofNodes = selectIn((q, matches) =>
  q.selectFrom('claims').select(['nodeId', 'name']).where(matches('nodeId')).orderBy('name').orderBy('nodeId'),
);

/** The names of the claims on each of these nodes. */
export async function claimNames(db: Db, nodes: readonly Node[]): Promise<Map<string, string[]>> {
  const rows = await ofNodes(
    db,
    nodes.flatMap(({ id, run }) => (run?.claims ? id : [])),
  );
  return new Map([...groupBy(rows, (row) => row.nodeId)].map(([id, own]) => [id, own.map((row) => row.name)]));
}
