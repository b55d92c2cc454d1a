import { describe, expect, it } from 'vitest';
import type { SimCloudOptions } from '../support/world/cloud.js';
import { buildWorld, createWorld, MINUTE, SECOND, type World } from '../support/world.js';

const pool = 'cpu';

async function start(cloud: SimCloudOptions = {}, cpu: object = {}) {
  const config = { provisioners: { a: { zones: ['z1', 'z2'] } }, pools: { cpu: { maxNodes: 10, ...cpu } } };
  const world = await createWorld({ clouds: { a: cloud }, config });
  await world.run(SECOND);
  return world;
}

const places = async (world: World) =>
  (await world.nodes()).map((node) => `${node.provisioner} ${node.market} ${node.zone}`);
const registered = (world: World, count: number, within?: number) =>
  world.until(`${count} registered`, async () => (await world.pool()).counts.registered === count, within);

describe('batches', () => {
  it('sends a lone request at once, and what arrives during that call shares the next', async () => {
    const world = await start();
    const askedAt = world.clock.now();
    for (let request = 0; request < 6; request++) {
      await world.call('scale', { pool, count: 1 });
      await world.run(20);
    }
    await registered(world, 6);
    const launches = world.model.calls.filter((call) => call.operation === 'launch');
    expect(launches.map(({ at }) => at - askedAt)).toEqual([0, 300]);
  });

  it.each([
    ['inline mode', { bootstrap: { mode: 'inline' }, registerOn: 'running' }],
    ['batch: false', { bootstrap: { batch: false } }],
  ])('launches one node at a time with %s, within the rate limit', async (_, cpu) => {
    const world = await start({}, cpu);
    await world.grow(pool, 10);
    const times = world.model.calls.filter((call) => call.operation === 'launch').map(({ at }) => at);
    expect(times).toHaveLength(10);
    expect(times[9] - times[0]).toBeGreaterThanOrEqual(2500);
  });

  it('waits as long as Retry-After says, for the whole provisioner', async () => {
    const world = await start();
    world.model.faults.add({ kind: 'throttle', on: 'launch', retryAfterMs: 2 * MINUTE });
    await world.grow(pool, 2);
    const index = world.model.calls.findIndex((call) => call.fault === 'throttle');
    expect(world.model.calls[index + 1].at - world.model.calls[index].at).toBeGreaterThanOrEqual(2 * MINUTE);
    expect(await places(world)).toEqual(Array(2).fill('a on-demand z1'));
  });
});

describe('fallback', () => {
  const machines = ['spot', 'on-demand'].map((market) => ({ provisioner: 'a', type: 'small', market }));

  it('moves the same nodes at once to the next zone and machine, and leaves a benched one alone', async () => {
    const world = await start({}, { machines });
    world.model.setStock(1, { market: 'spot', zone: 'z1' });
    world.model.setQuota(1, { market: 'spot', zone: 'z2' });
    const { nodes } = await world.call('scale', { pool, count: 4 });
    await world.run(SECOND);
    expect(await places(world)).toEqual(['a spot z1', 'a spot z2', 'a on-demand z1', 'a on-demand z1']);
    expect((await world.nodes()).map(({ id }) => id)).toEqual(nodes.map(({ id }) => id));
    expect((await world.pool()).problems.map(({ code }) => code)).toEqual(['capacity', 'quota']);
    await world.grow(pool, 1);
    expect(world.model.callCount('launch')).toBe(4);
    expect(new Set(world.model.all.map(({ key }) => key)).size).toBe(4);
  });

  it('moves waiting nodes from under a lowered cap, and has those that cannot move say why', async () => {
    const on = (type: string, gpu: number, cpu: number) => ({ provisioner: 'a', type, gpu, cpu });
    const world = await start({}, { machines: [on('gpu', 1, 2), on('plain', 0, 4)] });
    await world.call('pause', {});
    await world.call('scale', { pool, count: 2 });
    await world.reload(({ provisioners }) => Object.assign(provisioners.a, { maxGpus: 0, maxCpus: 6 }));
    await world.call('resume', {});
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([
      { state: 'registered', type: 'plain' },
      { state: 'pending', message: expect.stringMatching(/^provisioners.a.maxGpus leaves no room .*maxCpus/) },
    ]);
    await world.reload(({ provisioners }) => (provisioners.a.maxGpus = 1));
    await registered(world, 2, MINUTE);
  });

  it('settles an unknown launch before it falls back', async () => {
    const world = await start({ listLagMs: 4 * MINUTE, replay: 'never', maxBatch: 1 }, { machines, maxNodes: 1 });
    world.model.faults.add({ kind: 'lost-reply', on: 'launch' });
    await world.grow(pool, 1);
    expect([world.model.callCount('launch'), await places(world)]).toEqual([1, ['a spot z1']]);
  });

  it("takes a repeat's error as proof of nothing", async () => {
    const world = await start({ listLagMs: 2 * MINUTE }, { machines, maxNodes: 1 });
    world.model.faults.add({ kind: 'lost-reply', on: 'launch' }, { kind: 'auth', on: 'launch', times: 5 });
    await world.grow(pool, 1);
    expect([world.model.faults.fired.auth, world.model.all.length]).toEqual([5, 1]);
  });

  it("takes a repeat's failed operation as no proof against a first attempt that comes late", async () => {
    const world = await start({ operationMs: SECOND }, { maxNodes: 1 });
    world.model.setStock(0, { zone: 'z1' });
    world.model.faults.add({ kind: 'late', on: 'launch', ms: 40 * SECOND });
    await world.call('scale', { pool, count: 1 });
    await world.run(30 * SECOND);
    expect(world.clouds.a.operations).toMatchObject([{ launched: { shortfall: 'capacity' } }]);
    world.model.setStock(1, { zone: 'z1' });
    await registered(world, 1);
    await world.run(MINUTE);
    expect([world.model.peak(), await places(world)]).toEqual([1, ['a on-demand z1']]);
  });

  it('launches again only when a listing proves that the first call never arrived', async () => {
    const world = await start({ replay: 'never', maxBatch: 1 });
    world.model.faults.add({ kind: 'fail', on: 'launch' });
    await world.call('scale', { pool, count: 1 });
    await world.run(6 * MINUTE);
    expect(world.model.callCount('launch')).toBe(1);
    await registered(world, 1, 2 * MINUTE);
  });

  it('shows an auth error with a remedy, does not spin, and tries again on a reload', async () => {
    const world = await start();
    world.model.faults.add({ kind: 'auth', on: 'launch', probability: 1 });
    await world.call('scale', { pool, count: 3 });
    await world.run(10 * MINUTE);
    expect(world.model.callCount('launch')).toBe(8);
    expect((await world.pool()).problems[0]).toMatchObject({
      code: 'auth',
      provisioner: 'a',
      remedy: expect.stringContaining('credentials'),
    });
    world.model.faults.clear();
    await world.reload();
    await registered(world, 3, 30 * SECOND);
  });

  it('goes round a cloud that cannot be listed, and is not held up by one that hangs', async () => {
    const on = (provisioner: string) => ({ provisioner, type: 'small' });
    const pools = { cpu: { maxNodes: 5, machines: [on('a'), on('c')] }, gpu: { maxNodes: 5, machines: [on('b')] } };
    const world = await buildWorld({ clouds: { a: {}, b: {}, c: {} }, config: { pools } });
    world.clouds.a.model.faults.add({ kind: 'auth', probability: 1 });
    world.clouds.b.model.faults.add({ kind: 'slow', on: 'launch', probability: 1, ms: 30 * MINUTE });
    await world.start();
    await world.call('scale', { pool: 'gpu', count: 2 });
    await world.call('scale', { pool, count: 2 });
    await registered(world, 2, 20 * SECOND);
    expect((await world.nodes({ pool })).map(({ provisioner }) => provisioner)).toEqual(['c', 'c']);
  });

  it('sends new nodes elsewhere while a zone gives no answers', async () => {
    const world = await start();
    world.model.faults.add({ kind: 'fail', on: 'launch', probability: 1 });
    await world.call('scale', { pool, count: 1 });
    await world.run(MINUTE);
    world.model.faults.clear();
    expect(await world.grow(pool, 1)).toMatchObject([{ zone: 'z2' }]);
  });

  it('times out a launch that the cloud accepted and never finishes', async () => {
    const world = await start({ operationMs: 30 * MINUTE });
    const { nodes } = await world.call('scale', { pool, count: 1 });
    await world.run(16 * MINUTE);
    expect(await world.node(nodes[0].id)).toMatchObject({ state: 'terminating', reason: 'registration_timeout' });
  });

  it('deletes an instance that never started, then launches the same node elsewhere', async () => {
    const world = await start();
    const { nodes } = await world.call('scale', { pool, count: 1 });
    await world.run(SECOND);
    world.model.fail(world.model.all[0].id, 'NoCapacity');
    await registered(world, 1);
    expect(await world.nodes()).toMatchObject([{ id: nodes[0].id, zone: 'z2' }]);
    expect(world.model.peak()).toBe(1);
  });
});

describe.each<[string, SimCloudOptions]>([
  ['a batch call', {}],
  ['a long operation', { operationMs: 20 * SECOND }],
  ['names as keys', { replay: 'while-alive', maxBatch: 1 }],
  ['no key', { replay: 'never', maxBatch: 1 }],
])('a cloud with %s', (_, cloud) => {
  it.each([0, 200, 400])('finds the first instances after a crash %i ms into the launch', async (ms) => {
    const world = await start({ ...cloud, listLagMs: MINUTE });
    await world.call('scale', { pool, count: 3 });
    await world.run(ms);
    await world.restart();
    await registered(world, 3);
    expect(world.model.all).toHaveLength(3);
  });

  it('deletes what appears after a teardown during the launch', async () => {
    const world = await start({ ...cloud, listLagMs: MINUTE, lookupLagMs: MINUTE });
    world.model.faults.add({ kind: 'late', on: 'launch', ms: 50 * SECOND });
    await world.call('scale', { pool, count: 1 });
    await world.run(100);
    expect(await world.call('setSize', { pool, desired: 0 })).toMatchObject({
      counts: { terminating: 1 },
      headroom: 9,
    });
    await world.until('the slot', async () => (await world.nodes()).length === 0);
    expect([world.model.all.length, world.model.liveCount()]).toEqual([1, 0]);
  });

  it('deletes a partial gang before the whole gang falls back', async () => {
    const world = await start(cloud);
    world.model.setStock(2, { zone: 'z1' });
    await world.grow(pool, 4, { gang: true });
    expect(await places(world)).toEqual(Array(4).fill('a on-demand z2'));
    expect(world.model.peak()).toBe(4);
    expect([...world.agents.values()].filter((agent) => agent.nodeId)).toHaveLength(4);
  });

  it('builds one of two gangs that compete for too little stock', async () => {
    const world = await start(cloud);
    world.model.setStock(5);
    const first = await world.call('scale', { pool, count: 4, gang: true });
    const second = await world.call('scale', { pool, count: 4, gang: true });
    await world.run(150 * SECOND);
    expect((await world.call('getRequest', { id: first.id })).state).toBe('ready');
    expect(world.model.liveCount()).toBe(4);
    for (const { id } of first.nodes) await world.call('deleteNode', { id });
    await world.until('the second', async () => (await world.call('getRequest', { id: second.id })).state === 'ready');
  });
});

describe('joining', () => {
  const bootstrap = { credentials: { depot: { env: 'DEPOT' } } };
  const open = () =>
    createWorld({ env: { DEPOT: 'canary-depot-token' }, config: { pools: { cpu: { maxNodes: 5, bootstrap } } } });

  it('gives each instance its credentials once, and keeps them and the token out of the ledger', async () => {
    const world = await open();
    world.onAgent = (agent) => (agent.silent = true);
    world.model.faults.add({ kind: 'slow', on: 'launch', ms: 500 });
    await world.call('scale', { pool, count: 2 });
    await world.run(SECOND, () => world.agents.size > 0);
    const [{ token, key, instance }] = world.agents.values();
    const join = (input: object, bearer = token) =>
      world.settle(world.muster.callAsNode('join', bearer, { instanceId: instance.id, key, ...input }));

    await expect(join({})).rejects.toMatchObject({ code: 'retry_later' });
    const whileOpen = world.sqlite.serialize();
    await world.run(SECOND);
    const joined = await join({});
    expect(atob(joined.credentials.depot)).toBe('canary-depot-token');
    expect(await join({})).toEqual(joined);
    await expect(join({ key: 'another'.repeat(6) })).rejects.toThrow('already joined');
    await expect(join({ instanceId: 'vm-of-another' })).rejects.toMatchObject({ code: 'forbidden' });
    await expect(join({}, `${token}x`)).rejects.toMatchObject({ code: 'unauthenticated' });
    await world.settle(world.muster.callAsNode('heartbeat', key, { nodeId: joined.nodeId, status: 'ready' }));
    await expect(join({})).rejects.toThrow('its boot has ended');

    for (const secret of [token as string, key, 'canary-depot-token']) {
      expect([whileOpen.includes(secret), world.sqlite.serialize().includes(secret)]).toEqual([false, false]);
    }
    expect(world.sqlite.prepare('select request from launches').pluck().all()).toEqual([null]);
  });

  it('keeps the slot of a node that comes too late, refuses its join, and deletes it', async () => {
    const world = await open();
    Object.assign(world.model.behaviour, { bootMs: 16 * MINUTE, deleteMs: MINUTE });
    const { id, nodes } = await world.call('scale', { pool, count: 1 });
    await world.run(SECOND);
    world.model.faults.add({ kind: 'fail', on: 'remove', probability: 1 });
    await world.run(17 * MINUTE);
    expect(await world.node(nodes[0].id)).toMatchObject({ state: 'terminating', reason: 'registration_timeout' });
    expect([...world.agents.values()][0].refused).toContain('it is terminating');
    expect((await world.call('getRequest', { id })).state).toBe('failed');
    expect((await world.pool()).problems).toMatchObject([{ code: 'removal_failed' }]);
    world.model.faults.clear();
    await world.until('its deletion', () => world.model.all[0].state === 'gone');
  });
});
