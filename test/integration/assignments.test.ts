import { describe, expect, it } from 'vitest';
import type { Caller } from '../../src/service/muster.js';
import { sizedWorld } from '../support/sizes.js';
import { HOUR, MINUTE } from '../support/world.js';

const BOB: Caller = { name: 'bob', role: 'scheduler' };

describe('one pool', () => {
  it('gives tasks of every size a node of their size', async () => {
    const { put, types, world } = await sizedWorld();
    await put([{ cpu: 2 }, { cpu: 32 }]);
    await world.run(2 * MINUTE);
    expect(await types()).toEqual(['c32', 'c2']);
  });

  it('does so with listed machines too, taking the first entry that fits', async () => {
    const machines = ['c4', 'c2', 'c32'].map((type) => ({ provisioner: 'a', type }));
    const { put, types } = await sizedWorld({ machines });
    await put([{ cpu: 1 }, { cpu: 32 }]);
    expect(await types()).toEqual(['c32', 'c4']);
  });

  it('gives up the very node whose task has left the list', async () => {
    const { put, types, world } = await sizedWorld();
    await put([{ cpu: 2 }, { cpu: 32 }]);
    await world.run(2 * MINUTE);
    await put([{ cpu: 32 }]);
    await world.run(MINUTE);
    expect(await types()).toEqual(['c32']);
  });

  it('does not let an idle node that is too small keep a task from the last slot', async () => {
    const { put, types, world } = await sizedWorld({ maxNodes: 1, idleTimeout: '1d' });
    await put([{ cpu: 2 }]);
    await world.run(2 * MINUTE);
    await put([{ cpu: 32 }]);
    await world.run(5 * MINUTE);
    expect(await types('registered')).toEqual(['c32']);
  });

  it('falls back only to a type that still holds the task', async () => {
    const { put, world } = await sizedWorld();
    world.model.setStock(0, { type: 'c16' });
    const { assignments } = await put([{ id: 't', cpu: 16 }]);
    await world.run(2 * MINUTE);
    expect(await world.nodes()).toMatchObject([{ id: assignments[0]?.node, type: 'c32', state: 'registered' }]);
  });

  it('splits the tasks over smaller types when nothing as large is in stock', async () => {
    const { put, types, world } = await sizedWorld();
    for (const type of ['c16', 'c32']) world.model.setStock(0, { type });
    await put([{ count: 3, cpu: 5 }]);
    await world.run(2 * MINUTE);
    expect(await types('registered')).toEqual(['c8', 'c8', 'c8']);
  });

  it('keeps its waiting nodes, and says why, while every type is out of stock', async () => {
    const { put, world } = await sizedWorld();
    world.model.setStock(0);
    const tasks = [
      { id: 'a', cpu: 32 },
      { id: 'b', cpu: 20 },
    ];
    const { assignments } = await put(tasks);
    await world.run(MINUTE);
    expect(await put(tasks)).toMatchObject({
      assignments,
      explanation: [{ nodes: 2, reason: expect.stringContaining('but waiting: ') }, {}],
    });
  });

  it('replaces a lost node by one of the size that its task needs', async () => {
    const { put, types, world } = await sizedWorld();
    await put([{ id: 't', cpu: 16 }]);
    await world.run(HOUR / 2);
    world.model.preempt(world.model.all[0]?.id as string);
    await world.run(10 * MINUTE);
    expect([await types('registered'), world.model.all.length]).toEqual([['c16'], 2]);
  });

  it('spreads spot nodes over types of nearly the same price', async () => {
    const offers = { s1: 0.1, s2: 0.11, s3: 0.2 };
    const catalog = Object.entries(offers).map(([type, costPerHour]) => [
      type,
      { cpu: 2, memory: 4096, gpu: 0, arch: 'amd64', costPerHour },
    ]);
    const { put, types } = await sizedWorld(
      { machines: [{ provisioner: 'a', market: 'spot', require: {} }] },
      Object.fromEntries(catalog),
    );
    await put([{ count: 4, cpu: 2, preemptible: true }]);
    expect((await types()).sort()).toEqual(['s1', 's1', 's2', 's2']);
  });

  it('reserves more nodes than one commit holds before it answers', async () => {
    const { put, world } = await sizedWorld({ maxNodes: 700 });
    const { assignments } = await put(Array.from({ length: 600 }, (_, at) => ({ id: `t${at}`, cpu: 32 })));
    expect(new Set(assignments.map(({ node }) => node)).size).toBe(600);
    expect((await world.pool()).counts.pending).toBe(600);
  });
});

describe('an assignment', () => {
  it('names a node that is on its way, and stays when other tasks come', async () => {
    const { put, world } = await sizedWorld();
    const first = await put([{ id: 'a', cpu: 8 }]);
    const [node] = await world.nodes();
    expect(first.assignments).toEqual([{ task: 'a', node: node?.id }]);
    const second = await put([
      { id: 'b', cpu: 8 },
      { id: 'a', cpu: 8 },
    ]);
    expect(second.assignments).toContainEqual({ task: 'a', node: node?.id });
  });

  it('survives a restart', async () => {
    const { put, world } = await sizedWorld();
    const tasks = ['a', 'b', 'c'].map((id) => ({ id, cpu: 32 }));
    const { assignments } = await put(tasks);
    await world.restart();
    expect((await put(tasks.toReversed())).assignments).toEqual(assignments.toReversed());
  });

  it('is not given in a dry run, for a node that would have to be bought', async () => {
    const { put } = await sizedWorld();
    expect(await put([{ id: 'a', cpu: 8 }], { dryRun: true })).toMatchObject({ plan: [{ nodes: 1 }], assignments: [] });
  });

  it.each([
    [[{ id: 'a', cpu: 1, count: 2 }], 'tasks[0].count must be 1, since a task with an id is one task'],
    [
      [
        { id: 'a', cpu: 1 },
        { id: 'a', cpu: 2 },
      ],
      'tasks[1].id is "a", as is that of tasks[0]',
    ],
  ])('needs an id that names one task (%#)', async (tasks, message) => {
    const { put } = await sizedWorld();
    await expect(put(tasks)).rejects.toMatchObject({ code: 'invalid_argument', message });
  });
});

describe('a task with a claim of its name', () => {
  it('is ignored, and later entries keep their index', async () => {
    const { put, start } = await sizedWorld();
    await start({ id: 'a', cpu: 8 });
    expect(await put([{ id: 'a', cpu: 8 }, { cpu: 99 }])).toMatchObject({
      plan: [],
      assignments: [],
      unplaced: [{ task: 1 }],
    });
  });

  it("is not ignored if the claim is another caller's", async () => {
    const { put, start } = await sizedWorld();
    await start({ id: 'a', cpu: 8 });
    expect((await put([{ id: 'a', cpu: 8 }], { source: 'bob' }, BOB)).assignments).toHaveLength(1);
  });

  it('holds and buys no node once it has ended, though its list still stands', async () => {
    const { start, world } = await sizedWorld();
    const node = await start({ id: 'a', cpu: 8 });
    await world.run(MINUTE);
    await world.call('releaseClaim', { id: node, claim: 'a' });
    await world.run(10 * MINUTE);
    expect([world.model.liveCount(), world.model.all.length]).toEqual([0, 1]);
  });
});

describe('a claim', () => {
  it('with a size leaves the rest of its node to other tasks', async () => {
    const { put, start } = await sizedWorld();
    const node = await start({ id: 'a', cpu: 10, duration: '2h' });
    expect((await put([{ id: 'b', cpu: 6, duration: '1h' }])).assignments).toEqual([{ task: 'b', node }]);
  });

  it('with a size leaves no more than the rest', async () => {
    const { put, start, types } = await sizedWorld();
    await start({ id: 'a', cpu: 10, duration: '2h' });
    await put([{ id: 'b', cpu: 6.001, duration: '1h' }]);
    expect(await types()).toEqual(['c16', 'c8']);
  });

  it.each([
    ['memory', { memory: '40Gi' }, { memory: '24Gi' }, 1],
    ['memory', { memory: '40Gi' }, { memory: '25Gi' }, 2],
    ['GPUs', { gpu: 3 }, { gpu: 1 }, 1],
    ['GPUs', { gpu: 3 }, { gpu: 2 }, 2],
  ])('takes its %s from the free room: %j and then %j need %d node(s)', async (_, claim, task, nodes) => {
    const offers = { g16: { cpu: 16, memory: 65_536, gpu: 4, arch: 'amd64', costPerHour: 4 } } as const;
    const { put, start, types } = await sizedWorld({ machines: [{ provisioner: 'a', type: 'g16' }] }, offers);
    await start({ id: 'a', cpu: 1, duration: '2h', ...claim });
    expect((await put([{ id: 'b', duration: '1h', ...task }])).assignments).toHaveLength(1);
    expect(await types()).toHaveLength(nodes);
  });

  it('without a size takes its whole node', async () => {
    const { put, start, types, world } = await sizedWorld();
    await world.call('claimNode', { id: await start({ id: 'a', cpu: 10 }), claim: 'a' });
    await put([{ cpu: 1 }]);
    expect(await types()).toEqual(['c16', 'c2']);
  });

  it('counts its duration from its start, however often it is renewed', async () => {
    const { put, start, types, world } = await sizedWorld();
    const node = await start({ id: 'a', cpu: 20, duration: '1h' });
    await world.run(55 * MINUTE);
    await world.call('claimNode', { id: node, claim: 'a', cpu: 20, duration: '1h' });
    await put([{ id: 'b', cpu: 2, duration: '50m' }]);
    expect(await types()).toEqual(['c32', 'c2']);
  });

  it.each([
    ['a slow boot', 10 * MINUTE, ['c16']],
    ['a quick one', 10_000, ['c16', 'c4']],
  ])('is outlasted by a task only to spare it %s, as measured (%i ms)', async (_, bootMs, expected) => {
    const { put, start, types } = await sizedWorld({}, undefined, bootMs);
    await start({ id: 'a', cpu: 10, duration: '1m' });
    await put([{ id: 'b', cpu: 4, duration: '3m' }]);
    expect(await types()).toEqual(expected);
  });
});
