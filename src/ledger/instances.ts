import { statement } from './sql.js';

/** The little that a listing is compared with, since there may be very many. */
export const boundNodes = statement((q, p: { provisioner: string }) =>
  q
    .selectFrom('nodes')
    .select(['id', 'pool', 'state', 'instanceId', 'ref', 'address', 'relaunch', 'launchedAt'])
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
    .orderBy('removeAt'),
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
