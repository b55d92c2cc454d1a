import fc from 'fast-check';
import { expect, it } from 'vitest';
import { createWorld, MINUTE } from '../support/world.js';

const upTo = (max: number, min = 0) => fc.integer({ min, max });

const machine = fc.record({
  provisioner: fc.constantFrom('a', 'b'),
  cpu: fc.constantFrom(4, 8),
  gpu: fc.constantFrom(0, 0, 1),
  market: fc.constantFrom('on-demand', 'spot'),
  costPerHour: upTo(9, 1).map((tenths) => tenths / 10),
});

const pool = fc.record({
  minNodes: fc.constantFrom(0, 0, 2),
  minIdle: fc.constantFrom(0, 0, 0, 1),
  maxNodes: upTo(10, 2),
  idleTimeout: fc.constantFrom(undefined, '3m'),
  strategy: fc.constantFrom('ordered', 'cheapest'),
  machines: fc
    .array(machine, { minLength: 1, maxLength: 3 })
    .map((list) => list.map((one, at) => ({ ...one, type: `t${at}`, memory: '16Gi' }))),
});

const task = fc.record({
  count: upTo(8, 1),
  cpu: upTo(6, 1),
  memory: fc.constantFrom('1Gi', '6Gi'),
  gpu: fc.constantFrom(0, 0, 0, 1),
  preemptible: fc.boolean(),
  gang: fc.constantFrom(false, false, true),
});

const scenario = fc.record({
  pools: fc.array(pool, { minLength: 1, maxLength: 3 }),
  maxCostPerHour: fc.constantFrom(4, 100),
  maxCpus: fc.constantFrom(24, 1000),
  requested: fc.constantFrom(0, 0, 2),
  calls: fc.array(fc.record({ source: fc.constantFrom('x', 'y'), tasks: fc.array(task, { maxLength: 3 }) }), {
    minLength: 1,
    maxLength: 3,
  }),
});

it('comes to rest with every planned node there, whatever the pools, caps and demands', async () => {
  const property = fc.asyncProperty(scenario, async ({ pools, maxCostPerHour, maxCpus, requested, calls }) => {
    const world = await createWorld({
      clouds: { a: {}, b: {} },
      config: JSON.parse(
        JSON.stringify({
          timing: { poll: '2m', heartbeat: '2m', lease: '5m' },
          limits: { maxCostPerHour },
          provisioners: { a: { maxCpus } },
          pools: Object.fromEntries(pools.map((one, at) => [`p${at}`, { ...one, busyFrom: 'claims' }])),
        }),
      ),
    });
    world.clock.mostSteps = 20_000;
    await world.call('setSize', { pool: 'p0', desired: requested });
    for (const call of calls) {
      await world.call('putDemand', { ...call, ttl: '1d' });
      await world.run(MINUTE);
    }
    await world.run(30 * MINUTE);
    const everyNode = async () => (await world.nodes({ state: 'all' })).map(({ id, state }) => [id, state]);
    const before = await everyNode();
    const { explanation } = await world.call('putDemand', { ...(calls.at(-1) as (typeof calls)[number]), ttl: '1d' });
    expect(explanation.filter(({ reason }) => reason.startsWith('New'))).toEqual([]);
    await world.run(15 * MINUTE);
    expect(await everyNode()).toEqual(before);
  });
  await fc.assert(property, {
    seed: 6,
    numRuns: 40,
    endOnFailure: true,
  });
});
