import { sql } from 'kysely';
import { inSlices } from '../model/lists.js';
import { BATCH } from '../model/states.js';
import { type Db, run, selectIn } from './sql.js';

const ofNodes = selectIn((q, matches) => q.selectFrom('heartbeats').selectAll().where(matches('nodeId')));

export async function heartbeatsOf(db: Db, nodeIds: readonly string[]): Promise<Map<string, number>> {
  return new Map((await ofNodes(db, nodeIds)).map(({ nodeId, at }) => [nodeId, at]));
}

export async function putHeartbeats(db: Db, times: ReadonlyMap<string, number>): Promise<void> {
  // In one order, so that two replicas never wait for each other's rows.
  const rows = [...times].map(([nodeId, at]) => ({ nodeId, at })).sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1));
  for (const slice of inSlices(rows, BATCH)) {
    await run(db, (q) =>
      q
        .insertInto('heartbeats')
        .values(slice)
        .onConflict((row) => row.column('nodeId').doUpdateSet({ at: sql`excluded.at` })),
    );
  }
}

export const dropHeartbeats = selectIn((q, matches) => q.deleteFrom('heartbeats').where(matches('nodeId')));
