import { type Db, statement } from './sql.js';

const all = statement((q) => q.selectFrom('listings').select('provisioner'));

export async function listedProvisioners(db: Db): Promise<string[]> {
  return (await all(db)).map((row) => row.provisioner);
}

export const markListed = statement((q, { provisioner, firstAt }: { provisioner: string; firstAt: number }) =>
  q
    .insertInto('listings')
    .values({ provisioner, firstAt })
    .onConflict((row) => row.doNothing()),
);
export const forgetListing = statement((q, p: { provisioner: string }) =>
  q.deleteFrom('listings').where('provisioner', '=', p.provisioner),
);
