import type { Active } from '../../fleet/configs.js';
import { getMeta } from '../../ledger/meta.js';
import { nodeById } from '../../ledger/nodes.js';
import type { Row } from '../../ledger/schema.js';
import type { Db } from '../../ledger/sql.js';
import { sha256 } from '../../model/hash.js';
import { presentEvent, presentOne } from '../../service/present.js';
import { sign } from '../webhooks/signature.js';
import type { Outgoing } from './post.js';
import type { Target } from './settings.js';

type Event = Row<'events'>;

export function wants({ events, pools }: Target, { type, pool }: Event): boolean {
  if (pools && !pools.includes(pool ?? '')) return false;
  return events.some((pattern) => (pattern.endsWith('*') ? type.startsWith(pattern.slice(0, -1)) : type === pattern));
}

/** Signed afresh for each attempt, under an id that stays the same. */
export async function compose(db: Db, active: Active, target: Target, event: Event, now: number): Promise<Outgoing> {
  const { config, secrets } = active;
  const { url, timeout, secret, caFile } = target;
  const row = event.nodeId === null ? undefined : await nodeById(db, event.nodeId);
  const { type, time, ...rest } = presentEvent(event);
  const data = { ...rest, cluster: config.cluster, node: row && (await presentOne(db, row)) };
  const body = Buffer.from(JSON.stringify({ type, timestamp: time, data }));
  // A restored ledger gives its numbers out again, but not at the same times.
  const id = `msg_${sha256(`${await getMeta(db, 'ledgerId')} ${event.seq} ${event.time}`).slice(0, 32)}`;
  const timestamp = String(Math.floor(now / 1000));
  const keys = secret.map((ref) => secrets.get(ref));
  const headers = {
    'content-type': 'application/json',
    'user-agent': 'muster',
    'webhook-id': id,
    'webhook-timestamp': timestamp,
    'webhook-signature': sign(keys, { id, timestamp, body }).join(' '),
  };
  return { url, timeout, headers, body, ca: caFile && secrets.get(caFile).reveal() };
}
