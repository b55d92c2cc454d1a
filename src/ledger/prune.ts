import { type Db, statement } from './sql.js';

const BATCH = 1000;
type Before = { before: number };

// The `ttl` of a node that was replaced still has to end its replacement.
const nodes = statement((q, p: Before) => {
  const ended = q
    .selectFrom('nodes')
    .select('seq')
    .where('endedAt', '<', p.before)
    .where((e) => e.or([e('expiresAt', 'is', null), e('released', '=', 1)]));
  return q.deleteFrom('nodes').where('seq', 'in', ended.limit(BATCH)).returning('seq');
});

const events = statement((q, p: Before) =>
  q
    .deleteFrom('events')
    .where('seq', 'in', q.selectFrom('events').select('seq').orderBy('seq').limit(BATCH))
    .where('time', '<', p.before)
    .returning('seq'),
);

// A request or launch stays as long as any of its nodes: the one answers for them, and the other lets them join.
const requests = statement((q, p: Before) => {
  const unused = q
    .selectFrom('requests as r')
    .select('r.id')
    .where('r.createdAt', '<', p.before)
    .where((e) => e.not(e.exists(e.selectFrom('nodes').select('seq').whereRef('nodes.requestId', '=', 'r.id'))));
  return q.deleteFrom('requests').where('id', 'in', unused.limit(BATCH)).returning('id');
});

const launches = statement((q, p: Before) => {
  const unused = q
    .selectFrom('launches as l')
    .select('l.id')
    .where('l.settledAt', '<', p.before)
    .where((e) => e.not(e.exists(e.selectFrom('nodes').select('seq').whereRef('nodes.launchId', '=', 'l.id'))));
  return q.deleteFrom('launches').where('id', 'in', unused.limit(BATCH)).returning('id');
});

const records = statement((q, p: Before) => q.deleteFrom('records').where('expiresAt', '<', p.before));

/** Deletes one batch of history, and says whether there may be more. */
export async function pruneHistory(db: Db, now: number, retention: number): Promise<boolean> {
  await records(db, { before: now });
  let more = false;
  for (const prune of [nodes, events, requests, launches]) {
    if ((await prune(db, { before: now - retention })).length === BATCH) more = true;
  }
  return more;
}
