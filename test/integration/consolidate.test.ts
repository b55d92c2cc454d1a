import { describe, expect, it } from 'vitest';
import { sizedWorld } from '../support/sizes.js';
import { type Document, HOUR, SECOND, type World } from '../support/world.js';

const SMALL = { cpu: 2, memory: '1Gi', duration: '20h', movable: true };
const events = async (world: World, type: string) =>
  (await world.call('listAudit', { filter: `type=${type}`, orderBy: 'time asc' })).events;

/** Each of these nodes of 32 CPUs is left with one small claim, once its large task has ended. */
async function wasteful(count: number, keys: Document = {}, claim: Document = SMALL) {
  const rig = await sizedWorld({ consolidate: true, ...keys });
  const { world, start } = rig;
  const nodes: string[] = [];
  for (let at = 0; at < count; at++) nodes.push(await start({ id: `big${at}`, cpu: 30, duration: '1m' }));
  await rig.put([]);
  for (const [at, id] of nodes.entries()) await world.call('claimNode', { id, claim: `small${at}`, ...claim });
  const end = async () => {
    for (const [at, id] of nodes.entries()) await world.call('releaseClaim', { id, claim: `big${at}` });
  };
  const drains = () => world.until('a drain', async () => (await world.nodes({ state: 'draining' }))[0]);
  return { ...rig, nodes, node: nodes[0] as string, end, drains };
}

describe('a node whose claims are all movable', () => {
  it('drains only once its cheaper replacement has registered', async () => {
    const { world, end, drains, node } = await wasteful(1);
    await end();
    await world.run(30 * SECOND);
    expect(await world.nodes()).toMatchObject([
      { id: node, state: 'registered' },
      { type: 'c2', state: 'pending' },
    ]);
    await drains();
    expect(await world.nodes()).toMatchObject([
      { id: node, reason: 'consolidated' },
      { type: 'c2', state: 'registered' },
    ]);
  });

  it('hands its task to the replacement, and nothing changes after that', async () => {
    const { world, end, drains, node, put, types } = await wasteful(1);
    await end();
    await drains();
    await world.call('releaseClaim', { id: node, claim: 'small0' });
    await world.run(10 * SECOND);
    const { assignments } = await put([{ id: 'small0', cpu: 2, duration: '20h' }]);
    await world.call('claimNode', { id: assignments[0]?.node as string, claim: 'small0', ...SMALL });
    await world.run(6 * HOUR);
    expect([await types(), world.model.all.length]).toEqual([['c2'], 2]);
  });

  it('hands it over to a scheduler that uses no ids, too', async () => {
    const { world, end, drains, node, put, types } = await wasteful(1);
    await end();
    await drains();
    await world.call('releaseClaim', { id: node, claim: 'small0' });
    await put([{ cpu: 2 }]);
    await world.run(HOUR);
    expect([await types(), world.model.all.length]).toEqual([['c2'], 2]);
  });

  it('waits for its claims however long they last, and no second replacement is bought', async () => {
    const { world, end, node } = await wasteful(1);
    await end();
    await world.run(6 * HOUR);
    expect(await world.nodes()).toMatchObject([{ id: node, state: 'draining', claims: ['small0'] }]);
    expect(world.model.all).toHaveLength(2);
  });

  it('goes onto free room without a new node', async () => {
    const { world, nodes, drains, put } = await wasteful(2);
    const [first, second] = nodes as [string, string];
    await world.call('claimNode', { id: second, claim: 'big1', cpu: 20, duration: '20h' });
    await world.call('releaseClaim', { id: first, claim: 'big0' });
    expect(await drains()).toMatchObject({ id: first, reason: 'consolidated' });
    await world.call('releaseClaim', { id: first, claim: 'small0' });
    expect((await put([{ id: 'small0', cpu: 2 }])).assignments).toEqual([{ task: 'small0', node: second }]);
    expect(world.model.all).toHaveLength(2);
  });

  it('is replaced after a restart in the middle of its move, once', async () => {
    const { world, end, drains } = await wasteful(1);
    await end();
    await world.run(10 * SECOND);
    await world.restart();
    await drains();
    expect(world.model.all.map(({ type }) => type)).toEqual(['c32', 'c2']);
  });
});

describe('a node stays', () => {
  it.each<[string, Document, Document]>([
    ['whose claim is not movable', {}, { ...SMALL, movable: false }],
    ['whose work ends too soon to repay a move', {}, { ...SMALL, duration: '5s' }],
    ['whose movable claim has no size', {}, { movable: true, duration: '20h' }],
    ['in a pool without consolidate', { consolidate: false }, SMALL],
    ['where a cap leaves no room for the replacement', { maxNodes: 1 }, SMALL],
  ])('%s', async (_, keys, claim) => {
    const { world, end, types } = await wasteful(1, keys, claim);
    await end();
    await world.run(2 * HOUR);
    expect([await types('registered'), world.model.all.length]).toEqual([['c32'], 1]);
  });

  it('in a paused pool', async () => {
    const { world, end, types } = await wasteful(1);
    await world.call('pause', {});
    await end();
    await world.run(HOUR);
    expect([await types(), await types('registered')]).toEqual([['c32'], ['c32']]);
  });

  it('that gets other work while its replacement boots', async () => {
    const { world, end, node } = await wasteful(1);
    await end();
    await world.run(10 * SECOND);
    await world.call('claimNode', { id: node, claim: 'pinned', cpu: 1 });
    await world.run(HOUR);
    expect(await world.nodes()).toMatchObject([{ id: node, state: 'registered' }]);
  });

  it('when every cheaper type is out of stock, and no other is launched in their place', async () => {
    const { world, end, types } = await wasteful(1);
    for (const type of ['c2', 'c4', 'c8', 'c16']) world.model.setStock(0, { type });
    await end();
    await world.run(2 * HOUR);
    expect([await types('registered'), world.model.all.length]).toEqual([['c32'], 1]);
  });
});

describe('the disruption budget', () => {
  it('limits how many nodes are consolidated at once', async () => {
    const { world, end } = await wasteful(4, { disruptionBudget: 2 });
    await end();
    await world.run(HOUR);
    expect(await world.nodes({ state: 'draining' })).toHaveLength(2);
  });

  it('is shared with drift', async () => {
    const { world, end } = await wasteful(3, { disruptionBudget: 1, onDrift: 'replace' });
    await end();
    await world.run(10 * SECOND);
    await world.reload((config) => (config.provisioners.a.image = 'newer'));
    await world.run(HOUR);
    expect(await world.nodes({ state: 'draining' })).toMatchObject([{ reason: 'consolidated' }]);
  });
});

describe('going back to spot', () => {
  const machines = [{ provisioner: 'a', type: 'c2', market: ['spot', 'on-demand'] }];
  async function withoutSpot(keys: Document = {}) {
    const rig = await sizedWorld({ consolidate: true, machines, ...keys });
    rig.world.model.setStock(0, { market: 'spot' });
    const restock = async () => {
      await rig.world.run(HOUR);
      rig.world.model.setStock(10, { market: 'spot' });
      await rig.world.run(2 * HOUR);
    };
    return { ...rig, restock };
  }

  it("replaces a request's idle node within its order", async () => {
    const { world, restock } = await withoutSpot();
    const { id } = await world.call('scale', { pool: 'batch', count: 1, annotations: { job: 'x' } });
    await restock();
    expect(await world.nodes()).toMatchObject([{ market: 'spot', requestId: id, annotations: { job: 'x' } }]);
    expect(world.model.all.map(({ market }) => market)).toEqual(['on-demand', 'spot']);
    expect((await world.call('listOrders', {})).orders).toMatchObject([{ id, count: 1 }]);
  });

  it('moves the work of a preemptible task', async () => {
    const { world, start, restock } = await withoutSpot();
    await start({ id: 'a', ...SMALL, preemptible: true });
    await restock();
    expect(await world.nodes({ state: 'draining' })).toMatchObject([{ market: 'on-demand', reason: 'consolidated' }]);
  });

  it('leaves the work of any other task on demand', async () => {
    const { world, start, restock } = await withoutSpot();
    await start({ id: 'a', ...SMALL });
    await restock();
    expect(await events(world, 'plan.consolidating')).toEqual([]);
  });
});
