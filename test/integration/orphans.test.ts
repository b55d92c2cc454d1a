import { describe, expect, it } from 'vitest';
import { buildWorld, createWorld, HOUR, MINUTE, type World } from '../support/world.js';

const pool = 'cpu';
const config = { pools: { cpu: { maxNodes: 10 } } };

function plant(world: World, count: number, tags: Record<string, string> = {}) {
  const ledger = world.sqlite.prepare("select value from meta where key = 'ledgerId'").pluck().get() as string;
  const ours = { 'muster-cluster': 'muster', 'muster-ledger': ledger, 'muster-pool': pool, 'muster-launch': 'lost' };
  return world.model.launch({ count, zone: 'z1', type: 'small', market: 'on-demand', tags: { ...ours, ...tags } })
    .instances;
}

describe('orphans', () => {
  it('count at once, and ours alone are deleted after the grace', async () => {
    const world = await createWorld({ config });
    const instances = [
      ...plant(world, 1),
      ...plant(world, 1, { 'muster-ledger': 'other' }),
      ...plant(world, 1, { 'muster-cluster': 'x' }),
    ];
    await world.run(9 * MINUTE);
    expect(await world.pool()).toMatchObject({ orphans: 2, headroom: 8, problems: [{ code: 'orphans' }] });
    await world.run(HOUR);
    expect(instances.map(({ state }) => state)).toEqual(['gone', 'running', 'running']);
    expect((await world.call('listOrphans', {})).orphans).toMatchObject([{ kind: 'foreign' }]);
  });

  it("keep a new ledger from launching past the cap beside a lost one's instances", async () => {
    const world = await buildWorld({ config });
    const [first] = plant(world, 8, { 'muster-ledger': 'lost' });
    await world.start();
    expect(await world.call('scale', { pool, count: 5 })).toMatchObject({ granted: 5 });
    await world.run(5 * MINUTE);
    expect(world.model.peak()).toBe(10);
    await world.call('deleteOrphan', { instanceId: first.id });
    await world.run(5 * MINUTE);
    expect([(await world.pool()).counts.registered, world.model.peak()]).toEqual([3, 10]);
  });

  it('are not swept when they are many, and can be adopted', async () => {
    const world = await createWorld({ config });
    const [first] = plant(world, 7);
    await world.run(30 * MINUTE);
    expect((await world.pool()).problems.map(({ code }) => code)).toContain('sweep_stopped');
    expect(await world.call('adoptOrphan', { instanceId: first.id })).toMatchObject({
      state: 'registered',
      instanceId: first.id,
    });
    await world.run(30 * MINUTE);
    expect(await world.pool()).toMatchObject({ desired: 1, orphans: 6, headroom: 3 });
    expect([world.model.liveCount(), world.model.all.length]).toEqual([7, 7]);
  });

  it('stay while an admin works through a stopped sweep, which starts again after the last', async () => {
    const world = await createWorld({ config });
    for (const { id } of plant(world, 7)) {
      await world.run(15 * MINUTE);
      await world.call('adoptOrphan', { instanceId: id });
    }
    await world.run(MINUTE);
    expect(await world.pool()).toMatchObject({ counts: { registered: 7 }, problems: [] });
    const [later] = plant(world, 1);
    await world.run(15 * MINUTE);
    expect(later.state).toBe('gone');
  });

  it.each([
    ['that are listed before the catalog answers', pool, true],
    ['of a pool that is no longer configured', 'old', false],
  ])('count against a money cap: those %s', async (_, owner, catalogIsLate) => {
    const world = await buildWorld({
      clouds: { a: { offers: { small: { costPerHour: 1 } } } },
      config: { ...config, limits: { maxCostPerHour: 5 } },
    });
    if (catalogIsLate) world.model.faults.add({ kind: 'fail', on: 'catalog', probability: 1 });
    await world.start();
    await world.run(MINUTE);
    plant(world, 3, { 'muster-ledger': 'lost', 'muster-pool': owner });
    await world.run(MINUTE);
    world.model.faults.clear();
    await world.run(5 * MINUTE);
    expect(await world.call('scale', { pool, count: 5 })).toMatchObject({ granted: 2 });
  });

  it('are still found when the provisioner that launched them has been renamed', async () => {
    const world = await buildWorld({ clouds: { a: {}, b: {} }, config });
    world.clouds.b = world.clouds.a;
    await world.start();
    const [{ id }] = await world.grow(pool, 1);
    await world.call('deleteNode', { id });
    await world.run(MINUTE);
    await world.reload(({ provisioners, pools }) => {
      delete provisioners.a;
      pools.cpu.machines[0].provisioner = 'b';
    });
    const [late] = plant(world, 1, world.model.all[0].tags);
    await world.run(15 * MINUTE);
    expect(late.state).toBe('gone');
  });

  it('are not made of the instances of another provisioner in the same account', async () => {
    const world = await buildWorld({ clouds: { a: {}, b: {} }, config });
    world.clouds.b = world.clouds.a;
    await world.start();
    await world.grow(pool, 2);
    await world.run(30 * MINUTE);
    expect(await world.pool()).toMatchObject({ orphans: 0, counts: { registered: 2 } });
  });

  it('include a forgotten node that turns out to exist', async () => {
    const world = await createWorld({ config });
    const [{ id }] = await world.grow(pool, 1);
    await expect(world.call('forgetNode', { id })).rejects.toThrow('Delete it first');
    world.model.faults.add({ kind: 'auth', probability: 1 });
    await world.call('deleteNode', { id });
    await world.run(5 * MINUTE);
    expect(await world.call('forgetNode', { id })).toMatchObject({ state: 'terminated', reason: 'forgotten' });
    expect((await world.call('listAudit', { filter: 'type=node.forgotten actor=admin' })).events).toHaveLength(1);
    world.model.faults.clear();
    await world.until('its deletion', () => world.model.liveCount() === 0);
  });
});
