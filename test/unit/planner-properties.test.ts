import fc from 'fast-check';
import { expect, it } from 'vitest';
import { runToEnd } from '../../src/model/planner/effort.js';
import { plan } from '../../src/model/planner/plan.js';
import type { Offer, Plan, PlanInput } from '../../src/model/planner/types.js';

const upTo = (max: number, min = 0) => fc.integer({ min, max });
const rarely = fc.constantFrom(false, false, false, true);

const tasks = fc.array(
  fc.record({
    source: fc.constantFrom('a', 'b', 'c'),
    count: fc.oneof(upTo(4, 1), upTo(60, 1)),
    cpu: upTo(16).map((halves) => halves / 2),
    memory: upTo(20_000),
    disk: fc.constantFrom(0, 0, 400),
    gpu: fc.constantFrom(0, 0, 0, 1),
    labels: fc.constantFrom(undefined, undefined, { zone: 'x' }),
    preemptible: fc.boolean(),
    gang: rarely,
  }),
  { minLength: 1, maxLength: 7 },
);

const pools = fc.array(
  fc.record({
    capacity: fc.record({
      cpu: upTo(24, 2),
      memory: upTo(64_000, 4000),
      gpu: upTo(2),
      disk: fc.constantFrom(undefined, 1000),
    }),
    zone: fc.constantFrom('x', 'y'),
    price: fc.option(upTo(1000), { nil: undefined }),
    markets: fc.subarray<Offer['market']>(['on-demand', 'spot'], { minLength: 1 }),
    existing: upTo(3),
    room: fc.oneof(upTo(8), fc.constant(1000)),
  }),
  { minLength: 1, maxLength: 4 },
);

const inputs = fc.tuple(tasks, pools, upTo(100), upTo(40_000)).map(
  ([tasks, pools, nodes, cost]): PlanInput => ({
    tasks,
    room: { nodes, cost, ...Object.fromEntries(pools.map(({ room }, at) => [`p${at}`, room])) },
    offers: pools.flatMap(({ capacity, zone, price, markets, existing }, at) =>
      markets.flatMap((market) => {
        const base = {
          pool: `p${at}`,
          market,
          labels: { zone },
          capacity,
          price: price && market === 'spot' ? price >> 1 : price,
        };
        return [
          { ...base, existing },
          { ...base, charges: { nodes: 1, cost: base.price ?? 0, [base.pool]: 1 } },
        ];
      }),
    ),
  }),
);

const check = (test: (input: PlanInput, result: Plan) => void) =>
  fc.assert(
    fc.property(inputs, (input) => void test(input, runToEnd(plan(input)))),
    { seed: 6, numRuns: 20 },
  );

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const nodesOn = ({ shares }: Plan, test: (offer: Offer) => boolean) =>
  sum([...shares.values()].flat().map(({ offer, owned }) => (test(offer) ? owned : 0)));
const bought = (result: Plan) => nodesOn(result, ({ existing }) => existing === undefined);
const sameNodes = (a: Offer, b: Offer) => a.pool === b.pool && a.market === b.market;

/** The world once a plan's nodes are pending, with its layout as the ledger would return it. */
function carriedOut(input: PlanInput, result: Plan): PlanInput {
  const room = { ...input.room };
  for (const offer of input.offers) {
    for (const [path, amount] of Object.entries(offer.charges ?? {})) {
      room[path] = (room[path] ?? 0) - amount * nodesOn(result, (other) => other === offer);
    }
  }
  const offers = input.offers.map((offer) => {
    const added = nodesOn(result, (other) => other.existing === undefined && sameNodes(offer, other));
    return offer.existing === undefined ? offer : { ...offer, existing: offer.existing + added };
  });
  return { ...input, offers, room, previous: JSON.parse(JSON.stringify(result.layout)) };
}

it('overfills no node, passes no cap, splits no gang and loses no task', () => {
  check((input, result) => {
    expect(Math.min(...Object.values(carriedOut(input, result).room))).toBeGreaterThanOrEqual(0);
    for (const offer of input.offers) {
      expect(nodesOn(result, (other) => other === offer)).toBeLessThanOrEqual(offer.existing ?? Infinity);
    }
    // The layout numbers its shapes in order of first appearance.
    const identity = ({ source, count, ...rest }: PlanInput['tasks'][number], at: number) =>
      rest.gang ? at : JSON.stringify(rest);
    const shapes = [...new Map(input.tasks.map((task, at) => [identity(task, at), task])).values()];
    const { bins } = result.layout;
    for (const { pool, market, items } of bins) {
      const offer = input.offers.find((other) => other.pool === pool) as Offer;
      for (const resource of ['cpu', 'memory', 'gpu', 'disk'] as const) {
        const used = sum(items.map(([shape, count]) => (shapes[shape]?.[resource] ?? Number.NaN) * count));
        expect(used).toBeLessThanOrEqual(offer.capacity[resource] ?? Infinity);
      }
      for (const [shape] of items) {
        expect(offer.labels).toMatchObject(shapes[shape]?.labels ?? {});
        expect(market === 'on-demand' || shapes[shape]?.preemptible).toBe(true);
      }
    }
    for (const [at, { gang, count }] of shapes.entries()) {
      if (!gang) continue;
      const own = bins.flatMap((bin) =>
        bin.items.filter(([shape]) => shape === at).map(([, each]) => ({ ...bin, each })),
      );
      expect(new Set(own.map(({ pool }) => pool)).size).toBeLessThanOrEqual(1);
      expect([0, count]).toContain(sum(own.map(({ nodes, each }) => nodes * each)));
    }
    const placed = sum(bins.map(({ nodes, items }) => nodes * sum(items.map(([, count]) => count))));
    expect(placed + sum(result.unplaced.map(({ count }) => count))).toBe(sum(input.tasks.map(({ count }) => count)));
    expect(nodesOn(result, () => true)).toBe(sum(bins.map(({ nodes }) => nodes)));
  });
});

it('gives the same plan for the same input', () => {
  check((input, result) => expect(runToEnd(plan(input)).layout).toEqual(result.layout));
});

it('plans nothing more and nothing less once its nodes exist', () => {
  check((input, result) => {
    const again = runToEnd(plan(carriedOut(input, result)));
    expect(bought(again)).toBe(0);
    for (const offer of input.offers) {
      const there = (other: Offer) => sameNodes(offer, other);
      expect(nodesOn(again, there)).toBe(nodesOn(result, there));
    }
    expect(again.unplaced.map(({ task, count }) => [task, count])).toEqual(
      result.unplaced.map(({ task, count }) => [task, count]),
    );
  });
});

it('buys nothing when placed tasks leave the queue', () => {
  check((input, result) => {
    const tasks = input.tasks.flatMap((task, at) => {
      const placed = task.count - (result.unplaced.find((entry) => entry.task === at)?.count ?? 0);
      const count = task.gang ? placed : placed - 1;
      return count > 0 ? [{ ...task, count }] : [];
    });
    const gangsLeft = (list: PlanInput['tasks']) => list.filter(({ gang }) => gang).length;
    fc.pre(gangsLeft(tasks) === gangsLeft(input.tasks));
    expect(bought(runToEnd(plan({ ...carriedOut(input, result), tasks })))).toBe(0);
  });
});
