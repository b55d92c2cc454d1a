import { sql } from 'kysely';
import type { Bucket } from '../model/size.js';
import type { Market, Reason } from '../model/states.js';
import type { Flag } from './schema.js';
import { type Db, statement } from './sql.js';

/** Live nodes that are alike in all that the planner asks. */
export interface NodeGroup {
  pool: string;
  provisioner: string;
  machine: string;
  bucket: Bucket | null;
  reason: Reason | null;
  market: Market;
  onDemandOnly: Flag;
  cpus: number | null;
  gpus: number | null;
  cost: number | null;
  /** A caller's request brought them. */
  requested: number;
  /** They have work, an `onDrain`, a name or a gang, so taking them back from a drain gives no idle node. */
  tied: number;
  nodes: number;
}

const COLUMNS = [
  'pool',
  'provisioner',
  'machine',
  'bucket',
  'reason',
  'market',
  'onDemandOnly',
  'cpus',
  'gpus',
  'cost',
] as const;
const requested = sql<number>`case when "requestId" is null then 0 else 1 end`;
const tied = sql<number>`case when claims + busy + "hasOnDrain" + named + gang = 0 then 0 else 1 end`;

const groups = statement((q) =>
  q
    .selectFrom('nodes')
    .select([...COLUMNS, requested.as('requested'), tied.as('tied'), sql<number>`count(*)`.as('nodes')])
    .where('endedAt', 'is', null)
    .groupBy([...COLUMNS, requested, tied]),
);

export function liveNodeGroups(db: Db): Promise<NodeGroup[]> {
  return groups(db);
}
