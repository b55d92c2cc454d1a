import type { Launch } from './schema.js';
import { type Db, inserter, selectIn, statement, updater } from './sql.js';

export const insertLaunch = inserter('launches');
export const updateLaunch = updater('launches', 'id');

export const launchesById = selectIn((q, matches) => q.selectFrom('launches').selectAll().where(matches('id')));

export async function launchById(db: Db, id: string | null | undefined): Promise<Launch | undefined> {
  return id ? (await launchesById(db, [id]))[0] : undefined;
}

export const openLaunches = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('launches')
    .select(['id', 'pool', 'machine', 'zone', 'working', 'attempts', 'quietAt', 'dueAt', 'createdAt'])
    .where('closedAt', 'is', null)
    .where('provisioner', '=', p.provisioner)
    .orderBy('createdAt')
    .orderBy('id'),
);
