// The part of migration 2 that SQL can't do. It takes none of the model's records or rules, which may change.
import { parseDuration } from '../../model/units.js';
import type { Db } from '../sql.js';

interface OldNode {
  id: string;
  requestId: string | null;
  requester: string;
  bucket: string | null;
  released: number;
  /** Above 0 if it has a name or a gang. */
  unique: number;
  expiresAt: number | null;
  createdAt: number;
}

interface NewOrder {
  id: string;
  kind: string;
  source: string | null;
  requester: string;
  count: number;
  expiresAt?: number | null;
  ttl?: number;
  floorShare?: number;
  /** The nodes that serve it, and those that had no request and are on their way out. */
  nodes: OldNode[];
  leaving?: OldNode[];
}

interface Hold {
  source: string;
  nodes: number;
  ttl: number;
  expiresAt: number;
}

/** As far as this migration reads a stored configuration. */
interface Document {
  timing?: { bench?: unknown } | null;
  pools?: Record<string, { minNodes?: unknown; machines?: unknown } | null>;
  provisioners?: Record<string, { image?: unknown } | null>;
}

const REGISTERED = ['idle', 'busy', 'cordoned'];
const SERVING = ['waiting', 'booting', ...REGISTERED];
const PAGE = 500;
const USUAL_BENCH_MS = 180_000;

function ask<R>({ dialect, query }: Db, sql: string, ...values: unknown[]): Promise<R[]> {
  let count = 0;
  return query<R>(dialect === 'postgres' ? sql.replaceAll('?', () => `$${++count}`) : sql, values);
}

async function askIn(db: Db, sql: string, values: unknown[], ids: readonly string[]): Promise<void> {
  for (let start = 0; start < ids.length; start += PAGE) {
    const page = ids.slice(start, start + PAGE);
    await ask(db, `${sql} in (${page.map(() => '?').join()})`, ...values, ...page);
  }
}

async function records<T>(db: Db, kind: string): Promise<T[]> {
  const rows = await ask<{ value: string }>(db, 'select value from records where kind = ? order by key', kind);
  return rows.map(({ value }) => JSON.parse(value) as T);
}

async function documentOf(db: Db, revision?: number): Promise<Document> {
  const sql = 'select source from revisions where revision <= ? order by revision desc limit 1';
  const [row] = await ask<{ source: string }>(db, sql, revision ?? 2 ** 31 - 1);
  return JSON.parse(row?.source ?? '{}') as Document;
}

const serves = (node: OldNode): boolean => SERVING.includes(node.bucket ?? '');

/**
 * One order for each request that still has places, with no more of them in all than callers had asked for. A lost node
 * whose place was never given back is paired with a later node that has no request: its replacement.
 */
async function scaleOrders(
  db: Db,
  nodes: OldNode[],
  unclaimed: OldNode[],
  asked: number,
  minNodes: number,
): Promise<NewOrder[]> {
  const orders = new Map<string, NewOrder>();
  const orderOf = ({ requestId, requester, expiresAt }: OldNode): NewOrder => {
    const id = requestId as string;
    const order = orders.get(id) ?? { id, kind: 'scale', source: null, requester, count: 0, expiresAt, nodes: [] };
    // An undrain lifted the ttl of that node.
    if (expiresAt === null) order.expiresAt = null;
    orders.set(id, order);
    return order;
  };
  let places = 0;
  const requested = nodes.filter((node) => node.requestId !== null);
  for (const node of requested.filter(serves)) {
    // A node beyond that is kept only by `minNodes` or a hold, and passes to that order later. A unique one would not.
    if (places >= asked && node.unique && REGISTERED.includes(node.bucket ?? '')) {
      unclaimed.push(node);
      continue;
    }
    const order = orderOf(node);
    order.nodes.push(node);
    if (places < asked) [order.count, places] = [order.count + 1, places + 1];
  }

  const lost = requested.filter((node) => !serves(node) && !node.released).reverse();
  lost.sort((a, b) => Number(a.expiresAt === null) - Number(b.expiresAt === null));
  for (const node of lost.slice(0, Math.max(0, asked - minNodes - places))) {
    const order = orderOf(node);
    order.count++;
    const at = unclaimed.findLastIndex(
      (other) => other.createdAt >= node.createdAt && [node.requester, 'muster'].includes(other.requester),
    );
    const [replacement] = at < 0 ? [] : unclaimed.splice(at, 1);
    await ask(db, 'update nodes_2 set place = ? where id = ?', replacement ? 'replaced' : 'vacant', node.id);
    if (!replacement) continue;
    order.nodes.push(replacement);
    await ask(
      db,
      'update nodes_2 set "standsFor" = ?, requester = ? where id = ?',
      node.id,
      node.requester,
      replacement.id,
    );
  }
  return [...orders.values()];
}

/** All demands had one hold in a pool. It goes to one of them, until the next plan shares it out. */
async function heldOrders(db: Db, pool: string): Promise<Omit<NewOrder, 'id' | 'nodes'>[]> {
  type Plan = { pools: { pool: string; target: number }[]; shares: [string, Record<string, number>][] };
  const [plan] = await records<Plan>(db, 'demand-plan');
  const demands = await records<{ source: string; actor: string; ttl: number; expiresAt: number }>(db, 'demand');
  const holds = await ask<Hold>(db, 'select * from holds where pool = ? order by source', pool);
  const orders = holds
    .filter(({ source }) => source !== 'demand')
    .map(({ source, nodes: count, ttl, expiresAt }) => {
      const requester = `webhook:${/^alert:([^/]*)/.exec(source)?.[1] ?? source}`;
      return { kind: 'alert', source, requester, count, ttl, expiresAt };
    });

  const hold = holds.find(({ source }) => source === 'demand');
  const planned = plan?.pools.find((entry) => entry.pool === pool)?.target;
  await ask(db, 'update pools set planned = ? where name = ?', planned ?? 0, pool);
  const sharer = plan?.shares.find(([, places]) => Object.keys(places).some((place) => place.startsWith(`${pool}/`)));
  const demand = demands.find(({ source }) => source === sharer?.[0]) ?? demands[0];
  const timer = demand ?? hold;
  if (!timer || (!hold && planned === undefined)) return orders;
  const { source, ttl, expiresAt } = timer;
  return [
    { kind: 'demand', source, requester: demand?.actor ?? 'muster', count: hold?.nodes ?? 0, ttl, expiresAt },
    ...orders,
  ];
}

async function carryOverPool(
  db: Db,
  pool: string,
  requested: number,
  document: Document,
  newId: () => string,
): Promise<void> {
  const nodes = await ask<OldNode>(
    db,
    `select id, "requestId", requester, bucket, released, named + gang as "unique", "expiresAt", "createdAt" from nodes
     where pool = ? and ("endedAt" is null or (released = 0 and "requestId" is not null)) order by seq`,
    pool,
  );
  const minNodes = Math.trunc(Number(String(document.pools?.[pool]?.minNodes).replaceAll('_', ''))) || 0;
  const size = Math.max(requested, minNodes);
  let unclaimed = nodes.filter((node) => node.requestId === null && serves(node));
  const scales = await scaleOrders(db, nodes, unclaimed, requested, minNodes);
  const scaled = scales.reduce((sum, { count }) => sum + count, 0);
  const floor = Math.min(minNodes, size - scaled);
  const sized = size - scaled - floor;

  const held = await heldOrders(db, pool);
  const sizer = unclaimed.findLast(({ requester }) => requester !== 'muster' && requester !== held[0]?.requester);
  const floorShare = sized > 0 || requested <= minNodes ? Math.max(0, Math.min(floor, requested - scaled)) : 0;
  const others: NewOrder[] = [
    { kind: 'floor', source: 'minNodes', requester: 'muster', count: floor },
    { kind: 'size', source: '', requester: sizer?.requester ?? 'muster', count: sized, floorShare },
    ...held,
    { kind: 'minIdle', source: 'minIdle', requester: 'muster', count: 0 },
  ].map((order) => ({ ...order, id: newId(), nodes: [] }));
  // Each takes the nodes of its own requester first. What is left over is a surplus, unless `minIdle` wants it.
  for (const isOwnOnly of [true, false]) {
    for (const order of others) {
      const room = order.kind === 'minIdle' && !isOwnOnly ? Number.POSITIVE_INFINITY : order.count;
      unclaimed = unclaimed.filter((node) => {
        const takes = order.nodes.length < room && (!isOwnOnly || node.requester === order.requester);
        return !(takes && order.nodes.push(node));
      });
    }
  }
  (others[floor && !sized ? 0 : 1] as NewOrder).leaving = nodes.filter(
    (node) => node.requestId === null && !serves(node),
  );

  const now = nodes.at(-1)?.createdAt ?? 0;
  for (const {
    id,
    kind,
    source,
    requester,
    count,
    expiresAt = null,
    ttl,
    floorShare = 0,
    nodes: own,
    leaving = [],
  } of [...scales, ...others]) {
    const stands = count + own.length + floorShare > 0 || kind === 'demand';
    if (kind === 'scale') {
      await ask(
        db,
        'update orders set count = ?, filled = ?, "expiresAt" = ?, "endedAt" = null where id = ?',
        count,
        own.length,
        expiresAt,
        id,
      );
    } else if (stands || leaving.length) {
      await ask(
        db,
        `insert into orders (id, kind, pool, source, requester, count, filled, "expiresAt", ttl, "floorShare", "createdAt", "endedAt")
         values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
        ...[
          id,
          kind,
          pool,
          source,
          requester,
          count,
          own.length,
          expiresAt,
          ttl ?? null,
          floorShare,
          now,
          stands ? null : now,
        ],
      );
    }
    const moved = [...own, ...leaving].filter((node) => node.requestId !== id).map((node) => node.id);
    await askIn(db, 'update nodes_2 set "orderId" = ?, "orderKind" = ? where id', [id, kind], moved);
  }
}

/** A brake is kept over its whole pool, and tries its next node when it would have. */
async function carryOverBrakes(db: Db, { timing }: Document): Promise<void> {
  const retryAt = `"bootFailedAt" + ${parseDuration(String(timing?.bench)) ?? USUAL_BENCH_MS}`;
  await ask(
    db,
    `insert into benches
     select name, '', 'boot', 'boot_failed', coalesce("bootFailure", ''), '', "bootFailures", 1, 1, null,
       "bootFailedAt", ${retryAt}, ${retryAt}
     from pools where "bootFailures" >= 3 and "bootFailedAt" is not null`,
  );
}

async function carryOverFailures(db: Db): Promise<void> {
  const sql = `select seq, id, failure from nodes where failure is not null and seq > ? order by seq limit ${PAGE}`;
  for (let after: number | undefined = 0; after !== undefined; ) {
    const page: { seq: number; id: string; failure: string }[] = await ask(db, sql, after);
    for (const { id, failure } of page) {
      const { step, exitCode, output } = JSON.parse(failure) as { step: string; exitCode: number; output: string };
      await ask(db, 'update nodes_2 set step = ?, "exitCode" = ?, output = ? where id = ?', step, exitCode, output, id);
    }
    after = page.at(-1)?.seq;
  }
}

/** These rows stand in until the catalog has been read again, which happens at the start. */
async function carryOverCatalog(db: Db): Promise<void> {
  for (const { pool, machine, offer } of await ask<{ pool: string; machine: string; offer: string }>(
    db,
    'select * from offers',
  )) {
    const [provisioner, type, market = ''] = machine.replace(/#\d+$/, '').split('/');
    const { costPerHour, ...size } = JSON.parse(offer) as { costPerHour?: number };
    const body = JSON.stringify({
      catalog: { types: [{ ...size, type, prices: { [market]: costPerHour } }] },
      named: [],
    });
    await ask(db, "insert into catalog values (?, ?, 'carried over', ?)", `${pool} ${machine}`, provisioner, body);
  }
}

/** The image of each live node, from the configuration that it was launched with. */
async function carryOverImages(db: Db): Promise<void> {
  const alike = 'pool = ? and machine = ? and revision = ? and "endedAt" is null';
  const sql = 'select distinct pool, machine, revision from nodes where "endedAt" is null and revision is not null';
  for (const { pool, machine, revision } of await ask<{ pool: string; machine: string; revision: number }>(db, sql)) {
    const { pools, provisioners } = await documentOf(db, revision);
    const [key = '', ordinal = '1'] = machine.split('#');
    const written = pools?.[pool]?.machines;
    const entries = (Array.isArray(written) ? written : []) as (Record<string, unknown> | null)[];
    const entry = entries.filter((each) => `${each?.provisioner}/${each?.type}/${each?.market ?? 'on-demand'}` === key)[
      Number(ordinal) - 1
    ];
    const image = entry && (entry.image ?? provisioners?.[String(entry.provisioner)]?.image);
    if (typeof image !== 'string') continue;
    await ask(
      db,
      `update instances set image = ? where key in (select id from nodes where ${alike})`,
      image,
      pool,
      machine,
      revision,
    );
    await ask(
      db,
      `update launches set image = ? where id in (select "launchId" from nodes where ${alike})`,
      image,
      pool,
      machine,
      revision,
    );
  }
}

export async function carryOver(db: Db): Promise<void> {
  const document = await documentOf(db);
  let made = 0;
  const newId = (): string => `o${String(++made).padStart(14, '0')}`;
  for (const { name, requested } of await ask<{ name: string; requested: number }>(
    db,
    'select * from pools order by name',
  )) {
    await carryOverPool(db, name, requested, document, newId);
  }
  await carryOverBrakes(db, document);
  await carryOverFailures(db);
  await carryOverCatalog(db);
  await carryOverImages(db);
}
