import type { Node } from './schema.js';
import { type Db, statement } from './sql.js';

const unfinishedMember = statement((q, p: { requestId: string }) =>
  q
    .selectFrom('nodes')
    .select('id')
    .where('requestId', '=', p.requestId)
    .where('state', '=', 'pending')
    .where((e) => e.or([e('instanceId', 'is', null), e('relaunch', '=', 1)]))
    .limit(1),
);

/** A node whose instance may yet be deleted for a fallback must not start work. */
export async function mayBeRelaunched(db: Db, node: Node): Promise<boolean> {
  if (node.relaunch) return true;
  if (!node.gang || node.requestId === null || node.state !== 'pending') return false;
  return (await unfinishedMember(db, { requestId: node.requestId })).length > 0;
}
