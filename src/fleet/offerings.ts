import type { CatalogEntry } from '../clouds/provider.js';
import type { Machine, Pool } from '../config/types.js';
import { catalogOf } from '../ledger/catalog.js';
import type { Row } from '../ledger/schema.js';
import type { Db } from '../ledger/sql.js';
import { canonicalJson, sha256 } from '../model/hash.js';
import type { Booking, Offering, Size } from '../model/offering.js';
import { toMicros } from '../model/units.js';

/** An entry of a pool's `machines`, with what its cloud sells for it. */
export interface Priced extends Booking {
  pool: string;
  machine: Machine;
  /** The catalog's word, with the user's overrides. */
  spec: CatalogEntry;
  /** Unless it is `read`, `spec` is at best that of the same type with other settings. */
  catalog: 'read' | 'failed' | 'unasked';
  /** One for each zone. */
  offerings: Offering[];
}

const entryIds = new WeakMap<Machine, string>();

/** Names an entry by all that it buys. Its place in the file and the price that the user gave it don't count. */
export function entryIdOf(machine: Machine, { os }: Pool): string {
  let id = entryIds.get(machine);
  if (!id) {
    const { provisioner, type, market, settings, extra, cpu, memory, gpu } = machine;
    const digest = sha256(canonicalJson([type, market, os, settings, extra, cpu, memory, gpu]));
    id = `${provisioner.name}/${digest.slice(0, 12)}/`;
    entryIds.set(machine, id);
  }
  return id;
}

export function productOf({ provisioner, type, market }: Pick<Booking, 'provisioner' | 'type' | 'market'>): string {
  return `${provisioner}/${type}/${market}`;
}

export function sizeOfSpec({ cpu, memory, gpu, costPerHour }: CatalogEntry): Size {
  return {
    cpus: cpu === undefined ? null : Math.round(cpu * 1000),
    memory: memory === undefined ? null : Math.floor(memory),
    gpus: gpu ?? null,
    cost: costPerHour === undefined ? null : toMicros(costPerHour),
  };
}

export function entryOfRow(row: Row<'catalog'> | undefined): CatalogEntry {
  return JSON.parse(row?.entry ?? '{}') as CatalogEntry;
}

function price(pool: Pool, machine: Machine, rows: readonly Row<'catalog'>[]): Priced {
  const { type, market, settings } = machine;
  const { name: provisioner, cloud } = machine.provisioner;
  const id = entryIdOf(machine, pool);
  const product = productOf({ provisioner, type, market });
  const own = rows.find((row) => row.id === id);
  const listed = entryOfRow(own ?? rows.find((row) => row.product === product));
  const spec: CatalogEntry = {
    ...listed,
    cpu: machine.cpu ?? listed.cpu,
    memory: machine.memory ?? listed.memory,
    gpu: machine.gpu ?? listed.gpu,
    costPerHour: machine.costPerHour ?? listed.costPerHour,
  };
  const booking: Booking = { provisioner, type, market, ...sizeOfSpec(spec) };
  const { image } = Object(settings) as { image?: unknown };
  const offerings = cloud.zones(settings).map((zone) => ({
    ...booking,
    id: `${id}${type}/${market}/${zone}`,
    zone,
    image: typeof image === 'string' ? image : null,
  }));
  return {
    ...booking,
    pool: pool.name,
    machine,
    spec,
    catalog: own ? (own.failed ? 'failed' : 'read') : 'unasked',
    offerings,
  };
}

/** In the order of the file. */
export async function readPriced(db: Db, pool: Pool): Promise<Priced[]> {
  const catalogs = new Map<string, Row<'catalog'>[]>();
  const priced: Priced[] = [];
  for (const machine of pool.machines) {
    const { name: provisioner } = machine.provisioner;
    const rows = catalogs.get(provisioner) ?? (await catalogOf(db, { provisioner }));
    catalogs.set(provisioner, rows);
    priced.push(price(pool, machine, rows));
  }
  return priced;
}
