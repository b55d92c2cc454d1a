import type { Scope } from '../model/caps.js';
import { appendEvent } from './events.js';
import type { Tx } from './ledger.js';
import type { Row } from './schema.js';
import { type Db, inserter, statement } from './sql.js';

export type Problem = Row<'problems'>;
export type ProblemText = Pick<Problem, 'message' | 'remedy'>;
type Key = Pick<Problem, 'scope' | 'code'>;

export const allProblems = statement((q) => q.selectFrom('problems').selectAll().orderBy('scope').orderBy('code'));

const put = inserter('problems', 'scope', 'code');
const one = statement((q, p: Key) =>
  q.selectFrom('problems').selectAll().where('scope', '=', p.scope).where('code', '=', p.code),
);
const remove = statement((q, p: Key) =>
  q.deleteFrom('problems').where('scope', '=', p.scope).where('code', '=', p.code),
);

export async function problemDiffers(
  db: Db,
  scope: Scope,
  code: string,
  text: ProblemText | undefined,
): Promise<boolean> {
  return (await one(db, { scope, code }))[0]?.message !== text?.message;
}

/** Raises a problem, or with no text clears it. Only its start and its end are events. */
export async function setProblem(tx: Tx, scope: Scope, code: string, text: ProblemText | undefined): Promise<void> {
  const [before] = await one(tx, { scope, code });
  if (before?.message === text?.message) return;
  await (text ? put(tx, { scope, code, message: text.message, remedy: text.remedy }) : remove(tx, { scope, code }));
  if (before && text) return;
  await appendEvent(tx, {
    type: text ? 'problem.raised' : 'problem.cleared',
    message: text?.message ?? `No longer so: ${before?.message}`,
    pool: scope.startsWith('pool:') ? scope.slice('pool:'.length) : undefined,
    details: { scope, code },
  });
}
