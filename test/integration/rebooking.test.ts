import { describe, expect, it } from 'vitest';
import { SMALL, startPool } from '../support/callers.js';
import { buildWorld, type Document, HOUR, MINUTE } from '../support/world.js';

const pool = 'cpu';

/** Eight of a machine with 2 CPUs, a GPU and a price of $0.125 fill each of these caps exactly. */
const CAPS: [path: string, key: string, cpu: Document, config: Document][] = [
  ['provisioners.a.maxCpus', 'cpu', {}, { provisioners: { a: { maxCpus: 16 } } }],
  ['provisioners.a.maxGpus', 'gpu', {}, { provisioners: { a: { maxGpus: 8 } } }],
  ['pools.cpu.maxCostPerHour', 'costPerHour', { maxCostPerHour: 1 }, {}],
  ['limits.maxCostPerHour', 'costPerHour', {}, { limits: { maxCostPerHour: 1 } }],
];

it.each(CAPS)('under %s, spares whose machine has doubled serve half as many', async (_, key, cpu, config) => {
  const machines = [{ ...SMALL, gpu: 1, costPerHour: 0.125 }];
  const { world, serving } = await startPool({ machines, warm: 8, ...cpu }, config);
  await world.until('the spares to stop', async () => (await world.nodes({ state: 'stopped' })).length === 8);
  await world.reload((file) => (file.pools.cpu.machines[0][key] *= 2));
  await world.call('setSize', { pool, desired: 8 });
  await world.run(HOUR);
  expect((await serving()).length).toBeGreaterThan(0);
  expect((await serving()).length).toBeLessThanOrEqual(4);
});

it('a spare is booked at the price of its start, though no cap counts that', async () => {
  const { world } = await startPool({ warm: 2 });
  await world.run(10 * MINUTE);
  await world.reload((file) => (file.pools.cpu.machines[0].costPerHour = 3));
  await world.run(10 * MINUTE);
  expect(await world.grow(pool, 2)).toMatchObject([{ costPerHour: 3 }, { costPerHour: 3 }]);
});

describe.each(CAPS)('under %s, eight waiting nodes whose machine has changed', (path, key, cpu, config) => {
  async function reloadedTimes(factor: number) {
    const machines = [{ ...SMALL, gpu: 1, costPerHour: 0.125 }];
    const { world } = await startPool({ machines, ...cpu }, config);
    await world.call('pause', {});
    await world.call('scale', { pool, count: 8 });
    await world.reload((file) => (file.pools.cpu.machines[0][key] *= factor));
    await world.call('resume', {});
    await world.run(10 * MINUTE);
    return world;
  }

  it.each([
    [32, 0],
    [3, 2],
    [2, 4],
  ])('by a factor of %i launch the %i that fit', async (factor, fit) => {
    expect((await reloadedTimes(factor)).model.all).toHaveLength(fit);
  });

  it('keep their slots where they do not fit, and name the cap', async () => {
    const world = await reloadedTimes(2);
    const messages = (await world.nodes({ state: 'pending' })).map(({ message }) => message);
    expect(messages).toEqual(Array(4).fill(expect.stringContaining(path)));
  });

  it('all launch once it has changed back', async () => {
    const world = await reloadedTimes(32);
    await world.reload((file) => (file.pools.cpu.machines[0][key] /= 32));
    await world.run(10 * MINUTE);
    expect(await world.pool()).toMatchObject({ counts: { registered: 8 }, headroom: 0 });
  });
});

describe('a booking', () => {
  it("follows the catalog's price while the node waits for stock", async () => {
    const clouds = { a: { offers: { small: { costPerHour: 0.1 } } } };
    const machines = [{ provisioner: 'a', type: 'small' }];
    const { world } = await startPool({ machines, maxCostPerHour: 1 }, { timing: { poll: '10m' } }, { clouds });
    world.model.setStock(0);
    await world.run(MINUTE);
    await world.call('scale', { pool, count: 8 });
    world.clouds.a.offers.small = { costPerHour: 0.5 };
    await world.until('the new price', async () => (await world.pool()).machines[0].costPerHour === 0.5, 30 * HOUR);
    world.model.setStock(99);
    await world.run(HOUR);
    expect(world.model.all).toHaveLength(2);
  });

  it('follows a lower price too', async () => {
    const { world } = await startPool();
    await world.call('pause', {});
    await world.call('scale', { pool, count: 1 });
    await world.reload((file) => (file.pools.cpu.machines[0].costPerHour = 0.05));
    await world.call('resume', {});
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'registered', costPerHour: 0.05 }]);
  });

  it('stays as it was for a node that has launched', async () => {
    const { world } = await startPool({ maxCostPerHour: 1 });
    await world.grow(pool, 1);
    await world.reload((file) => (file.pools.cpu.machines[0].costPerHour = 3));
    await world.run(10 * MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'registered', costPerHour: 0.1 }]);
  });

  it('never lets half a gang launch', async () => {
    const { world } = await startPool({}, { provisioners: { a: { maxCpus: 16 } } });
    await world.call('pause', {});
    await world.call('scale', { pool, count: 8, gang: true });
    await world.reload((file) => (file.pools.cpu.machines[0].cpu = 4));
    await world.call('resume', {});
    await world.run(10 * MINUTE);
    expect(world.model.all).toEqual([]);
  });
});

describe.each([
  ['limits.maxCostPerHour', (file: Document) => (file.limits = { maxCostPerHour: 100 })],
  ['provisioners.a.maxCpus', (file: Document) => (file.provisioners.a.maxCpus = 100)],
  ['provisioners.a.maxGpus', (file: Document) => (file.provisioners.a.maxGpus = 100)],
])('when %s is added over nodes of unknown size and price', (limitedBy, addCap) => {
  async function start() {
    const unknown = { maxNodes: 5, machines: [{ provisioner: 'a', type: 'mystery' }] };
    const { world } = await startPool({ machines: [{ ...SMALL, gpu: 1 }] }, { pools: { unknown } });
    await world.grow('unknown', 5);
    await world.reload(addCap);
    await world.run(MINUTE);
    return world;
  }

  it('they leave no room under it', async () => {
    const refusal = (await start()).call('scale', { pool, count: 1 });
    await expect(refusal).rejects.toMatchObject({ code: 'cap_reached', details: { limitedBy } });
  });

  it('the pools that it holds back say so', async () => {
    const { problems } = await (await start()).pool(pool);
    expect(JSON.stringify(problems)).toContain(limitedBy);
  });

  it('there is room again once they have gone', async () => {
    const world = await start();
    await world.call('setSize', { pool: 'unknown', desired: 0 });
    await world.run(5 * MINUTE);
    expect(await world.call('scale', { pool, count: 1 })).toMatchObject({ granted: 1 });
  });
});

describe('a money cap', () => {
  const config = { pools: { cpu: { maxNodes: 5, maxCostPerHour: 1 } } };

  it('refuses for good a machine that the catalog has no price for', async () => {
    const world = await buildWorld({ config });
    await world.start();
    await world.run(MINUTE);
    await expect(world.call('scale', { pool, count: 1 })).rejects.toMatchObject({
      code: 'cap_reached',
      details: { limitedBy: 'pools.cpu.maxCostPerHour' },
    });
  });

  it('asks for a retry while the catalog has yet to answer', async () => {
    const world = await buildWorld({ config, clouds: { a: { offers: { small: { costPerHour: 0.1 } } } } });
    world.model.faults.add({ kind: 'slow', on: 'catalog', ms: 30_000 });
    await world.start();
    await expect(world.call('scale', { pool, count: 1 })).rejects.toMatchObject({ code: 'retry_later' });
    await world.run(MINUTE);
    expect(await world.call('scale', { pool, count: 1 })).toMatchObject({ granted: 1 });
  });
});
