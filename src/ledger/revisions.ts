import { inserter, statement } from './sql.js';

export const newestRevision = statement((q) =>
  q.selectFrom('revisions').select(['revision', 'reloads']).orderBy('revision', 'desc').limit(1),
);

export const revisionSource = statement((q, p: { revision: number }) =>
  q.selectFrom('revisions').select('source').where('revision', '=', p.revision),
);

export const putRevision = inserter('revisions', 'revision');
