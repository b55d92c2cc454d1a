import { describe, expect, it } from 'vitest';
import { plan } from '../../src/model/planner/plan.js';
import { nodeOf, nodesOf, offering, planFor, runToEnd, sized, task } from '../support/planner.js';
import { HOUR, MINUTE } from '../support/world.js';

describe('choosing nodes', () => {
  it('buys large nodes for the bulk and a small one for the rest', () => {
    const offerings = [offering('small', 2, 4, 100), offering('large', 16, 32, 640)];
    expect(nodesOf(planFor([task(17, 2, 4)], offerings))).toEqual({ large: 2, small: 1 });
  });

  it('pairs tasks that lean on different resources', () => {
    expect(nodesOf(planFor([task(10, 6, 2), task(10, 2, 30)], [offering('a', 8, 32, 100)]))).toEqual({ a: 10 });
  });

  it('adds up fractions of a CPU exactly', () => {
    expect(nodesOf(planFor([task(3, 0.1, 0), task(1, 0.7, 0)], [offering('a', 1, 1, 1)]))).toEqual({ a: 1 });
  });

  it('puts tasks that need nothing on one node', () => {
    expect(nodesOf(planFor([task(1_000_000, 0, 0)], [offering('a', 1, 1, 1)]))).toEqual({ a: 1 });
  });

  it('counts disk only where its size is known', () => {
    const known = offering('known', 8, 8, 100, { capacity: { cpu: 8000, memory: 8192, gpu: 0, disk: 1000 } });
    const tasks = [task(4, 1, 1, { disk: 600 })];
    expect(nodesOf(planFor(tasks, [known]))).toEqual({ known: 4 });
    expect(nodesOf(planFor(tasks, [known, offering('unknown', 8, 8, 100)]))).toEqual({ unknown: 1 });
  });

  it('uses existing nodes, however dear, before it buys', () => {
    const dear = offering('dear', 2, 4, 90_000_000);
    const result = planFor([task(3, 2, 4)], [offering('cheap', 2, 4, 1), dear], {}, [
      nodeOf('n1', dear),
      nodeOf('n2', dear),
    ]);
    expect(nodesOf(result)).toEqual({ n1: 1, n2: 1, cheap: 1 });
  });

  it('gives spot nodes, new or existing, to preemptible tasks only', () => {
    const spot = offering('a', 2, 4, 30, { market: 'spot' });
    const tasks = [task(2, 2, 4), task(3, 2, 4, { preemptible: true })];
    const result = planFor(tasks, [offering('a', 2, 4, 100), spot], {}, [nodeOf('n1', spot)]);
    expect(nodesOf(result)).toEqual({ a: 2, 'a spot': 2, n1: 1 });
  });

  it('takes a pool of unknown price only as a last resort, and a free one first', () => {
    const offerings = [
      offering('unpriced', 64, 256, undefined),
      offering('dear', 2, 4, 50_000_000),
      offering('free', 2, 4, 0),
    ];
    const room = { 'pools.dear.maxNodes': 2, 'pools.free.maxNodes': 1 };
    expect(nodesOf(planFor([task(3, 2, 4)], offerings, room))).toEqual({ free: 1, dear: 2 });
    expect(nodesOf(planFor([task(1, 32, 4)], offerings, room))).toEqual({ unpriced: 1 });
  });

  it('pays for larger nodes when a shared cap on nodes would leave tasks waiting', () => {
    const offerings = [offering('small', 2, 4, 100), offering('large', 8, 16, 600)];
    const result = planFor([task(9, 2, 4)], offerings, { 'limits.maxNodes': 3 });
    expect([nodesOf(result), result.unplaced]).toEqual([{ large: 2, small: 1 }, []]);
  });

  it('leaves a scarce pool to the tasks that have no other', () => {
    const offerings = [offering('a', 2, 4, 100, { labels: { zone: 'a' } }), offering('b', 2, 4, 200)];
    const tasks = [task(2, 2, 4), task(2, 2, 3, { labels: { zone: 'a' } })];
    const result = planFor(tasks, offerings, { 'pools.a.maxNodes': 2 });
    expect([nodesOf(result), result.unplaced]).toEqual([{ a: 2, b: 2 }, []]);
  });

  it('lets sources share a node, and counts it once', () => {
    const result = planFor([task(1, 1, 1), task(1, 1, 1, { source: 'tes' })], [offering('a', 2, 4, 100)]);
    expect(nodesOf(result)).toEqual({ a: 1 });
    expect(['ci', 'tes'].map((source) => runToEnd(result.explain(source))[0]?.nodes)).toEqual([1, 1]);
  });

  it('plans a million tasks as groups', () => {
    const result = planFor([task(1_000_000, 1, 1), task(1_000_000, 3, 1)], [offering('a', 4, 4, 100)]);
    expect(nodesOf(result)).toEqual({ a: 1_000_000 });
    expect(result.purchases.length).toBeLessThan(50);
  });

  it('pauses often while it plans ten thousand different tasks', () => {
    const tasks = Array.from({ length: 10_000 }, (_, at) => task(1, 1 + at / 1000, 1 + (at % 13)));
    const offerings = Array.from({ length: 20 }, (_, at) => offering(`p${at}`, 16 + at, 64, 100 + 5 * at));
    expect([...plan({ tasks, offerings, nodes: [], room: {} })].length).toBeGreaterThan(30);
  });
});

describe('one pool of many sizes', () => {
  const sizes = [2, 4, 8, 16, 32].map((cpu) => offering('a', cpu, 4 * cpu, 100 * cpu));
  const bought = (tasks: Parameters<typeof planFor>[0], offerings = sizes, nodes: Parameters<typeof planFor>[3] = []) =>
    planFor(tasks, offerings, {}, nodes).purchases.flatMap(({ offering, nodes }) =>
      Array(nodes).fill(offering.capacity.cpu / 1000),
    );
  const big = sizes[4] as (typeof sizes)[number];
  const named = (cpu: number, duration?: number) =>
    task(1, cpu, 1, { id: `t${cpu}-${duration}`, key: `t${cpu}-${duration}`, duration });

  it('gives each task the smallest that fits', () => {
    expect(bought([task(1, 15, 1), task(1, 2, 1)])).toEqual([16, 2]);
  });

  it('puts tasks together where that saves', () => {
    expect(bought([task(3, 5, 1)])).toEqual([16]);
  });

  it('keeps a short task from doubling the node of a long one', () => {
    expect(bought([named(9, 5 * HOUR), named(9, MINUTE), named(10, MINUTE)]).sort()).toContain(16);
  });

  it('keeps to the order of its entries, whatever they cost', () => {
    expect(
      bought([task(1, 1, 1), task(1, 16, 1)], [offering('a', 4, 16, 9000), offering('a', 16, 64, 1, { rank: 1 })]),
    ).toEqual([4, 16]);
  });

  it.each([
    ['joins a large node that outlasts it', 30 * MINUTE, []],
    ['gets its own node rather than keep a large one alive', 3 * HOUR, [2]],
  ])('a small task %s', (_, duration, nodes) => {
    const node = nodeOf('n1', big, { work: [sized(20, { duration: HOUR })] });
    expect(bought([named(2, duration)], sizes, [node])).toEqual(nodes);
  });

  it.each([
    ['joins old work, which is likely to go on', 10 * HOUR, []],
    ['keeps away from a large node whose work has just begun', 0, [8]],
  ])('a task of unknown duration %s', (_, age, nodes) => {
    expect(bought([named(8)], sizes, [nodeOf('n1', big, { work: [sized(20, { age })] })])).toEqual(nodes);
  });

  it('gives any free room to a task whose scheduler places it by itself', () => {
    expect(bought([task(1, 1, 1)], sizes, [nodeOf('n1', big, { work: [sized(20)] })])).toEqual([]);
  });

  it('uses an idle large node for small tasks that fill it between them', () => {
    const tasks = Array.from({ length: 16 }, (_, at) => named(2, HOUR + at));
    expect(bought(tasks, sizes, [nodeOf('n1', big)])).toEqual([]);
  });

  it('takes dear room when the caps allow no other node', () => {
    const node = nodeOf('n1', big, { work: [sized(20, { duration: MINUTE })] });
    expect(nodesOf(planFor([named(2, HOUR)], sizes, { 'limits.maxNodes': 0 }, [node]))).toEqual({ n1: 1 });
  });

  it.each([
    ['a long task', 5 * HOUR, 128],
    ['a short one', MINUTE, 64],
  ])('pays for memory that makes its spare CPUs usable only beside %s', (_, duration, gib) => {
    const offerings = [offering('a', 32, 64, 1224), offering('a', 32, 128, 1382)];
    const work = [sized(12, { memory: 48 * 1024 })];
    const busy = Array.from({ length: 30 }, (_, at) => nodeOf(`n${at}`, offering('a', 12, 48, 500), { work }));
    const { purchases } = planFor([task(1, 17, 50, { duration })], offerings, {}, busy);
    expect(purchases.map(({ offering }) => offering.capacity.memory / 1024)).toEqual([gib]);
  });
});

describe('gangs', () => {
  const offerings = [offering('a', 2, 4, 100), offering('b', 2, 4, 200)];

  it('go whole to one pool, though a split would be cheaper', () => {
    expect(nodesOf(planFor([task(4, 2, 4, { gang: true })], offerings, { 'pools.a.maxNodes': 3 }))).toEqual({ b: 4 });
  });

  it('take nothing when they do not fit whole, and leave the room to others', () => {
    const result = planFor([task(4, 2, 4, { gang: true }), task(1, 2, 4)], offerings, { 'limits.maxNodes': 3 });
    expect(nodesOf(result)).toEqual({ a: 1 });
    const reason = 'No pool has room for the whole gang of 4: limited by limits.maxNodes';
    expect(result.unplaced).toEqual([{ task: 0, count: 4, reason }]);
  });

  it('share nodes with each other and with other tasks', () => {
    const gangs = Array.from({ length: 100 }, () => task(3, 1, 1, { gang: true }));
    expect(nodesOf(planFor([...gangs, task(20, 1, 1)], [offering('a', 64, 64, 100)]))).toEqual({ a: 5 });
  });
});

describe('reasons', () => {
  const offerings = [
    offering('cpu', 16, 16, 100),
    offering('mem', 4, 64, 150),
    offering('cheap', 32, 32, 50, { market: 'spot' }),
    offering('hpc', 8, 8, 10, { labels: { fabric: 'efa' }, closed: 'slurm sizes it' }),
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
    expect(planFor([task(1, 1, 1), unfit], offerings).unplaced).toEqual([{ task: 1, count: 1, reason }]);
  });

  it('name the cap, and leave the later of equal tasks waiting', () => {
    const result = planFor([task(2, 16, 1), task(3, 16, 1)], offerings, { 'limits.maxCostPerHour': 399 });
    const reason = 'No room for another node: limited by limits.maxCostPerHour';
    expect(result.unplaced).toEqual([{ task: 1, count: 2, reason }]);
  });

  it('cover what was chosen and each offering passed over', () => {
    const more = [offering('dear', 16, 16, 300), offering('full', 16, 16, 1), offering('unpriced', 16, 16, undefined)];
    const result = planFor([task(4, 8, 1)], [...offerings, ...more], { 'pools.full.maxNodes': 0 });
    const choices = runToEnd(result.explain('ci'));
    expect(choices.map(({ pool, nodes, reason }) => `${pool} ${nodes} ${reason}`)).toEqual([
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
