import type { CatalogEntry } from '../clouds/provider.js';
import type { Config, Machine, Pool } from '../config/types.js';
import { type Bench, benchesOf } from '../ledger/brakes.js';
import { holdsOf } from '../ledger/holds.js';
import { offersOf, type PoolRow, poolRow } from '../ledger/pools.js';
import type { Db } from '../ledger/sql.js';
import { readUsage, type UsageRow } from '../ledger/usage.js';
import type { Candidate, Cap } from '../model/caps.js';
import { type Counts, countsOf, wantedSize } from '../model/size.js';
import { capsOf, footprintOf, offerOf } from './caps.js';
import { Pauses } from './pauses.js';

/** A machine as it stands now. */
export interface Option extends Candidate {
  machine: Machine;
  offer: CatalogEntry;
  /** Its zones that are not benched. */
  zones: string[];
  /** Why it can't be launched now. */
  blocked?: string;
}

/** All that a decision about one pool needs. It is stale after any change to the pool's nodes. */
export interface PoolState {
  pool: Pool;
  row: PoolRow;
  caps: Cap[];
  /** Of every pool, where a cap is shared. */
  usage: UsageRow[];
  counts: Counts;
  held: number;
  heldOnDemand: number;
  /** The size that it would have without its caps. */
  wanted: number;
  /** In the order of the pool's `strategy`, and those that are blocked last. */
  options: Option[];
  /** What the catalog last said, by machine, also of those that have left the pool. */
  listed: ReadonlyMap<string, CatalogEntry>;
  benches: Bench[];
  pauses: Pauses;
}

function toOption(
  pool: Pool,
  machine: Machine,
  listed: CatalogEntry | undefined,
  benches: Bench[],
  pauses: Pauses,
): Option {
  const { name: provisioner, cloud } = machine.provisioner;
  const offer = offerOf(machine, listed);
  const own = benches.filter((bench) => bench.machine === machine.key);
  const zones = cloud.zones(machine.settings).filter((zone) => !own.some((bench) => bench.zone === zone));
  const paused = pauses.scopes.includes(`provisioner:${provisioner}`);
  const blocked = paused ? `${provisioner} is paused` : zones.length ? undefined : own[0]?.message;
  return { pool: pool.name, provisioner, ...footprintOf(offer), machine, offer, zones, blocked };
}

export async function readPoolState(db: Db, config: Config, pool: Pool, now: number): Promise<PoolState> {
  const key = { pool: pool.name };
  const caps = capsOf(config, pool);
  const shared = caps.some((cap) => !cap.scope.startsWith('pool:'));
  const usage = await readUsage(db, shared ? undefined : pool.name);
  const row = await poolRow(db, pool.name);
  const holds = pool.owner ? [] : await holdsOf(db, key);
  const benches = await benchesOf(db, key);
  const pauses = await Pauses.read(db);
  const listed = new Map((await offersOf(db, key)).map((row) => [row.machine, JSON.parse(row.offer) as CatalogEntry]));

  const resting = benches.filter((bench) => bench.until > now);
  const price = (option: Option): number =>
    pool.strategy === 'cheapest' ? (option.cost ?? Number.MAX_SAFE_INTEGER) : 0;
  const options = pool.machines
    .map((machine) => toOption(pool, machine, listed.get(machine.key), resting, pauses))
    .sort((a, b) => Number(!!a.blocked) - Number(!!b.blocked) || price(a) - price(b));

  const counts = countsOf(usage, pool.name);
  const held = holds.reduce((sum, hold) => sum + hold.nodes, 0);
  const heldOnDemand = holds.reduce((sum, hold) => sum + hold.onDemand, 0);
  const wanted = wantedSize(pool, counts, row.requested, held);
  return { pool, row, caps, usage, counts, held, heldOnDemand, wanted, options, listed, benches, pauses };
}
