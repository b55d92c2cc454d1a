import { describe, expect, it } from 'vitest';
import { runToEnd } from '../../src/model/planner/effort.js';
import { plan } from '../../src/model/planner/plan.js';
import type { Offer, Plan, Task } from '../../src/model/planner/types.js';

function task(count: number, cpu: number, gib: number, more: Partial<Task> = {}): Task {
  return { source: 'ci', count, cpu, memory: gib * 1024, disk: 0, gpu: 0, ...more };
}

function offer(pool: string, cpu: number, gib: number, price: number | undefined, more: Partial<Offer> = {}): Offer {
  const charges = { [`pools.${pool}.maxNodes`]: 1, 'limits.maxNodes': 1, 'limits.maxCostPerHour': price ?? 0 };
  const capacity = { cpu, memory: gib * 1024, gpu: 0 };
  return { pool, market: 'on-demand', labels: {}, capacity, price, charges, ...more };
}

const planFor = (tasks: Task[], offers: Offer[], room = {}) => runToEnd(plan({ tasks, offers, room }));

function nodesOf({ shares }: Plan) {
  const nodes: Record<string, number> = {};
  for (const { offer, owned } of [...shares.values()].flat()) {
    const name = `${offer.pool}${offer.market === 'spot' ? ' spot' : ''}${offer.existing ? ' existing' : ''}`;
    nodes[name] = (nodes[name] ?? 0) + owned;
  }
  return nodes;
}

describe('choosing nodes', () => {
  it('buys large nodes for the bulk and a small one for the rest', () => {
    const offers = [offer('small', 2, 4, 100), offer('large', 16, 32, 640)];
    expect(nodesOf(planFor([task(17, 2, 4)], offers))).toEqual({ large: 2, small: 1 });
  });

  it('pairs tasks that lean on different resources', () => {
    expect(nodesOf(planFor([task(10, 6, 2), task(10, 2, 30)], [offer('a', 8, 32, 100)]))).toEqual({ a: 10 });
  });

  it('adds up fractions of a CPU exactly', () => {
    expect(nodesOf(planFor([task(3, 0.1, 0), task(1, 0.7, 0)], [offer('a', 1, 1, 1)]))).toEqual({ a: 1 });
  });

  it('puts tasks that need nothing on one node', () => {
    expect(nodesOf(planFor([task(1_000_000, 0, 0)], [offer('a', 1, 1, 1)]))).toEqual({ a: 1 });
  });

  it('counts disk only where its size is known', () => {
    const known = offer('known', 8, 8, 100, { capacity: { cpu: 8, memory: 8192, gpu: 0, disk: 1000 } });
    const tasks = [task(4, 1, 1, { disk: 600 })];
    expect(nodesOf(planFor(tasks, [known]))).toEqual({ known: 4 });
    expect(nodesOf(planFor(tasks, [known, offer('unknown', 8, 8, 100)]))).toEqual({ unknown: 1 });
  });

  it('uses existing nodes, however dear, before it buys', () => {
    const offers = [offer('cheap', 2, 4, 1), offer('dear', 2, 4, 90_000_000, { existing: 2 })];
    expect(nodesOf(planFor([task(3, 2, 4)], offers))).toEqual({ 'dear existing': 2, cheap: 1 });
  });

  it('gives spot nodes, new or existing, to preemptible tasks only', () => {
    const spot = offer('a', 2, 4, 30, { market: 'spot' });
    const offers = [offer('a', 2, 4, 100), spot, { ...spot, existing: 1 }];
    const result = planFor([task(2, 2, 4), task(3, 2, 4, { preemptible: true })], offers);
    expect(nodesOf(result)).toEqual({ a: 2, 'a spot': 2, 'a spot existing': 1 });
  });

  it('takes a pool of unknown price only as a last resort, and a free one first', () => {
    const offers = [offer('unpriced', 64, 256, undefined), offer('dear', 2, 4, 50_000_000), offer('free', 2, 4, 0)];
    const room = { 'pools.dear.maxNodes': 2, 'pools.free.maxNodes': 1 };
    expect(nodesOf(planFor([task(3, 2, 4)], offers, room))).toEqual({ free: 1, dear: 2 });
    expect(nodesOf(planFor([task(1, 32, 4)], offers, room))).toEqual({ unpriced: 1 });
  });

  it('pays for larger nodes when a shared cap on nodes would leave tasks waiting', () => {
    const offers = [offer('small', 2, 4, 100), offer('large', 8, 16, 600)];
    const result = planFor([task(9, 2, 4)], offers, { 'limits.maxNodes': 3 });
    expect([nodesOf(result), result.unplaced]).toEqual([{ large: 2, small: 1 }, []]);
  });

  it('leaves a scarce pool to the tasks that have no other', () => {
    const offers = [offer('a', 2, 4, 100, { labels: { zone: 'a' } }), offer('b', 2, 4, 200)];
    const tasks = [task(2, 2, 4), task(2, 2, 3, { labels: { zone: 'a' } })];
    const result = planFor(tasks, offers, { 'pools.a.maxNodes': 2 });
    expect([nodesOf(result), result.unplaced]).toEqual([{ a: 2, b: 2 }, []]);
  });

  it('lets sources share a node, and counts it once', () => {
    const result = planFor([task(1, 1, 1), task(1, 1, 1, { source: 'tes' })], [offer('a', 2, 4, 100)]);
    expect(nodesOf(result)).toEqual({ a: 1 });
    expect([...result.shares.values()].flat().map(({ nodes }) => nodes)).toEqual([1, 1]);
  });

  it('plans a million tasks as groups', () => {
    const result = planFor([task(1_000_000, 1, 1), task(1_000_000, 3, 1)], [offer('a', 4, 4, 100)]);
    expect(nodesOf(result)).toEqual({ a: 1_000_000 });
    expect(result.layout.bins.length).toBeLessThan(50);
  });

  it('pauses often while it plans ten thousand different tasks', () => {
    const tasks = Array.from({ length: 10_000 }, (_, at) => task(1, 1 + at / 1000, 1 + (at % 13)));
    const offers = Array.from({ length: 20 }, (_, at) => offer(`p${at}`, 16 + at, 64, 100 + 5 * at));
    expect([...plan({ tasks, offers, room: {} })].length).toBeGreaterThan(30);
  });
});

describe('gangs', () => {
  const offers = [offer('a', 2, 4, 100), offer('b', 2, 4, 200)];

  it('go whole to one pool, though a split would be cheaper', () => {
    expect(nodesOf(planFor([task(4, 2, 4, { gang: true })], offers, { 'pools.a.maxNodes': 3 }))).toEqual({ b: 4 });
  });

  it('take nothing when they do not fit whole, and leave the room to others', () => {
    const result = planFor([task(4, 2, 4, { gang: true }), task(1, 2, 4)], offers, { 'limits.maxNodes': 3 });
    expect(nodesOf(result)).toEqual({ a: 1 });
    const reason = 'No pool has room for the whole gang of 4: limited by limits.maxNodes';
    expect(result.unplaced).toEqual([{ task: 0, count: 4, reason }]);
  });

  it('share nodes with each other and with other tasks', () => {
    const gangs = Array.from({ length: 100 }, () => task(3, 1, 1, { gang: true }));
    expect(nodesOf(planFor([...gangs, task(20, 1, 1)], [offer('a', 64, 64, 100)]))).toEqual({ a: 5 });
  });
});

describe('reasons', () => {
  const offers = [
    offer('cpu', 16, 16, 100),
    offer('mem', 4, 64, 150),
    offer('cheap', 32, 32, 50, { market: 'spot' }),
    offer('hpc', 8, 8, 10, { labels: { fabric: 'efa' }, closed: 'slurm sizes it' }),
  ];

  it.each([
    [task(1, 1, 1, { labels: { os: 'plan9' } }), 'No pool has the labels os=plan9'],
    [task(1, 1, 1, { labels: { constructor: 'x' } }), 'No pool has the labels constructor=x'],
    [task(1, 1, 1, { pools: ['gone'] }), 'There is no pool that its source may use'],
    [task(1, 1, 65), 'It needs 65Gi of memory, and the most that a node offers it is 64Gi of memory (pool mem)'],
    [task(1, 8, 1, { pools: ['mem'] }), 'It needs 8 CPUs, and the most that a node offers it is 4 CPUs (pool mem)'],
    [task(1, 1, 1, { gpu: 1 }), 'It needs 1 GPU, and no pool that it may use has any'],
    [task(1, 8, 48), 'No pool offers it 8 CPUs and 48Gi of memory on one node'],
    [
      task(1, 32, 1),
      'No pool that matches it can be used: cheap (only its spot machines fit, and the task is not preemptible)',
    ],
    [task(1, 1, 1, { labels: { fabric: 'efa' } }), 'No pool that matches it can be used: hpc (slurm sizes it)'],
  ])('say why a task fits nowhere (%#)', (unfit, reason) => {
    expect(planFor([task(1, 1, 1), unfit], offers).unplaced).toEqual([{ task: 1, count: 1, reason }]);
  });

  it('name the cap, and leave the later of equal tasks waiting', () => {
    const result = planFor([task(2, 16, 1), task(3, 16, 1)], offers, { 'limits.maxCostPerHour': 399 });
    const reason = 'No room for another node: limited by limits.maxCostPerHour';
    expect(result.unplaced).toEqual([{ task: 1, count: 2, reason }]);
  });

  it('cover what was chosen and each offer passed over', () => {
    const more = [offer('dear', 16, 16, 300), offer('full', 16, 16, 1), offer('unpriced', 16, 16, undefined)];
    const result = planFor([task(4, 8, 1)], [...offers, ...more], { 'pools.full.maxNodes': 0 });
    const choices = runToEnd(result.explain('ci'));
    expect(choices.map(({ offer, nodes, reason }) => `${offer.pool} ${nodes} ${reason}`)).toEqual([
      'cpu 2 New, for 4 tasks, at the lowest cost found',
      'full 0 Passed over: limited by pools.full.maxNodes',
      'hpc 0 Passed over: slurm sizes it',
      'cheap 0 Passed over: spot serves only preemptible tasks',
      'mem 0 Passed over: no task fits in its 4 CPUs',
      'dear 0 Passed over: other nodes run these tasks for no more',
      'unpriced 0 Passed over: its price is unknown',
    ]);
  });
});
