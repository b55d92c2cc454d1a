import { describe, expect, it } from 'vitest';
import type { Caller } from '../../src/service/muster.js';
import { SMALL, startPool } from '../support/callers.js';
import { ADMIN, MINUTE, type World } from '../support/world.js';

const OURS: Caller = { name: 'ours', role: 'scheduler', pools: ['cpu'] };
const THEIRS: Caller = { name: 'theirs', role: 'scheduler', pools: ['other'] };

const start = () => startPool({}, { pools: { other: { maxNodes: 9, busyFrom: 'claims', machines: [SMALL] } } });

describe("a token for one pool, whose neighbour has named a node after its own node's", () => {
  it.each(['id', 'instanceId'] as const)('%s still reaches its own node', async (field) => {
    const { world } = await start();
    const [node] = await world.grow('cpu', 1);
    const id = node[field] as string;
    await world.call('scale', { pool: 'other', count: 1, names: [id] }, THEIRS);
    expect(await world.call('claimNode', { id, claim: 'job' }, OURS)).toMatchObject({ id: node.id });
  });

  it.each(['id', 'instanceId'] as const)('%s leaves the neighbour its node too', async (field) => {
    const { world } = await start();
    const id = (await world.grow('cpu', 1))[0][field] as string;
    const { nodes } = await world.call('scale', { pool: 'other', count: 1, names: [id] }, THEIRS);
    expect(await world.call('getNode', { id }, THEIRS)).toMatchObject({ id: nodes[0].id });
  });

  it('name, once that was free, still reaches its own draining node', async () => {
    const { world, claim } = await start();
    const [node] = await world.grow('cpu', 1, { names: ['worker'] });
    await claim(node);
    await world.call('deleteNode', { id: 'worker' }, OURS);
    await world.call('scale', { pool: 'other', count: 1, names: ['worker'] }, THEIRS);
    expect(await world.call('releaseClaim', { id: 'worker', claim: 'job' }, OURS)).toMatchObject({ id: node.id });
  });
});

it('an instance id wins over a name, for a caller who sees both', async () => {
  const { world } = await start();
  const [node] = await world.grow('cpu', 1);
  await world.call('scale', { pool: 'other', count: 1, names: [node.instanceId as string] }, THEIRS);
  expect(await world.node(node.instanceId as string)).toMatchObject({ id: node.id });
});

it('a live name stays unique over all pools', async () => {
  const { world } = await start();
  await world.grow('cpu', 1, { names: ['worker'] });
  const refusal = world.call('scale', { pool: 'other', count: 1, names: ['worker'] }, THEIRS);
  await expect(refusal).rejects.toMatchObject({ code: 'name_taken' });
});

describe("a demand's source name", () => {
  const desired = async (world: World) => ({
    cpu: (await world.pool('cpu')).desired,
    other: (await world.pool('other')).desired,
  });

  it('can be used by the tokens of two pools at once', async () => {
    const { world, demand } = await start();
    await demand(1, THEIRS);
    await demand(2, OURS);
    await world.run(MINUTE);
    expect(await desired(world)).toEqual({ cpu: 2, other: 1 });
  });

  it("is withdrawn only in the caller's own pools", async () => {
    const { world, demand } = await start();
    await demand(1, THEIRS);
    await demand(2, OURS);
    await demand(0, OURS);
    await world.run(MINUTE);
    expect(await desired(world)).toEqual({ cpu: 0, other: 1 });
  });

  it("is cancelled only in the caller's own pools", async () => {
    const { world, demand } = await start();
    await demand(1, THEIRS);
    await demand(2, OURS);
    const [{ id }] = (await world.call('listOrders', {}, OURS)).orders;
    await world.call('cancelOrder', { id }, OURS);
    await world.run(MINUTE);
    expect(await desired(world)).toEqual({ cpu: 0, other: 1 });
  });

  it('is withdrawn everywhere by a wider token', async () => {
    const { world, demand } = await start();
    await demand(1, THEIRS);
    await demand(2, OURS);
    await demand(0, ADMIN);
    await world.run(MINUTE);
    expect(await desired(world)).toEqual({ cpu: 0, other: 0 });
  });
});

describe("another pool's order", () => {
  it('is left out of the list', async () => {
    const { world } = await start();
    await world.call('scale', { pool: 'other', count: 1 }, THEIRS);
    const { id } = await world.call('scale', { pool: 'cpu', count: 1 }, OURS);
    expect((await world.call('listOrders', {}, OURS)).orders).toMatchObject([{ id }]);
  });

  it("can't be listed by naming the pool", async () => {
    const { world } = await start();
    await expect(world.call('listOrders', { pool: 'other' }, OURS)).rejects.toMatchObject({ code: 'forbidden' });
  });

  it("can't be cancelled", async () => {
    const { world } = await start();
    const { id } = await world.call('scale', { pool: 'other', count: 1 }, THEIRS);
    await expect(world.call('cancelOrder', { id }, OURS)).rejects.toMatchObject({ code: 'forbidden' });
  });
});

describe('the event of a refused configuration', () => {
  async function typesSeenBy(caller: Caller) {
    const { world } = await start();
    await expect(world.reload((file) => (file.pools.cpu.maxNodes = 'many'))).rejects.toThrow('maxNodes');
    await world.call('scale', { pool: 'cpu', count: 1 });
    const read = async () => {
      const types: string[] = [];
      for await (const { type } of await world.muster.watchEvents(
        caller,
        { after: '0' },
        new AbortController().signal,
      )) {
        if (type === 'scale.granted') break;
        types.push(type);
      }
      return types;
    };
    return world.settle(read());
  }

  it.each(['viewer', 'scheduler'] as const)('is kept from a %s who follows events from the start', async (role) => {
    expect(await typesSeenBy({ name: 'follower', role })).not.toContain('config.refused');
  });

  it('reaches an admin', async () => {
    expect(await typesSeenBy(ADMIN)).toContain('config.refused');
  });
});
