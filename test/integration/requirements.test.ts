import { describe, expect, it } from 'vitest';
import { ASSORTED, ladder, startRequiring } from '../support/catalog.js';
import { buildWorld, type Document, HOUR, MINUTE, type World } from '../support/world.js';

const pool = 'cpu';
const ZONES = { provisioners: { a: { zones: ['z1', 'z2', 'z3'] } } };
const typesOf = (nodes: { type?: string }[]) => nodes.map(({ type }) => type);

/** Refuses the launches for which `isOut` holds, and gives the list of all that are asked for. */
function runOut(world: World, isOut: (request: { type: string; zone: string; market: string }) => boolean) {
  const asked: string[] = [];
  world.clouds.a.onLaunch = (request) => {
    asked.push(request.type);
    world.model.setStock(isOut(request) ? 0 : 1000);
  };
  return asked;
}

describe('a requirement', () => {
  it.each<[Document, string[]]>([
    [{}, ['c7-flex.large', 'c6.large', 'm6.large', 'c6.2xlarge', 'r6.2xlarge']],
    [{ cpu: { min: 4 } }, ['c6.2xlarge', 'r6.2xlarge']],
    [{ cpu: 2, memory: { min: '8Gi' } }, ['m6.large']],
    [{ cpu: { min: 8 }, memory: { max: '16Gi' } }, ['c6.2xlarge']],
    [{ arch: 'arm64' }, ['c7g.large']],
    [{ arch: ['arm64', 'amd64'], memory: '4Gi' }, ['c7g.large', 'c7-flex.large', 'c6.large']],
    [{ types: ['C*'], exclude: ['*-flex.*'] }, ['c6.large', 'c6.2xlarge']],
    [{ types: ['m*', 't*'] }, ['m6.large']],
    [{ types: ['t3*', 'm4.*'] }, ['t3.large', 'm4.large']],
    [{ types: '*.metal' }, ['c6.metal']],
    [{ gpu: { min: 1 } }, ['g6.xlarge', 'g6e.xlarge']],
    [{ gpuModel: ['L4', 'A10G'] }, ['g6.xlarge']],
    [{ gpu: { max: 1 }, cpu: { min: 4 } }, ['c6.2xlarge', 'r6.2xlarge', 'g6.xlarge', 'g6e.xlarge']],
  ])('of %j offers %j', async (require, expected) => {
    expect(await (await startRequiring({ require })).types()).toEqual(expected);
  });

  it('launches its cheapest type', async () => {
    const { world } = await startRequiring({ require: { cpu: { min: 4 } } });
    await world.grow(pool, 2);
    expect(typesOf(world.model.all)).toEqual(['c6.2xlarge', 'c6.2xlarge']);
  });

  it('comes after an earlier entry, however dear that is', async () => {
    const machines = [{ type: 'r6.2xlarge' }, { require: { memory: '4Gi' } }].map((each) => ({
      provisioner: 'a',
      ...each,
    }));
    const { types } = await startRequiring({}, { pool: { machines } });
    expect(await types()).toEqual(['r6.2xlarge', 'c7-flex.large', 'c6.large']);
  });

  it('orders its markets by price, whatever the order of their list', async () => {
    const { offerings } = await startRequiring({ market: ['on-demand', 'spot'], require: { cpu: 8 } });
    expect((await offerings()).map(({ market, costPerHour }) => `${market} ${costPerHour}`)).toEqual([
      'spot 0.16',
      'spot 0.25',
      'on-demand 0.32',
      'on-demand 0.5',
    ]);
  });

  it('takes a smaller type for what a CPU cap leaves', async () => {
    const offers = { big: { ...ASSORTED['c6.2xlarge'], prices: { 'on-demand': 0.01 } }, small: ASSORTED['c6.large'] };
    const { world } = await startRequiring(
      { require: {} },
      { offers, config: { provisioners: { a: { maxCpus: 11 } } } },
    );
    expect(typesOf((await world.call('scale', { pool, count: 5 })).nodes)).toEqual(['big', 'small']);
  });

  it.each<[Document, string]>([
    [{ cpu: { min: 500 }, memory: { min: '16Gi' } }, 'require.cpu rules out the most: 12 of 12'],
    [{ cpu: { min: 4 }, memory: { max: '4Gi' } }, 'require.memory rules out the most: 9 of 12'],
    [{ gpuModel: 'H100' }, 'require.gpuModel rules out the most: 12 of 12'],
    [{ types: 't*' }, 'require.types, which leaves out burstable'],
  ])('of %j matches nothing, and says %j', async (require, text) => {
    const { world } = await startRequiring({ require });
    expect((await world.pool()).problems).toMatchObject([{ code: 'no_match', message: expect.stringContaining(text) }]);
  });

  it('that matches nothing keeps its nodes waiting until it is put right', async () => {
    const { world } = await startRequiring({ require: { cpu: 500 } });
    await world.call('scale', { pool, count: 1 });
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([{ message: expect.stringContaining('require.cpu') }]);
    await world.reload((file) => (file.pools.cpu.machines[0].require.cpu = 8));
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'registered', type: 'c6.2xlarge' }]);
  });

  it('keeps the view of a pool small among 1,000 types', async () => {
    const { world } = await startRequiring({ market: ['spot', 'on-demand'], require: {} }, { offers: ladder(1000) });
    runOut(world, () => true);
    await world.call('scale', { pool, count: 1 });
    await world.run(2 * MINUTE);
    expect(JSON.stringify(await world.pool()).length).toBeLessThan(5000);
    expect((await world.call('scale', { pool, count: 1, dryRun: true })).explanation).toHaveLength(2);
  });

  it('is listed in pages, with each offering once', async () => {
    const { world } = await startRequiring({ require: {} }, { offers: ladder(50), config: ZONES });
    const first = await world.call('listOfferings', { pool });
    const second = await world.call('listOfferings', { pool, pageToken: first.nextPageToken });
    const all = [...first.offerings, ...second.offerings].map(({ type, zone }) => `${type} ${zone}`);
    expect([all.length, new Set(all).size, second.nextPageToken]).toEqual([150, 150, undefined]);
  });
});

describe('a type without a price', () => {
  const offers = { unpriced: { cpu: 2, memory: 4096, gpu: 0, arch: 'amd64' }, priced: ASSORTED['r6.2xlarge'] };

  it('comes last, and shows none', async () => {
    const { offerings } = await startRequiring({ require: {} }, { offers });
    expect((await offerings()).map(({ costPerHour }) => costPerHour)).toEqual([0.5, undefined]);
  });

  it('is never bought under a money cap', async () => {
    const { world } = await startRequiring({ require: {} }, { offers, pool: { maxCostPerHour: 1.2 } });
    expect(typesOf((await world.call('scale', { pool, count: 5 })).nodes)).toEqual(['priced', 'priced']);
  });
});

describe('the catalog', () => {
  it('is waited for by nodes that were granted before it', async () => {
    const machines = [
      { provisioner: 'a', require: { cpu: 8 } },
      { provisioner: 'a', type: 'r6.2xlarge' },
    ];
    const world = await buildWorld({
      clouds: { a: { offers: ASSORTED } },
      config: { pools: { cpu: { maxNodes: 2, machines } } },
    });
    world.model.faults.add({ kind: 'slow', on: 'catalog', ms: 30_000 });
    await world.start();
    expect(typesOf(await world.grow(pool, 1))).toEqual(['c6.2xlarge']);
  });

  it('outlasts a restart while the cloud does not give it', async () => {
    const { world } = await startRequiring({ require: { cpu: 8 } }, { pool: { maxCostPerHour: 1 } });
    world.model.faults.add({ kind: 'fail', on: 'catalog', probability: 1 });
    await world.restart(HOUR);
    expect(typesOf(await world.grow(pool, 1))).toEqual(['c6.2xlarge']);
  });

  it('says why it could never be read', async () => {
    const machines = [{ provisioner: 'a', require: {} }];
    const world = await buildWorld({ config: { pools: { cpu: { maxNodes: 2, machines } } } });
    world.model.faults.add({ kind: 'auth', on: 'catalog', probability: 1 });
    await world.start();
    await world.run(MINUTE);
    expect((await world.pool()).problems).toMatchObject([
      { code: 'no_catalog', message: expect.stringContaining('Refused') },
    ]);
  });

  it('brings a new type within the hour', async () => {
    const { world, types } = await startRequiring({ require: { cpu: 8 } });
    world.clouds.a.offers['c8.2xlarge'] = { ...ASSORTED['c6.2xlarge'], prices: { 'on-demand': 0.2 } };
    await world.run(HOUR);
    expect((await types())[0]).toBe('c8.2xlarge');
  });

  it('keeps a price that the cloud leaves out', async () => {
    const { world, offerings } = await startRequiring({ require: { cpu: 8 } });
    world.clouds.a.offers['c6.2xlarge'].prices = {};
    await world.run(HOUR);
    expect((await offerings())[0]).toMatchObject({ type: 'c6.2xlarge', costPerHour: 0.32 });
  });
});

describe('spot nodes', () => {
  const spot = { market: 'spot', require: {} };

  it('of one request share the four cheapest types, in several zones', async () => {
    const { world } = await startRequiring(spot, { offers: ladder(30), config: ZONES });
    const nodes = await world.grow(pool, 8);
    expect(typesOf(nodes).sort()).toEqual(['t0', 't0', 't1', 't1', 't2', 't2', 't3', 't3']);
    expect(new Set(nodes.map(({ zone }) => zone)).size).toBe(3);
  });

  it('that are asked for one by one are spread too', async () => {
    const { world } = await startRequiring(spot, { offers: ladder(30) });
    for (let made = 0; made < 8; made++) await world.call('scale', { pool, count: 1 });
    expect(new Set(typesOf(await world.nodes())).size).toBe(4);
  });

  it('are not spread to a type that costs half as much again', async () => {
    const { world } = await startRequiring({ market: 'spot', require: { cpu: 8 } });
    expect(new Set(typesOf(await world.grow(pool, 4)))).toEqual(new Set(['c6.2xlarge']));
  });

  it('are not spread where a money cap would then grant fewer', async () => {
    const { world } = await startRequiring(spot, { offers: ladder(30), pool: { maxCostPerHour: 4 } });
    expect(await world.call('scale', { pool, count: 8 })).toMatchObject({ granted: 8 });
  });

  it('of a gang are of one type', async () => {
    const { world } = await startRequiring(spot, { offers: ladder(30) });
    expect(new Set(typesOf(await world.grow(pool, 4, { gang: true }))).size).toBe(1);
  });

  it('go to the cheapest zone, at its own price', async () => {
    const offers = { t0: { ...ladder(1).t0, spotByZone: { z1: 0.5, z2: 0.2, z3: 0.4 } } };
    const { world } = await startRequiring(spot, { offers, config: ZONES });
    expect(await world.grow(pool, 1)).toMatchObject([{ zone: 'z2', costPerHour: 0.2 }]);
  });

  it('do not go to a dearer zone past a money cap', async () => {
    const offers = { t0: { ...ladder(1).t0, spotByZone: { z1: 0.5, z2: 0.2, z3: 0.5 } } };
    const { world } = await startRequiring(spot, { offers, config: ZONES, pool: { maxCostPerHour: 1 } });
    runOut(world, ({ zone }) => zone === 'z2');
    await world.call('scale', { pool, count: 5 });
    await world.run(2 * MINUTE);
    expect(world.model.liveCount()).toBe(2);
  });
});

describe('among 1,800 offerings, a stockout', () => {
  const rank = (type: string) => Number(type.slice(1));
  const start = (market: string[]) => startRequiring({ market, require: {} }, { offers: ladder(300), config: ZONES });
  type Request = Parameters<Parameters<typeof runOut>[1]>[0];

  it.each<[string, (request: Request) => boolean, number, number]>([
    ['the cheapest type', ({ type }) => type === 't0', 3, 1],
    ['two zones', ({ zone }) => zone !== 'z3', 3, 1],
    ['the ten cheapest types', ({ type }) => rank(type) < 10, 7, 20],
    ['the hundred cheapest types', ({ type }) => rank(type) < 100, 10, 200],
    ['all but the twenty dearest types', ({ type }) => rank(type) < 280, 15, 299],
  ])('of %s is passed within a few calls', async (_, isOut, mostCalls, dearest) => {
    const { world } = await start(['on-demand']);
    const asked = runOut(world, isOut);
    const nodes = await world.grow(pool, 5);
    expect(asked.length).toBeLessThanOrEqual(mostCalls);
    expect(Math.max(...typesOf(nodes).map((type) => rank(type as string)))).toBeLessThanOrEqual(dearest);
  });

  it('of the whole spot market ends on the cheapest on-demand type', async () => {
    const { world } = await start(['spot', 'on-demand']);
    const asked = runOut(world, ({ market }) => market === 'spot');
    expect(await world.grow(pool, 8)).toMatchObject(Array(8).fill({ market: 'on-demand', type: 't0' }));
    expect(asked.length).toBeLessThanOrEqual(25);
  });

  it('of everything is not tried on every offering', async () => {
    const { world } = await start(['on-demand']);
    const asked = runOut(world, () => true);
    await world.call('scale', { pool, count: 1 });
    await world.run(2 * MINUTE);
    expect(asked.length).toBeLessThan(80);
  });

  it('of everything ends when stock returns', async () => {
    const { world } = await start(['on-demand']);
    runOut(world, () => true);
    await world.call('scale', { pool, count: 1 });
    await world.run(2 * MINUTE);
    runOut(world, () => false);
    await world.run(10 * MINUTE);
    expect(await world.nodes()).toMatchObject([{ state: 'registered' }]);
  });
});

describe('what one pool finds out of stock', () => {
  async function start(machine: Document) {
    const other = { maxNodes: 5, machines: [{ provisioner: 'a', image: 'another', ...machine }] };
    const started = await startRequiring({ require: { cpu: 8 } }, { config: { pools: { other } } });
    const asked = runOut(started.world, ({ type }) => type === 'c6.2xlarge');
    await started.world.grow(pool, 1);
    asked.length = 0;
    return { ...started, asked };
  }

  it('is not tried by another', async () => {
    const { world, asked } = await start({ require: { cpu: { min: 4 } } });
    await world.grow('other', 1);
    expect(asked).toEqual(['r6.2xlarge']);
  });

  it("comes last among another's offerings, with its time", async () => {
    const { offerings } = await start({ require: { cpu: { min: 4 } } });
    expect(await offerings('other')).toMatchObject([
      { type: 'r6.2xlarge', benchedUntil: undefined },
      { type: 'c6.2xlarge', benchedUntil: expect.stringMatching(/^\d{4}-/) },
    ]);
  });

  it('is still tried by a pool that has nothing else', async () => {
    const { world, asked } = await start({ type: 'c6.2xlarge' });
    await world.call('scale', { pool: 'other', count: 1 });
    await world.run(5000);
    expect(asked).toEqual(['c6.2xlarge']);
  });
});

it("a demand's node that is refused moves past a cheaper type that is smaller", async () => {
  const sized = (gib: number, price: number) => ({
    ...ASSORTED['c6.2xlarge'],
    memory: gib * 1024,
    prices: { 'on-demand': price },
  });
  const offers = { booked: sized(32, 0.3), smaller: sized(16, 0.35), larger: sized(64, 0.5) };
  const { world } = await startRequiring({ require: {} }, { offers });
  const asked = runOut(world, ({ type }) => type === 'booked');
  await world.call('putDemand', { source: 'queue', tasks: [{ count: 1, cpu: 8, memory: '1Gi' }] });
  await world.run(MINUTE);
  expect(asked.slice(0, 2)).toEqual(['booked', 'larger']);
});

describe('a flexible type', () => {
  const flexible = {
    cpu: { min: 2, max: 64, step: 2 },
    memory: { min: 1024, max: 1_048_576 },
    memoryPerCpu: { min: 512, max: 32_768, usual: 8192 },
    rates: { 'on-demand': { cpu: 0.01, gib: 0.001 } },
  };
  const start = () =>
    startRequiring(
      { require: { cpu: { min: 3 }, memory: { min: '10Gi' } } },
      { offers: { flex: { ...ladder(1).t0, flexible } } },
    );

  it('is booked at the least size that meets the requirement, and at its price', async () => {
    const [node] = await (await start()).world.grow(pool, 1);
    expect(node).toMatchObject({ allocatable: { cpu: 4, memoryMib: 10_240 }, costPerHour: 0.05 });
  });

  it('has drifted once the requirement outgrows its size', async () => {
    const { world } = await start();
    await world.grow(pool, 1);
    await world.reload((file) => (file.pools.cpu.machines[0].require.cpu.min = 8));
    await world.run(MINUTE);
    expect(await world.nodes()).toMatchObject([{ drifted: true }]);
  });
});

it('a bad step is not tried on every type', async () => {
  const { world } = await startRequiring(
    { market: ['spot', 'on-demand'], require: {} },
    { offers: ladder(100), pool: { bootstrap: { steps: [{ name: 'bad', run: 'false' }] } } },
  );
  world.onAgent = (agent) => (agent.failingStep = 'bad');
  await world.call('scale', { pool, count: 1 });
  await world.run(4 * MINUTE);
  expect(world.model.all.length).toBeLessThanOrEqual(4);
  expect((await world.pool()).problems[0]).toMatchObject({ code: 'boot_failures' });
});

describe('an image by its system', () => {
  const image = { os: 'ubuntu-24.04' };
  const drifted = async (world: World) => (await world.nodes()).map((node) => node.drifted ?? false);

  it.each([
    [{ type: 'c7g.large' }, 'image-arm64-1'],
    [{ require: {} }, 'image-amd64-1'],
    [{ require: { arch: ['amd64', 'arm64'] } }, 'image-arm64-1'],
  ])('is resolved for the architecture of %j', async (machine, id) => {
    const { world } = await startRequiring({ image, ...machine });
    expect(await world.grow(pool, 1)).toMatchObject([{ image: id }]);
  });

  it.each([
    ['amd64', true],
    ['arm64', false],
  ])('that is newer for %s is drift of an amd64 node: %s', async (arch, expected) => {
    const { world } = await startRequiring({ image, require: {} });
    await world.grow(pool, 1);
    world.clouds.a.images = { ...world.clouds.a.images, [arch]: 'newer' };
    await world.run(HOUR);
    expect(await drifted(world)).toEqual([expected]);
  });

  it('is rolled out with onDrift: replace', async () => {
    const { world } = await startRequiring({ image, type: 'c6.large' }, { pool: { onDrift: 'replace' } });
    await world.grow(pool, 1);
    world.clouds.a.images = { amd64: 'newer' };
    await world.run(HOUR + 10 * MINUTE);
    expect(await world.nodes({ state: 'registered' })).toMatchObject([{ image: 'newer' }]);
  });

  it('is a problem for a type of an architecture that has none', async () => {
    const { world } = await startRequiring({ image, type: 'c7g.large' });
    world.clouds.a.images = { amd64: 'only' };
    await world.run(HOUR);
    expect((await world.pool()).problems).toMatchObject([
      { code: 'no_image', message: expect.stringContaining('arm64') },
    ]);
  });

  it.each<[string, (machine: Document, world: World) => unknown, boolean]>([
    ['a requirement that its type still meets', (machine) => (machine.require = { cpu: { min: 4 } }), false],
    ['a requirement that its type fails', (machine) => (machine.require = { memory: '64Gi' }), true],
    [
      'its own type in place of the requirement',
      (machine) => Object.assign(machine, { require: undefined, type: 'c6.2xlarge' }),
      false,
    ],
    ['another market added', (machine) => (machine.market = ['spot', 'on-demand']), false],
    ['another market instead', (machine) => (machine.market = 'spot'), true],
    ['a catalog that has dropped its type', (_, world) => delete world.clouds.a.offers['c6.2xlarge'], false],
  ])('tells whether a node has drifted under %s', async (_, edit, expected) => {
    const { world } = await startRequiring({ image, require: { cpu: 8 } });
    await world.grow(pool, 1);
    await world.reload((file) => edit(file.pools.cpu.machines[0], world));
    await world.run(2 * MINUTE);
    expect(await drifted(world)).toEqual([expected]);
  });
});
