// No caller's work may grow with history or with other callers. These count work, and never time it.
import Sqlite from 'better-sqlite3';
import { describe, expect, it, onTestFinished } from 'vitest';
import { endedNodes } from '../../src/integrations/kubernetes/identity.js';
import type { Driver, Query } from '../../src/ledger/driver.js';
import { sqliteDriver } from '../../src/ledger/sqlite.js';
import type { Caller } from '../../src/service/muster.js';
import type { Agent } from '../support/world/agent.js';
import type { Replica } from '../support/world/replica.js';
import { ADMIN, createWorld, MINUTE, SECOND, type World, type WorldOptions } from '../support/world.js';

const machines = [{ provisioner: 'a', type: 'small', cpu: 2, memory: '4Gi', gpu: 0, costPerHour: 0.1 }];
const POOLS = { cpu: { maxNodes: 5000, busyFrom: 'claims', machines }, other: { maxNodes: 10 } };

/** A world, and what its ledger is asked. */
async function watchedWorld(options: Partial<WorldOptions> = {}) {
  const sqlite = new Sqlite();
  const driver = sqliteDriver(sqlite);
  const asked = { reads: 0, writes: 0, queries: [] as { sql: string; values: readonly unknown[]; rows: number }[] };
  const noting =
    (query: Query): Query =>
    async <R>(sql: string, values: readonly unknown[] = []) => {
      const rows = await query<R>(sql, values);
      asked.queries.push({ sql, values, rows: rows.length });
      return rows;
    };
  const counted =
    (kind: 'reads' | 'writes', begin: Driver['read']): Driver['read'] =>
    (fn) => {
      asked[kind]++;
      return begin((query) => fn(noting(query)));
    };
  const world = await createWorld({
    config: { pools: POOLS },
    driver: { ...driver, read: counted('reads', driver.read), transact: counted('writes', driver.transact) },
    ...options,
  });
  await world.run(SECOND);
  const forget = () => Object.assign(asked, { reads: 0, writes: 0, queries: [] });
  const of = (table: string) => asked.queries.filter(({ sql }) => sql.includes(` from "${table}"`));
  const rowsOf = (table: string) => of(table).reduce((sum, { rows }) => sum + rows, 0);
  return { world, sqlite, asked, forget, of, rowsOf };
}

/** Gathers a stream's events, with the step of time in which each came. */
async function follow(world: World, input: object = {}, caller: Caller = ADMIN) {
  const stream = new AbortController();
  onTestFinished(() => stream.abort());
  const events = await world.settle(world.muster.watchEvents(caller, input, stream.signal));
  const seen: { id: number; step: number }[] = [];
  void (async () => {
    for await (const { id } of events) seen.push({ id: Number(id), step: world.clock.steps });
  })();
  return seen;
}

describe('event streams', () => {
  it('share one reading of a scale of 3,000, and deliver it a page at a time', async () => {
    const { world, forget, rowsOf } = await watchedWorld();
    await world.call('pause', {});
    const streams = [];
    while (streams.length < 200) streams.push(await follow(world, streams.length < 20 ? {} : { pool: 'other' }));
    forget();
    await world.call('scale', { pool: 'cpu', count: 3000 });
    await world.run(SECOND);

    const [first = []] = streams;
    expect(first.length).toBeGreaterThanOrEqual(3000);
    expect(first.map(({ id }) => id - (first[0]?.id ?? 0))).toEqual([...first.keys()]);
    expect(streams.map(({ length }) => length)).toEqual([...Array(20).fill(first.length), ...Array(180).fill(0)]);
    expect(rowsOf('events')).toBe(first.length);
    const perStep = new Map<number, number>();
    for (const { step } of streams.flat()) perStep.set(step, (perStep.get(step) ?? 0) + 1);
    expect(Math.max(...perStep.values())).toBeLessThanOrEqual(500);
  });

  it('look through history once, in bounded parts, and miss nothing on the way to the present', async () => {
    const { world, sqlite, forget, of } = await watchedWorld();
    await world.call('pause', {});
    sqlite.exec(`with recursive n(i) as (select 1 union all select i + 1 from n where i < 35000)
      insert into events (time, type, actor, message, pool)
      select ${world.clock.now()}, 'node.pending', 'muster', '', iif(i % 7000 = 0, 'other', 'cpu') from n`);
    forget();
    const seen = await follow(world, { after: '0', pool: 'other' });
    await world.call('scale', { pool: 'other', count: 2 });
    await world.run(SECOND);
    const searches = () => of('events').filter(({ sql }) => sql.includes('"pool" in'));
    expect(searches()).toHaveLength(4);
    const stored = sqlite.prepare("select seq from events where pool = 'other' order by seq").pluck().all();
    expect(seen.map(({ id }) => id)).toEqual(stored);

    forget();
    await world.call('scale', { pool: 'cpu', count: 1 });
    await world.run(MINUTE);
    expect(searches()).toEqual([]);
  });
});

it('shares a plan between 64 demands that come at once, and answers each with its own part', async () => {
  const { world, forget, of } = await watchedWorld();
  const put = (index: number) =>
    world.muster.call('putDemand', ADMIN, { source: `s${index}`, tasks: [{ id: `t${index}`, cpu: 1, memory: '1Gi' }] });
  forget();
  const answers = await world.settle(Promise.all(Array.from({ length: 64 }, (_, index) => put(index))));
  expect(answers.map(({ assignments }) => assignments.map(({ task }) => task))).toEqual(
    answers.map((_, index) => [`t${index}`]),
  );
  // Each plan reads every list. So do the loop's plan, and its look for lists that have expired.
  const wholeReads = of('records').filter(({ sql, values }) => sql.startsWith('select *') && `${values}` === 'demand');
  expect(wholeReads.length).toBeGreaterThan(0);
  expect(wholeReads.length).toBeLessThanOrEqual(6);
});

describe('a flood of made-up tokens', () => {
  const made = (index: number, length: number) => String(index).padStart(length, 'a');
  it.each<[string, (world: World, index: number, nodeId: string) => Promise<unknown>]>([
    [
      'keys',
      ({ muster }, index, nodeId) => muster.callAsNode('heartbeat', made(index, 40), { nodeId, status: 'failed' }),
    ],
    [
      'nodes',
      ({ muster }, index) => muster.callAsNode('heartbeat', 'key', { nodeId: made(index, 9), status: 'ready' }),
    ],
    [
      'launches',
      ({ muster }, index) =>
        muster.callAsNode('join', `${made(index, 16)}.${made(index, 43)}`, { instanceId: 'i', key: made(index, 40) }),
    ],
    ['spares', ({ muster }, index, nodeId) => muster.callAsNode('start', made(index, 40), { nodeId })],
    ['issued tokens', ({ muster }, index) => muster.authenticate(`muster_${made(index, 52)}`)],
  ])('for %s is refused in one read, and with no write', async (_, send) => {
    const { world, asked, forget } = await watchedWorld();
    const [node] = await world.grow('cpu', 1);
    forget();
    const flood = Array.from({ length: 300 }, (_, index) =>
      send(world, index, node?.id ?? '').catch(({ code }) => code),
    );
    expect(new Set(await Promise.all(flood))).toEqual(new Set(['unauthenticated']));
    expect(asked).toMatchObject({ reads: 1, writes: 0 });
  });
});

describe('nodes that call at once', () => {
  async function launched(count: number) {
    const watched = await watchedWorld();
    const { world } = watched;
    world.onAgent = (agent) => Object.assign(agent, { silent: true });
    await world.call('scale', { pool: 'cpu', count });
    await world.run(5 * SECOND);
    const join = ({ token, instance, key }: Agent, own = key) =>
      world.muster.callAsNode('join', token, { instanceId: instance.id, key: own });
    watched.forget();
    return { ...watched, agents: [...world.agents.values()], join };
  }

  it('join and register with one statement each, and a few for all', async () => {
    const { world, asked, agents, join } = await launched(200);
    const boot = async (agent: Agent) => {
      const { nodeId } = await join(agent);
      return world.muster.callAsNode('heartbeat', agent.key, { nodeId, status: 'ready' });
    };
    const replies = await world.settle(Promise.all(agents.map(boot)));
    expect(replies.map(({ state }) => state)).toEqual(Array(200).fill('registered'));
    expect(asked.queries.length).toBeLessThan(200 + 150);
  });

  it('are refused one by one, and of two that claim the same instance only the first joins', async () => {
    const { world, agents, join } = await launched(2);
    const [first, second] = agents as [Agent, Agent];
    const joins = [join(first), join(first, 'r'.repeat(40)), join(second)];
    const outcomes = joins.map((each) =>
      each.then(
        () => 'joined',
        ({ message }) => message,
      ),
    );
    expect(await world.settle(Promise.all(outcomes))).toEqual([
      'joined',
      expect.stringContaining('already joined'),
      'joined',
    ]);
  });
});

describe('a heartbeat with no news', () => {
  /** One node, whose heartbeats the test sends, and two replicas that have each answered it. */
  async function quietNode() {
    const watched = await watchedWorld({ replicas: 2 });
    const { world } = watched;
    const [node] = await world.grow('cpu', 1);
    const id = node?.id as string;
    const agent = Object.assign(world.agentOf(node ?? {}), { silent: true });
    await world.run(SECOND);
    const [near, far] = world.replicas as [Replica, Replica];
    const beat = ({ muster }: Replica, more = {}, key = agent.key) =>
      muster.callAsNode('heartbeat', key, { nodeId: id, status: 'ready', busy: false, ...more });
    for (const replica of [near, far]) await beat(replica);
    watched.forget();
    return { ...watched, id, near, far, beat };
  }

  it('is answered from memory, and still counts as a sign of life', async () => {
    const { world, asked, id, far, beat } = await quietNode();
    await world.run(500);
    const [reads, sentAt] = [asked.reads, world.clock.now()];
    expect(await beat(far)).toEqual({ state: 'registered', drain: 0, intervalMs: 30_000 });
    expect(asked.reads).toBe(reads);
    await world.run(2 * SECOND);
    expect(Date.parse((await world.node(id)).heartbeatAt ?? '')).toBe(sentAt);
  });

  it('still needs the right key', async () => {
    const { far, beat } = await quietNode();
    await expect(beat(far, {}, 'another key')).rejects.toMatchObject({ code: 'unauthenticated' });
  });

  it('learns of a drain at once, and on another replica as soon as the wake-up arrives', async () => {
    const { world, id, near, far, beat } = await quietNode();
    await world.call('drainNode', { id });
    expect(await beat(near)).toMatchObject({ state: 'draining', drain: 1 });
    await world.run(1);
    expect(await beat(far)).toMatchObject({ state: 'draining', drain: 1 });
  });

  it('is news again once another replica has heard otherwise', async () => {
    const { world, id, near, far, beat } = await quietNode();
    await world.settle(beat(near, { busy: true }));
    await world.run(1);
    await world.settle(beat(far));
    expect((await world.node(id)).busy).toBeUndefined();
  });

  it('learns of a drain whose commit seemed to fail', async () => {
    const { world, id, near, beat } = await quietNode();
    near.mishap = 'lose the reply';
    await expect(world.call('drainNode', { id })).rejects.toMatchObject({ code: 'unavailable' });
    expect(await beat(near)).toMatchObject({ state: 'draining' });
  });

  it('learns of a new interval', async () => {
    const { world, near, beat } = await quietNode();
    await world.reload((config) => Object.assign(config, { timing: { heartbeat: '10s' } }));
    expect(await beat(near)).toMatchObject({ intervalMs: 10_000 });
  });

  it('is not answered from memory while wake-ups may be lost', async () => {
    const { world, far, beat } = await quietNode();
    world.database.down = true;
    await expect(beat(far)).rejects.toMatchObject({ code: 'unavailable' });
  });
});

describe('leases', () => {
  const clouds = { a: {}, b: {}, c: {}, d: {}, e: {} };
  const holders = (world: World) =>
    world.sqlite
      .prepare<[], string>("select holder from leases where name not like 'replica:%' order by name")
      .pluck()
      .all();
  const shares = (world: World) => {
    const all = holders(world);
    return [...new Set(all)].map((holder) => holder && all.filter((each) => each === holder).length).sort();
  };

  it('are shared out evenly, and again as replicas join, stop and die', async () => {
    const world = await createWorld({ config: { pools: POOLS }, clouds, replicas: 2 });
    await world.run(SECOND);
    expect(shares(world)).toEqual([3, 3]);

    const before = holders(world);
    const third = world.spawn();
    await world.run(SECOND);
    expect(shares(world)).toEqual([2, 2, 2]);
    expect(holders(world).filter((holder, at) => holder !== before[at])).toHaveLength(2);

    const fourth = world.spawn();
    await world.run(SECOND);
    expect(shares(world)).toEqual([1, 1, 2, 2]);
    const settled = holders(world);
    await world.run(10 * MINUTE);
    expect(holders(world)).toEqual(settled);

    await world.settle(third.muster.stop());
    await world.run(SECOND);
    expect(shares(world)).toEqual([2, 2, 2]);
    fourth.crash();
    await world.run(21 * SECOND);
    expect(shares(world)).toEqual([3, 3]);
  });

  it('are handed over only once the launch in flight has been answered', async () => {
    const world = await createWorld({ config: { pools: POOLS }, replicas: 2 });
    await world.settle((world.replicas[1] as Replica).muster.stop());
    await world.run(5 * SECOND);
    world.model.faults.add({ kind: 'slow', on: 'launch', ms: 8 * SECOND });
    await world.call('scale', { pool: 'cpu', count: 1 });
    await world.run(SECOND);
    world.spawn();
    await world.run(5 * SECOND);
    expect(shares(world)).toEqual([2]);
    await world.run(3 * SECOND);
    expect(shares(world)).toEqual([1, 1]);
    expect(await world.nodes()).toMatchObject([{ instanceId: world.model.all[0]?.id }]);
    expect(world.model.callCount('launch')).toBe(1);
  });
});

describe('the statements of a fleet’s life', () => {
  const HISTORY =
    /^SCAN (nodes|instances|events|orders|charges|launches|requests|heartbeats)\b(?: USING (?:COVERING )?INDEX (\w+))?/;

  it('never scan history', async () => {
    const { world, sqlite, asked, forget } = await watchedWorld({
      config: { pools: { cpu: { maxNodes: 9, maxAge: '1d', idleTimeout: '1h', busyFrom: 'claims', machines } } },
    });
    forget();
    const [node] = await world.grow('cpu', 3);
    const { host } = world.muster;
    // As the Kubernetes integration looks for the nodes that have left Nodes behind.
    for (const keys of [['a'], ['a', 'b', 'c']]) await host.read((view) => endedNodes(view, [...keys, 'muster://d']));
    await world.call('putDemand', { source: 'queue', tasks: [{ cpu: 2, memory: '1Gi', count: 4 }] });
    await world.call('deleteNode', { id: node?.id ?? '' });
    await world.reload(({ pools }) =>
      Object.assign(pools.cpu, { bootstrap: { steps: [{ name: 'new', run: 'true' }] } }),
    );
    await world.run(10 * MINUTE);
    await world.call('setSize', { pool: 'cpu', desired: 0 });
    await world.run(10 * MINUTE);

    const partial = sqlite
      .prepare("select name from sqlite_master where type = 'index' and sql like '% where %'")
      .pluck()
      .all();
    const scans = [...new Map(asked.queries.map(({ sql, values }) => [sql, values]))].flatMap(([sql, values]) => {
      // These read a few rows at one end of the table.
      if (!/^(select|update|delete)/.test(sql) || /from "\w+" order by "seq"( desc)? limit /.test(sql)) return [];
      const plan = sqlite.prepare<unknown[], { detail: string }>(`explain query plan ${sql}`).all(values);
      const isScan = ({ detail }: { detail: string }) =>
        HISTORY.test(detail) && !partial.includes(HISTORY.exec(detail)?.[2]);
      return plan.filter(isScan).map(({ detail }) => `${detail}: ${sql}`);
    });
    expect(scans).toEqual([]);
  });

  it('go through history at most once for a search, and not once for each row', async () => {
    const { world, sqlite, asked, forget } = await watchedWorld();
    const [node] = await world.grow('cpu', 2);
    forget();
    for (const state of [undefined, 'all', 'terminated'] as const)
      for (const orderBy of ['createdAt desc', 'name', 'pool', 'state desc'] as const)
        await world.call('listNodes', { state, orderBy, search: '10.0', pool: 'cpu' });
    await world.call('listNodes', { lostWithin: '1h', search: 'vm-' });
    for (const filter of ['node=cpu-*', 'node!=cpu-*', `node=${node?.name}`, 'type=node.* time>1h', 'request=r'])
      await world.call('listAudit', { filter });
    await world.call('getCost', { by: 'annotation:job' });

    const nested = asked.queries.flatMap(({ sql, values }) => {
      const plan = sqlite
        .prepare<unknown[], { id: number; parent: number; detail: string }>(`explain query plan ${sql}`)
        .all(values);
      const forEachRow = plan.filter(({ detail }) => detail.startsWith('CORRELATED')).map(({ id }) => id);
      const isNested = plan.some(({ parent, detail }) => forEachRow.includes(parent) && HISTORY.test(detail));
      return isNested ? sql : [];
    });
    expect(nested).toEqual([]);
  });

  it('read a pool’s nodes in parts, and miss none', async () => {
    const { world, sqlite, forget, of } = await watchedWorld({ config: { pools: { cpu: { maxNodes: 5001 } } } });
    await world.call('pause', {});
    await world.call('scale', { pool: 'cpu', count: 5001 });
    forget();
    const nodes = await world.muster.host.read((view) => view.liveNodes());
    expect(nodes.map(({ id }) => id)).toEqual(sqlite.prepare('select id from nodes order by seq desc').pluck().all());
    expect(Math.max(...of('nodes').map(({ rows }) => rows))).toBe(5000);
  });

  it('compare a listing with the ledger a page at a time, and find a loss on the last page', async () => {
    const { world, forget, of } = await watchedWorld({
      config: {
        provisioners: { a: { rateLimits: { instances: { burst: 5000, perSecond: 2 } } } },
        pools: { cpu: { maxNodes: 2100, registerOn: 'running' } },
      },
    });
    world.onAgent = (agent) => Object.assign(agent, { refused: 'It runs no agent' });
    await world.call('scale', { pool: 'cpu', count: 2100 });
    await world.until('all to register', async () => (await world.pool()).counts.registered === 2100, 2 * MINUTE);
    forget();
    const last = world.model.all.at(-1)?.id as string;
    world.model.preempt(last);
    await world.until('the loss to be seen', async () => (await world.node(last)).state === 'terminated', MINUTE);
    expect(Math.max(...of('instances').map(({ rows }) => rows))).toBe(2000);
    expect((await world.call('listOrphans', {})).orphans).toEqual([]);
  });
});
