import type { CatalogQuery } from '../clouds/provider.js';
import type { Config, Machine, Pool, Provisioner } from '../config/types.js';
import { catalogBody, catalogsOf } from '../ledger/catalog.js';
import type { Db } from '../ledger/sql.js';
import type { Catalog } from '../model/catalog.js';
import { canonicalJson, sha256 } from '../model/hash.js';
import { groupBy } from '../model/lists.js';

/** What the ledger keeps for the machines of one provisioner that share their settings. */
export interface Kept {
  /** The last good one. */
  catalog?: Catalog;
  /** The types that the configuration named when that was read. */
  named: string[];
  /** It is known to list every type, since some machine had a requirement. */
  whole?: boolean;
  /** Why the last read failed. */
  failure?: string;
}

export interface KeptRow extends Kept {
  id: string;
  digest: string;
}

const ids = new WeakMap<Machine, string>();
const parsed = new WeakMap<Provisioner, KeptRow[]>();

export function catalogIdOf(machine: Machine, { os }: Pick<Pool, 'os'>): string {
  let id = ids.get(machine);
  if (!id) {
    id = `${machine.provisioner.name}/${sha256(canonicalJson([os, machine.settings])).slice(0, 12)}`;
    ids.set(machine, id);
  }
  return id;
}

/** One catalog that a configuration needs, and the entries that it serves. */
export interface Wanted {
  id: string;
  query: CatalogQuery;
  entries: { pool: Pool; machine: Machine }[];
}

export function wantedOf({ pools }: Config, provisioner: string): Wanted[] {
  const all = [...pools.values()].flatMap((pool) =>
    pool.machines.filter((machine) => machine.provisioner.name === provisioner).map((machine) => ({ pool, machine })),
  );
  return [...groupBy(all, ({ pool, machine }) => catalogIdOf(machine, pool))].map(([id, entries]) => {
    const { pool, machine: first } = entries[0] as Wanted['entries'][number];
    const named = new Set(entries.flatMap(({ machine }) => (machine.require ? [] : machine.type)));
    const searches = entries.some(({ machine }) => machine.require);
    return { id, entries, query: { settings: first.settings, os: pool.os, named: [...named].sort(), searches } };
  });
}

/** Gives the very same list for as long as nothing in it has changed. */
export async function readCatalogs(db: Db, provisioner: Provisioner): Promise<KeptRow[]> {
  const heads = await catalogsOf(db, { provisioner: provisioner.name });
  const known = parsed.get(provisioner);
  const held = heads.map(({ id, digest }) => known?.find((row) => row.id === id && row.digest === digest));
  if (known?.length === heads.length && held.every(Boolean)) return known;

  const rows: KeptRow[] = [];
  for (const [at, { id }] of heads.entries()) {
    const [stored] = held[at] ? [] : await catalogBody(db, { id });
    const row = stored ? { ...(JSON.parse(stored.body) as Kept), id, digest: stored.digest } : held[at];
    if (row) rows.push(row);
  }
  parsed.set(provisioner, rows);
  return rows;
}
