import { type Db, statement } from './sql.js';

/** The little that a listing is compared with, since there may be very many. */
export const boundNodes = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select(['id', 'pool', 'state', 'instanceId', 'ref', 'address', 'providerId', 'relaunch', 'launchedAt'])
    .where('endedAt', 'is', null)
    .where('provisioner', '=', p.provisioner)
    .where('instanceId', 'is not', null),
);

export const nodesToRemove = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select(['id', 'pool', 'provisioner', 'state', 'reason', 'ref', 'removeAt', 'launchedAt'])
    .where('provisioner', '=', p.provisioner)
    .where('removeAt', 'is not', null)
    .orderBy('removeAt')
    .orderBy('seq'),
);

export const listedProvisioners = statement((q) => q.selectFrom('listings').select('provisioner'));

export const markListed = statement((q, { provisioner, firstAt }: { provisioner: string; firstAt: number }) =>
  q
    .insertInto('listings')
    .values({ provisioner, firstAt })
    .onConflict((row) => row.doNothing()),
);

export const forgetListing = statement((q, p: { provisioner: string }) =>
  q.deleteFrom('listings').where('provisioner', '=', p.provisioner),
);

const newestBooting = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select((e) => e.fn.max('launchedAt').as('at'))
    .where('bucket', '=', 'booting')
    .where('provisioner', '=', p.provisioner),
);

const newestOpen = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('launches')
    .select((e) => e.fn.max('createdAt').as('at'))
    .where('settledAt', 'is', null)
    .where('provisioner', '=', p.provisioner),
);

/** When the youngest thing began that a listing may have news of. */
export async function newestExpectation(db: Db, provisioner: string): Promise<number | undefined> {
  const rows = [...(await newestBooting(db, { provisioner })), ...(await newestOpen(db, { provisioner }))];
  const times = rows.flatMap((row) => row.at ?? []);
  return times.length ? Math.max(...times) : undefined;
}
