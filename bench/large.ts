// A large fleet's whole life through the API, on a fake EC2 that lists, and its heartbeats.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { PoolView } from '../src/service/operations/views.js';
import { startPostgres } from '../test/support/postgres.js';
import { residentMb } from './fleet.js';
import { scale } from './launch.js';
import { type Call, type Connection, sendAll, withConnections } from './rig/http.js';
import { type Figure, median, now, timed } from './rig/measure.js';
import { HEALTH, loopCpuOf, probe } from './rig/probe.js';
import { type Account, type Rig, type Service, TOKEN, UNLIMITED_RATES } from './rig/processes.js';

const NODES = Number(process.env.BENCH_NODES ?? 100_000);
const DATABASES = (process.env.BENCH_DATABASES ?? 'SQLite,PostgreSQL').split(',');
const MOST_IN_A_REQUEST = 10_000;

const count = (nodes: number): string => nodes.toLocaleString('en-US');
const call = (method: string, path: string, body?: object): Call => ({ method, path, token: TOKEN, body });
const heartbeat = (nodeId: string, key: string): Call => ({
  method: 'POST',
  path: '/v1/heartbeat',
  token: key,
  body: { nodeId, status: 'ready', guard: 'on', busy: false },
});

/** Milliseconds of CPU in all of its threads. */
function cpuOf({ pid }: Service): number {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ').slice(13, 15);
  return (Number(user) + Number(system)) * 10;
}

/** The pool `p0`, whose nodes join as they are launched, beside the paused pool `p1`. */
class Fleet {
  /** Each node's heartbeat. */
  readonly #beats: Call[] = [];

  private constructor(
    private readonly rig: Rig,
    private readonly account: Account,
    readonly service: Service,
  ) {}

  static async start(rig: Rig, database: string | undefined): Promise<Fleet> {
    const accounts = [await rig.cloud('open', {}), await rig.cloud('open', {})] as const;
    const service = await rig.service(accounts, {
      config: { database },
      provisioner: { rateLimits: UNLIMITED_RATES },
      pool: { unhealthyAfter: '1d', onDrift: 'replace', disruptionBudget: '10%' },
    });
    const fleet = new Fleet(rig, accounts[0], service);
    await fleet.#send(call('POST', '/v1/pause', { pool: 'p1' }));
    return fleet;
  }

  async #send(request: Call): Promise<string> {
    return withConnections([this.service.url], 1, ([connection]) => (connection as Connection).send(request));
  }

  async #until(holds: (counts: PoolView['counts'], instances: number) => boolean): Promise<void> {
    const counts = async (): Promise<PoolView['counts']> =>
      JSON.parse(await this.#send(call('GET', '/v1/pools/p0'))).counts;
    while (!holds(await counts(), await this.rig.cloud('live', this.account.id))) await sleep(200);
  }

  async up(nodes: number): Promise<void> {
    for (let left = nodes; left > 0; left -= MOST_IN_A_REQUEST)
      await this.#send(scale(0, Math.min(left, MOST_IN_A_REQUEST)));
    await this.#until((_, instances) => instances === nodes);
  }

  /** The next instances that are launched each join, and report that they are ready. */
  async join(nodes: number): Promise<void> {
    const total = this.#beats.length + nodes;
    while (this.#beats.length < total) {
      const from = this.#beats.length;
      const to = Math.min(total, from + MOST_IN_A_REQUEST);
      const instances = await this.rig.cloud('instances', { id: this.account.id, from, to });
      const joinAll = async (connection: Connection): Promise<void> => {
        for (let next = instances.pop(); next; next = instances.pop()) {
          const body = { instanceId: next.instanceId, key: next.instanceId.padEnd(40, 'k') };
          const reply = await connection
            .send({ method: 'POST', path: '/v1/join', token: next.token, body })
            .catch((error: Error) => (error.message.includes('retry_later') ? sleep(500) : Promise.reject(error)));
          if (!reply) instances.push(next);
          else
            await connection.send(
              this.#beats[this.#beats.push(heartbeat(JSON.parse(reply).nodeId, body.key)) - 1] as Call,
            );
        }
      };
      if (instances.length === 0) await sleep(200);
      else await withConnections([this.service.url], 64, (connections) => Promise.all(connections.map(joinAll)));
    }
  }

  /** Every node in turn, as often as it takes. */
  heartbeats(calls: number): Promise<void> {
    return this.flood(calls, (index) => this.#beats[index % this.#beats.length] as Call);
  }

  flood(calls: number, each: (index: number) => Call): Promise<void> {
    return withConnections([this.service.url], 64, (connections) => sendAll(connections, calls, each));
  }

  /** A reload brings the next listing forward. This waits until one has been read to its end. */
  async listed(): Promise<void> {
    const listings = async (): Promise<number> => {
      const metrics = await this.#send(call('GET', '/metrics'));
      return Number(
        /^muster_cloud_calls_total\{provisioner="p0",operation="list",outcome="ok"\} (\d+)/m.exec(metrics)?.[1],
      );
    };
    const before = await listings();
    await this.#send(call('POST', '/v1/config/reload'));
    while ((await listings()) <= before) await sleep(500);
  }

  /** Every node drifts, and a tenth of them are replaced. */
  async drift(): Promise<void> {
    const file = join(this.service.dir, 'muster.yaml');
    const config = JSON.parse(readFileSync(file, 'utf8'));
    config.pools.p0.bootstrap = { steps: [{ name: 'new', run: 'true' }] };
    writeFileSync(file, JSON.stringify(config));
    await this.#send(call('POST', '/v1/config/reload'));
    await this.join(Math.floor(this.#beats.length / 10));
  }

  async down(): Promise<void> {
    await this.#send(call('PUT', '/v1/pools/p0/size', { desired: 0 }));
    await this.#until((counts, instances) => instances === 0 && Object.values(counts).every((nodes) => nodes === 0));
  }
}

async function live(rig: Rig, database: string | undefined, nodes: number) {
  const fleet = await Fleet.start(rig, database);
  const { service } = fleet;
  const phases: Record<string, () => Promise<void>> = {
    up: () => fleet.up(nodes),
    joined: () => fleet.join(nodes).then(() => fleet.heartbeats(2 * nodes)),
    listed: () => fleet.listed(),
    drifted: () => fleet.drift(),
    down: () => fleet.down(),
  };
  const total = { cpu: 0, health: 0, healthCpu: 0, write: 0 };
  for (const [name, phase] of Object.entries(phases)) {
    const [health, write] = [await probe(service, HEALTH, 20), await probe(service, scale(1, 1), 250)];
    const before = cpuOf(service);
    const ms = await timed(phase);
    const [cpu, healths, writes] = [cpuOf(service) - before, await health(), await write()];
    total.cpu += cpu;
    total.health = Math.max(total.health, healths.wait);
    total.healthCpu = Math.max(total.healthCpu, healths.cpu);
    total.write = Math.max(total.write, writes.wait);
    const waits = [healths, writes].map(({ wait, cpu: used }) => `${wait.toFixed(0)} ms (${used.toFixed(0)} of CPU)`);
    const parts = [
      `${(ms / 1000).toFixed(1)} s`,
      `${(cpu / nodes).toFixed(2)} ms of CPU a node`,
      `/healthz ${waits[0]}`,
      `a write ${waits[1]}`,
      `${residentMb(service, 'VmHWM').toFixed(0)} MB`,
    ];
    console.error(`  ${count(nodes)} ${name}: ${parts.join(', ')}`);
  }
  const megabytes = residentMb(service, 'VmHWM');
  await service.stop();
  return { ...total, megabytes, cpuPerNode: total.cpu / nodes };
}

async function* onEachDatabase(
  measure: (name: string, create: () => Promise<string | undefined>) => Promise<Figure[]>,
): AsyncIterable<Figure> {
  for (const name of DATABASES) {
    const server = name === 'PostgreSQL' ? await startPostgres({ durable: true }) : undefined;
    yield* await measure(name, async () => server?.createDatabase()).finally(() => server?.dispose());
  }
}

export function largeLife(rig: Rig): AsyncIterable<Figure> {
  return onEachDatabase(async (name, create) => {
    const small = await live(rig, await create(), NODES / 10);
    const large = await live(rig, await create(), NODES);
    return [
      {
        work: `CPU a node, for ${count(NODES)} nodes up, joined, drifted and down, on ${name}`,
        against: `with ${count(NODES / 10)}`,
        unit: 'ms',
        muster: large.cpuPerNode,
        baseline: small.cpuPerNode,
        target: { atMost: 1.5 },
      },
      { work: '  the longest wait of `/healthz`', unit: 'ms', muster: large.health, target: { atMost: 250 } },
      { work: "  the longest wait of another pool's write", unit: 'ms', muster: large.write, target: { atMost: 1000 } },
      { work: '  resident memory, at most', unit: 'MB', muster: large.megabytes, target: { atMost: 600 } },
    ];
  });
}

/** The two sides take turns, so that both meet the same noise. */
export function quietHeartbeats(rig: Rig): AsyncIterable<Figure> {
  const [nodes, calls] = [5000, 30_000];
  return onEachDatabase(async (name, create) => {
    const fleet = await Fleet.start(rig, await create());
    await fleet.up(nodes);
    await fleet.join(nodes);
    const sides = [() => fleet.heartbeats(calls), () => fleet.flood(calls, () => HEALTH)];
    const [rates, cpus]: [number[][], number[][]] = [sides.map(() => []), sides.map(() => [])];
    for (let round = 0; round < 8; round++) {
      for (const [side, send] of sides.entries()) {
        const [start, cpu] = [now(), loopCpuOf(fleet.service)];
        await send();
        if (round === 0) continue;
        rates[side]?.push((calls * 1000) / (now() - start));
        cpus[side]?.push(((loopCpuOf(fleet.service) - cpu) * 1000) / calls);
      }
    }
    await fleet.service.stop();
    const both = ([own = [], health = []]: number[][]) => ({ muster: median(own), baseline: median(health) });
    return [
      {
        work: `Heartbeats with no news over 64 connections, on ${name}`,
        against: '`/healthz`',
        unit: '/s',
        ...both(rates),
        target: { atLeast: 0.5 },
      },
      { work: "  the event loop's CPU for each", unit: 'µs', ...both(cpus) },
    ];
  });
}
