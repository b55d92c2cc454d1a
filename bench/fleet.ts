import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import Database from 'better-sqlite3';
import { sha256 } from '../src/model/hash.js';
import { scale } from './launch.js';
import { type Call, Connection, sendAll, withConnections } from './rig/http.js';
import { type Figure, median, now, timed } from './rig/measure.js';
import { HEALTH, probe } from './rig/probe.js';
import { MUSTER, type Rig, type Service, TOKEN, TYPE } from './rig/processes.js';

const KEY = 'k'.repeat(40);
/** What `rankOf` gives an idle node. */
const RANK_OF_IDLE = 21;
const heartbeat = (nodeId: string): Call => ({
  method: 'POST',
  path: '/v1/heartbeat',
  token: KEY,
  body: { nodeId, status: 'ready' },
});

/** Writes registered and ended nodes, mixed, with an instance and an event for each, straight into a ledger. */
function seed(dir: string, live: number, past: number): string[] {
  const ledger = new Database(join(dir, '.muster/ledger.db'));
  const every = Math.floor((live + past) / live);
  const at = Date.now();
  ledger.exec(`
    pragma cache_size = -1000000; begin;
    with recursive n(i) as (select 1 union all select i + 1 from n where i < ${live + past}),
      made as materialized (select 'n' || lower(hex(randomblob(7))) id, i % ${every} = 0 live from n)
    insert into nodes (id, name, pool, phase, state, rank, reason, named, gang, "onDemandOnly", replacement, "orderId", "orderKind",
      requester, provisioner, type, market, cpus, memory, gpus, cost, "hasInstance", drifted, claims, drains,
      "hasBusyCheck", "hasOnDrain", "keyHash", boot, busy, "createdAt", "launchedAt", "registeredAt", "reportedAt", since,
      "endedAt")
    select id, 'p0-' || id, 'p0', iif(live, 'idle', 'terminated'), iif(live, 'registered', 'terminated'),
      iif(live, ${RANK_OF_IDLE}, null), iif(live, null, 'resized'), 0, 0, 0, 0, 'seeded', 'size',
      'bench', 'p0', '${TYPE}', 'on-demand', 2000, 4096, 0, 85000, 1, 0, 0, 0,
      0, 0, '${sha256(KEY)}', 'ready', 0, ${at}, ${at}, ${at}, ${at}, iif(live, ${at}, null),
      iif(live, null, ${at}) from made;
    insert into instances (key, id, ref, provisioner, pool, type, "nodeId", phase, "firstSeenAt")
    select id, 'i-' || id, 'i-' || id, 'p0', pool, type, id, iif("endedAt" is null, 'present', 'gone'), ${at} from nodes;
    insert into events (time, type, actor, message, pool, "nodeId") select ${at}, 'node.' || state, 'muster', name, pool, id from nodes;
    insert into orders (id, kind, pool, source, requester, count, filled, "createdAt")
    values ('seeded', 'size', 'p0', '', 'bench', ${live}, ${live}, ${at});
    insert into places values ('p0', 'size', ${live}, 0, 0, '');
    insert into usage values ('p0', 'p0', 'idle', ${live}, ${live * 2000}, 0, ${live * 85_000}, 0, 0, 0, '');
    commit`);
  const ids = ledger.prepare('select id from nodes where "endedAt" is null order by random() limit 1000').pluck().all();
  ledger.close();
  return ids as string[];
}

interface Seeded {
  service: Service;
  connection: Connection;
  ids: string[];
}

export async function seeded(rig: Rig, live: number, past: number): Promise<Seeded> {
  // The seeded nodes have no instances. While listing fails, Muster concludes nothing about them.
  const account = await rig.cloud('open', { unlistable: true });
  const empty = await rig.service([account]);
  await empty.stop();
  const ids = seed(empty.dir, live, past);
  const service = await rig.service([account], { dir: empty.dir });
  return { service, connection: await Connection.open(service.url), ids };
}

/** The longest wait of `/healthz` while these are answered, one after another. */
async function waitBeside({ service, connection }: Seeded, calls: readonly Call[]): Promise<number> {
  const health = await probe(service, HEALTH, 5);
  for (const call of calls) await connection.send(call);
  return (await health()).wait;
}

export async function largeFleet(rig: Rig): Promise<Figure[]> {
  const large = await seeded(rig, 100_000, 1_000_000);
  const small = await seeded(rig, 1000, 0);
  const list = (path: string) => (): Call => ({ method: 'GET', path, token: TOKEN });
  const works: Record<string, (ids: string[], index: number) => Call> = {
    Heartbeat: (ids, index) => heartbeat(ids[index] as string),
    'A page of 100 nodes': list('/v1/nodes?pool=p0'),
    'The list of pools': list('/v1/pools'),
    Admission: () => scale(0, 1),
  };
  const figures: Figure[] = [];
  for (const [work, call] of Object.entries(works)) {
    const times: [number[], number[]] = [[], []];
    for (let index = 0; index < 1000; index++) {
      for (const [side, { connection, ids }] of [large, small].entries())
        times[side]?.push(await timed(() => connection.send(call(ids, index))));
    }
    figures.push({
      work: `${work}, with 100,000 live and 1,000,000 past nodes`,
      unit: 'ms',
      muster: median(times[0]),
      baseline: median(times[1]),
      against: 'with 1,000 live',
      target: { atMost: 1.5 },
    });
  }
  const searches = ['audit?filter=actor%3Dnobody', 'nodes?state=all&search=nothing', 'nodes?state=all&orderBy=pool'];
  const demand = { tasks: [{ count: 1, cpu: 1, memory: '1Gi' }], dryRun: true };
  const longCalls = {
    'that history is searched': searches.map((search) => list(`/v1/${search}`)()),
    'a task is planned on those 100,000': [{ method: 'PUT', path: '/v1/demands/bench', token: TOKEN, body: demand }],
  };
  for (const [meanwhile, calls] of Object.entries(longCalls)) {
    const work = `The longest wait of \`/healthz\` while ${meanwhile}`;
    figures.push({ work, unit: 'ms', muster: await waitBeside(large, calls), target: { atMost: 250 } });
  }
  for (const { connection } of [large, small]) connection.close();
  return figures;
}

export function residentMb({ pid }: Service, field: 'VmRSS' | 'VmHWM'): number {
  return (
    (Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) * 1024) / 1e6
  );
}

export async function memory(rig: Rig): Promise<Figure[]> {
  const [nodes, minutes] = [10_000, Number(process.env.BENCH_MINUTES ?? 4)];
  const account = await rig.cloud('open', { callMs: 300 });
  const service = await rig.service([account], {
    provisioner: { rateLimits: { instances: { burst: nodes, perSecond: 2 } } },
  });
  const samples: number[] = [];
  let calls = 0;
  await withConnections([service.url], 64, async (connections) => {
    await connections[0]?.send(scale(0, nodes));
    await rig.cloud('accepted', { id: account.id, count: nodes });
    const instances = await rig.cloud('instances', { id: account.id });
    const ids: string[] = [];
    await Promise.all(
      connections.map(async (connection) => {
        for (let next = instances.pop(); next; next = instances.pop()) {
          const join = {
            method: 'POST',
            path: '/v1/join',
            token: next.token,
            body: { instanceId: next.instanceId, key: KEY },
          };
          const reply = await connection
            .send(join)
            .catch((error: Error) => (error.message.includes('retry_later') ? sleep(500) : Promise.reject(error)));
          if (reply) await connection.send(heartbeat(ids[ids.push(JSON.parse(reply).nodeId) - 1] as string));
          else instances.push(next);
        }
      }),
    );

    // Each node every 30 s, a hundred at a time.
    const start = now();
    calls = (await rig.cloud('calls', account.id)).all;
    for (let round = 0; now() - start < minutes * 60_000; round++) {
      await sendAll(connections, 100, (index) => heartbeat(ids[(round * 100 + index) % nodes] as string));
      samples.push(residentMb(service, 'VmRSS'));
      await sleep(start + (round + 1) * 300 - now());
    }
    calls = (await rig.cloud('calls', account.id)).all - calls;
  });
  const quarter = (index: number): number[] =>
    samples.slice((samples.length * index) / 4, (samples.length * (index + 1)) / 4);
  return [
    {
      work: 'Memory with 10,000 nodes sending heartbeats, at most',
      unit: 'MB',
      muster: Math.max(...[1, 2, 3].flatMap(quarter)),
      target: { atMost: 260 },
    },
    {
      work: `  last quarter of ${minutes} minutes, against the second`,
      unit: 'MB',
      muster: median(quarter(3)),
      baseline: median(quarter(1)),
      target: { atMost: 1.05 },
    },
    { work: '  peak, while launching them', unit: 'MB', muster: residentMb(service, 'VmHWM') },
    { work: 'Cloud calls for that quiet fleet', unit: '/min', muster: calls / minutes },
  ];
}

export async function commandLine(rig: Rig): Promise<Figure[]> {
  const service = await rig.service([await rig.cloud('open', {})]);
  const env = { PATH: process.env.PATH, MUSTER_URL: service.url, MUSTER_TOKEN: TOKEN };
  const node = (...args: string[]): Promise<number> =>
    timed(() => promisify(execFile)(process.execPath, args, { env }));
  const muster: number[] = [];
  const baseline: number[] = [];
  while (muster.length < 21) {
    muster.push(await node(MUSTER, 'pools'));
    baseline.push(await node('-e', '0'));
  }
  return [
    {
      work: '`muster pools`, whole process',
      unit: 'ms',
      muster: median(muster),
      baseline: median(baseline),
      against: '`node -e 0`',
      target: { atMost: 5 },
    },
  ];
}
