import { inserter, statement } from './sql.js';

export const allPauses = statement((q) => q.selectFrom('pauses').selectAll().orderBy('scope'));
export const putPause = inserter('pauses', 'scope');
export const dropPause = statement((q, p: { scope: string }) => q.deleteFrom('pauses').where('scope', '=', p.scope));
