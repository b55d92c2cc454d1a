import { describe, expect, it } from 'vitest';
import { ADMIN, createWorld, MINUTE } from '../support/world.js';

const pool = 'cpu';
const start = (cpu: object = {}, rest: object = {}) =>
  createWorld({ config: { pools: { cpu: { maxNodes: 5, ...cpu } }, ...rest } });

describe('scale', () => {
  it('grants what fits, names the cap, and refuses when nothing does', async () => {
    const world = await start();
    expect(await world.call('scale', { pool, count: 3 })).toMatchObject({
      granted: 3,
      limitedBy: undefined,
      state: 'pending',
    });
    expect(await world.call('scale', { pool, count: 3 })).toMatchObject({
      requested: 3,
      granted: 2,
      limitedBy: 'pools.cpu.maxNodes',
    });
    await expect(world.call('scale', { pool, count: 1 })).rejects.toMatchObject({
      code: 'cap_reached',
      message: 'The pool cpu has no room: pools.cpu.maxNodes is 5, with 5 in use',
    });
    expect(await world.pool()).toMatchObject({ desired: 5, headroom: 0, counts: { pending: 5 } });
    const { events } = await world.call('listAudit', { filter: 'type=scale.*' });
    expect(events.map(({ type, actor, details }) => [type, actor, details?.granted])).toEqual([
      ['scale.refused', 'admin', '0'],
      ['scale.granted', 'admin', '2'],
      ['scale.granted', 'admin', '3'],
    ]);
  });

  it('grants exactly the cap to a burst, in one launch', async () => {
    const world = await start({ maxNodes: 25 });
    await world.run(MINUTE);
    const burst = Array.from({ length: 300 }, () => world.muster.call('scale', ADMIN, { pool, count: 1 }));
    const answers = await world.settle(Promise.allSettled(burst));
    expect(answers.filter(({ status }) => status === 'fulfilled')).toHaveLength(25);
    await world.run(MINUTE);
    expect([world.model.peak(), world.model.callCount('launch')]).toEqual([25, 1]);
  });

  it('counts draining and terminating nodes', async () => {
    const world = await start({ maxNodes: 2 });
    const [first, second] = await world.grow(pool, 2);
    world.model.behaviour.deleteMs = 10 * MINUTE;
    await world.call('claimNode', { id: first.id, claim: 'job' });
    for (const { id } of [first, second]) await world.call('deleteNode', { id });
    await world.run(MINUTE);
    expect((await world.pool()).counts).toEqual({ pending: 0, registered: 0, draining: 1, terminating: 1 });
    await expect(world.call('scale', { pool, count: 1 })).rejects.toMatchObject({ code: 'cap_reached' });
    await world.run(10 * MINUTE);
    expect(await world.call('scale', { pool, count: 2 })).toMatchObject({ granted: 1 });
  });

  it('shares limits.maxNodes between pools', async () => {
    const world = await createWorld({
      config: { limits: { maxNodes: 6 }, pools: { cpu: { maxNodes: 5 }, gpu: { maxNodes: 5 } } },
    });
    await world.call('scale', { pool, count: 4 });
    expect(await world.call('scale', { pool: 'gpu', count: 4 })).toMatchObject({
      granted: 2,
      limitedBy: 'limits.maxNodes',
    });
    expect(await world.call('setSize', { pool, desired: 9 })).toMatchObject({
      desired: 4,
      limitedBy: 'limits.maxNodes',
    });
  });

  it('takes all or nothing, and changes nothing in a dry run', async () => {
    const world = await start();
    await expect(world.call('scale', { pool, count: 6, allOrNothing: true })).rejects.toMatchObject({
      code: 'cap_reached',
    });
    const events = (await world.call('listAudit', {})).events.length;
    const dry = await world.call('scale', { pool, count: 6, dryRun: true });
    expect(dry).toMatchObject({ granted: 5, nodes: [], dryRun: true, explanation: [{ type: 'small', nodes: 5 }] });
    expect(await world.call('setSize', { pool, desired: 4, dryRun: true })).toMatchObject({ desired: 4 });
    expect(await world.pool()).toMatchObject({ desired: 0, headroom: 5 });
    expect((await world.call('listAudit', {})).events).toHaveLength(events);
  });

  it("repeats a key's first answer, after a crash too, and keeps callers' keys apart", async () => {
    const world = await start();
    const request = { pool, count: 2, idempotencyKey: 'job-1' };
    const first = await world.call('scale', request);
    await world.restart(MINUTE);
    expect(await world.call('scale', request)).toEqual(first);
    await expect(world.call('scale', { ...request, count: 1 })).rejects.toMatchObject({ code: 'idempotency_mismatch' });
    expect((await world.pool()).desired).toBe(2);
    expect((await world.call('scale', request, { name: 'other', role: 'scheduler' })).id).not.toBe(first.id);
  });

  it('gives nodes their names, and frees a name while its old instance is still going', async () => {
    const world = await start();
    world.model.behaviour.deleteMs = 10 * MINUTE;
    const [old] = await world.grow(pool, 2, { names: ['cpu-001', 'cpu-002'] });
    await expect(world.call('scale', { pool, count: 1, names: ['cpu-001'] })).rejects.toMatchObject({
      code: 'name_taken',
    });
    await expect(world.call('scale', { pool, count: 2, names: ['x'] })).rejects.toThrow(
      'names has 1 names, and count is 2',
    );
    await expect(world.call('scale', { pool, count: 2, names: ['x', 'x'] })).rejects.toThrow('names has x twice');
    await world.call('deleteNode', { id: 'cpu-001' });
    const [fresh] = await world.grow(pool, 1, { names: ['cpu-001'] });
    expect((await world.node('cpu-001')).id).toBe(fresh.id);
    expect((await world.node(old.instanceId as string)).state).toBe('terminating');
  });

  it('adds to minNodes', async () => {
    const world = await start({ minNodes: 2 });
    await world.call('scale', { pool, count: 1 });
    expect(await world.pool()).toMatchObject({ desired: 3, counts: { pending: 3 } });
    expect(await world.call('setSize', { pool, desired: 0 })).toMatchObject({ desired: 2 });
  });

  it('holds a token to its role and its pools', async () => {
    const world = await createWorld({ config: { pools: { cpu: { maxNodes: 5 }, gpu: { maxNodes: 5 } } } });
    const [node] = await world.grow('gpu', 1);
    const batch = { name: 'batch', role: 'scheduler', pools: [pool] } as const;
    const forbidden = { code: 'forbidden' };
    await expect(world.call('scale', { pool: 'gpu', count: 1 }, batch)).rejects.toMatchObject(forbidden);
    await expect(world.call('deleteNode', { id: node.id }, batch)).rejects.toMatchObject(forbidden);
    await expect(world.call('pause', {}, batch)).rejects.toMatchObject(forbidden);
    await expect(world.call('pause', {}, { ...batch, role: 'admin' })).rejects.toMatchObject(forbidden);
    expect((await world.call('listNodes', {}, batch)).nodes).toEqual([]);
    expect((await world.call('listPools', {}, batch)).pools.map(({ name }) => name)).toEqual([pool]);
  });
});

describe('caps in money, CPUs and GPUs', () => {
  const offers = { small: { cpu: 2, gpu: 0, costPerHour: 0.1 }, large: { cpu: 8, gpu: 1, costPerHour: 0.3 } };
  const machines = (...types: string[]) => types.map((type) => ({ provisioner: 'a', type }));
  async function priced(cpu: object, config: object = {}) {
    const world = await createWorld({
      clouds: { a: { offers: structuredClone(offers) } },
      config: { ...config, pools: { cpu: { maxNodes: 50, ...cpu } } },
    });
    await world.run(1000);
    return world;
  }

  it.each([
    ['pools.cpu.maxCostPerHour', 3, { maxCostPerHour: 0.9 }, {}],
    ['limits.maxCostPerHour', 2, {}, { limits: { maxCostPerHour: 0.89 } }],
    ['provisioners.a.maxNodes', 4, {}, { provisioners: { a: { maxNodes: 4 } } }],
    ['provisioners.a.maxCpus', 2, {}, { provisioners: { a: { maxCpus: 20 } } }],
    ['provisioners.a.maxGpus', 5, {}, { provisioners: { a: { maxGpus: 5 } } }],
  ])('%s grants %i', async (limitedBy, granted, cpu, config) => {
    const world = await priced({ machines: machines('large'), ...cpu }, config);
    expect(await world.call('scale', { pool, count: 10 })).toMatchObject({ granted, limitedBy });
  });

  it('buys the cheapest machine under that strategy, and says what it passed over', async () => {
    const world = await priced({ strategy: 'cheapest', machines: machines('large', 'small') });
    expect((await world.call('scale', { pool, count: 2, dryRun: true })).explanation).toMatchObject([
      { type: 'small', nodes: 2, costPerHour: 0.2 },
      { type: 'large', nodes: 0, reason: 'A cheaper machine has room' },
    ]);
    expect(await world.grow(pool, 1)).toMatchObject([{ type: 'small', costPerHour: 0.1 }]);
  });

  it('passes the gate again to fall back to a dearer machine, and the rest wait', async () => {
    const world = await priced({ maxCostPerHour: 0.8, machines: machines('small', 'large') });
    world.model.setStock(0, { type: 'small' });
    await world.call('scale', { pool, count: 4 });
    await world.run(MINUTE);
    const nodes = await world.nodes();
    expect(nodes.map(({ type, state }) => `${type} ${state}`)).toEqual([
      'large registered',
      'large registered',
      'small pending',
      'small pending',
    ]);
    expect(nodes[3].message).toMatch(/Out of capacity.*pools\.cpu\.maxCostPerHour leaves no room/);
    expect((await world.call('listAudit', { filter: 'type=node.waiting' })).events).toHaveLength(2);
    world.model.setStock(9, { type: 'small' });
    await world.until('the rest', async () => (await world.pool()).counts.registered === 4);
    expect((await world.pool()).costPerHour).toBe(0.8);
  });

  it('never takes an unknown price as zero, nor lets it block a pool without a money cap', async () => {
    const world = await priced({ maxCostPerHour: 1, machines: machines('unlisted') });
    await expect(world.call('scale', { pool, count: 1 })).rejects.toThrow("the machine's price is not known");
    expect((await world.pool()).problems).toMatchObject([{ code: 'unknown_machine' }]);
    world.model.faults.add({ kind: 'fail', on: 'catalog', probability: 1 });
    await world.reload((config) => delete config.pools.cpu.maxCostPerHour);
    expect(await world.grow(pool, 1)).toHaveLength(1);
  });

  it('counts older nodes against a new money cap', async () => {
    const world = await priced({ machines: machines('unlisted') });
    await world.grow(pool, 3);
    await world.reload(({ pools }) =>
      Object.assign(pools.cpu, { maxCostPerHour: 4, machines: [{ ...pools.cpu.machines[0], costPerHour: 1 }] }),
    );
    expect(await world.call('scale', { pool, count: 5 })).toMatchObject({ granted: 1 });
  });

  it('reports a rise in price, and drains nothing', async () => {
    const world = await priced({ maxCostPerHour: 0.3, machines: machines('small') });
    await world.grow(pool, 3);
    world.clouds.a.offers.small.costPerHour = 0.5;
    await world.run(61 * MINUTE);
    expect((await world.call('listAudit', { filter: 'type=price.rose' })).events).toHaveLength(1);
    expect(await world.pool()).toMatchObject({
      costPerHour: 0.3,
      counts: { registered: 3 },
      machines: [{ costPerHour: 0.5 }],
    });
  });
});

describe('lists', () => {
  it('page by keyset, in any order, while nodes are added', async () => {
    const world = await start({ maxNodes: 50 });
    const names = ['d', 'b', 'e', 'a', 'c'];
    await world.call('scale', { pool, count: 5, names });
    for (const [orderBy, expected] of [
      [undefined, names.toReversed()],
      ['name desc', [...'edcba']],
    ] as const) {
      const seen: string[] = [];
      let pageToken: string | undefined;
      do {
        const page = await world.call('listNodes', { pageSize: 2, pageToken, orderBy });
        seen.push(...page.nodes.map(({ name }) => name));
        pageToken = page.nextPageToken;
        if (orderBy) await world.call('scale', { pool, count: 1, names: [`z${seen.length}`] });
      } while (pageToken);
      expect(seen).toEqual(expected);
    }
    const { nextPageToken: pageToken } = await world.call('listNodes', { pageSize: 1 });
    await expect(world.call('listNodes', { pageToken, orderBy: 'name' })).rejects.toThrow('pageToken');
    await expect(world.call('listAudit', { pageToken: 'nonsense' })).rejects.toThrow('pageToken');
    expect(await world.nodes({ search: '%' })).toEqual([]);
    expect(await world.nodes({ search: 'Z4' })).toContainEqual(expect.objectContaining({ name: 'z4' }));
  });

  it('filter the audit log, and name what is wrong with a filter', async () => {
    const world = await start();
    await world.grow(pool, 1);
    await world.run(10 * MINUTE);
    await world.call('pause', {});
    const types = async (filter: string) =>
      (await world.call('listAudit', { filter, orderBy: 'time asc' })).events.map(({ type }) => type);
    expect(await types('actor!=muster type!=node.*')).toEqual(['scale.granted', 'paused']);
    expect(await types('time>5m')).toEqual(['paused']);
    expect(await types('actor="x\' or 1=1"')).toEqual([]);
    await expect(types('colour=red')).rejects.toThrow('there is no field colour');
    await expect(types('time>soon')).rejects.toThrow('time takes a date');
  });

  it('forget what is older than the retention, and keep what lives', async () => {
    const world = await start({}, { retention: '1h' });
    const [gone, kept] = await world.grow(pool, 2);
    await world.call('deleteNode', { id: gone.id });
    await world.run(90 * MINUTE);
    expect((await world.nodes({ state: 'all' })).map(({ id }) => id)).toEqual([kept.id]);
    expect((await world.call('listAudit', {})).events).toEqual([]);
    expect((await world.call('getRequest', { id: kept.requestId as string })).nodes).toHaveLength(1);
  });
});
