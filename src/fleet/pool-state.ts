import type { Config, Pool } from '../config/types.js';
import { benchesOf, stockoutsBeside } from '../ledger/benches.js';
import { listedProvisioners } from '../ledger/listings.js';
import { getMeta } from '../ledger/meta.js';
import { pendingMember } from '../ledger/nodes.js';
import { readPlaces } from '../ledger/orders.js';
import { type PoolRow, poolRow } from '../ledger/pools.js';
import type { Db } from '../ledger/sql.js';
import { readUsage, type UsageRow } from '../ledger/usage.js';
import type { Cap, Usage } from '../model/caps.js';
import { type Counts, countsOf } from '../model/node.js';
import type { Bench } from '../model/offering.js';
import { baseOf, heldOf, type Places, sparesOf } from '../model/order.js';
import { capsOf } from './gate.js';
import type { Conditions } from './obstacles.js';
import { readPriced } from './offerings.js';
import { type Option, optionsOf } from './options.js';
import { Pauses } from './pauses.js';

export type { Option };

/** All that a decision about one pool needs. It is stale after any change to the pool's nodes or orders. */
export interface PoolState extends Conditions {
  config: Config;
  pool: Pool;
  row: PoolRow;
  caps: Cap[];
  /** Of every pool, where a cap is shared. */
  usage: (Usage & Pick<UsageRow, 'phase'>)[];
  counts: Counts;
  places: Places;
  /** In the order of the pool's `strategy`, with those that are benched after the rest. */
  options: Option[];
  /** The provisioners that have been listed, and whether a restored ledger still waits for some. */
  listed: string[];
  recovering: boolean;
}

export async function readPoolState(db: Db, config: Config, pool: Pool, now: number): Promise<PoolState> {
  const caps = capsOf(config, pool);
  const shared = caps.some((cap) => !cap.scope.startsWith('pool:'));
  const usage = await readUsage(db, shared ? undefined : pool.name);
  const benches = await benchesOf(db, { pool: pool.name });
  const probing = new Set<Bench>();
  for (const bench of benches)
    if (bench.probe && (await pendingMember(db, { launchId: bench.probe })).length) probing.add(bench);
  const stockouts = (await stockoutsBeside(db, { pool: pool.name })).filter(({ until }) => until > now);
  const conditions: Conditions = { now, pauses: await Pauses.read(db), benches, stockouts, probing };
  return {
    ...conditions,
    config,
    pool,
    row: await poolRow(db, pool.name),
    caps,
    usage,
    counts: countsOf(usage, pool.name),
    places: await readPlaces(db, pool.name),
    options: optionsOf(pool, await readPriced(db, pool), conditions),
    listed: await listedProvisioners(db),
    recovering: (await getMeta(db, 'recovering')) !== undefined,
  };
}

/** The size that a pool would have without its caps. */
export function wantedSize({ pool, places, counts }: Pick<PoolState, 'pool' | 'places' | 'counts'>): number {
  return baseOf(places, pool.minNodes) + heldOf(places) + sparesOf(places, pool, counts.busy + counts.cordoned);
}
