import Sqlite from 'better-sqlite3';
import { describe, expect, it } from 'vitest';
import { INTEGRATIONS } from '../../src/integrations/registry.js';
import type { Driver } from '../../src/ledger/driver.js';
import { sqliteDriver } from '../../src/ledger/sqlite.js';
import { MusterError } from '../../src/model/errors.js';
import { ADMIN, buildWorld, createWorld, type Document, MINUTE, SECOND } from '../support/world.js';

const pool = 'cpu';
const config = { pools: { cpu: { maxNodes: 2 } } };

describe('a reload', () => {
  it('whose commit fails is not in force, though another write of that commit saw it', async () => {
    const sqlite = sqliteDriver(new Sqlite());
    let full = false;
    const driver: Driver = {
      ...sqlite,
      transact: (fn) =>
        sqlite.transact(async (query) => {
          const value = await fn(query);
          if (full) throw new MusterError('unavailable', 'The disk is full');
          return value;
        }),
    };
    const world = await createWorld({ config, driver });
    await world.run(SECOND);
    full = true;
    world.config.pools.cpu.maxNodes = 50;
    const reload = world.muster.call('reloadConfig', ADMIN, {});
    const scale = Promise.resolve().then(() => world.muster.call('scale', ADMIN, { pool, count: 1 }));
    expect(await world.settle(Promise.allSettled([reload, scale]))).toMatchObject([
      { status: 'rejected' },
      { status: 'rejected' },
    ]);
    full = false;
    expect(await world.call('scale', { pool, count: 50 })).toMatchObject({ granted: 2 });
    expect(await world.reload(({ pools }) => (pools.cpu.maxNodes = 3))).toMatchObject({ revision: 2 });
    expect(await world.pool()).toMatchObject({ maxNodes: 3 });
  });

  it('that moves a provisioner takes nothing from a listing that began before it', async () => {
    const world = await buildWorld({ config, clouds: { a: {}, b: { callMs: 10 * SECOND } } });
    const tags = { 'muster-cluster': 'muster', 'muster-ledger': 'lost', 'muster-pool': pool, 'muster-launch': 'x' };
    const { b } = world.clouds;
    b.model.launch({ zone: 'z1', type: 'small', market: 'on-demand', tags });
    await world.start();
    await world.until('the look-up', () => b.model.callCount('describe'));
    // Its new place never confirms that an orphan of the old one is gone.
    world.clouds.b = world.clouds.a;
    world.model.faults.add({ kind: 'fail', on: 'describe', probability: 1 });
    await world.reload(({ provisioners }) => (provisioners.b.region = 'there'));
    await world.run(MINUTE);
    expect(await world.pool()).toMatchObject({ orphans: 0, headroom: 2 });
  });
});

it.each<[string, (config: Document) => unknown]>([
  ['a rule across keys', ({ pools }) => (pools.cpu.minNodes = 99)],
  ["a provisioner's setting", ({ provisioners }) => (provisioners.a.zones = {})],
  ['a machine', ({ pools }) => (pools.cpu.machines = 7)],
  ['a whole pool', ({ pools }) => (pools.cpu = 7)],
])('an old revision that this version refuses for %s stops no start, and is no drift', async (_, spoil) => {
  const world = await createWorld({ config });
  const [node] = await world.grow(pool, 1);
  const accepted = structuredClone(world.config);
  spoil(accepted);
  world.sqlite.prepare('update revisions set source = ?').run(JSON.stringify(accepted));
  world.database.driver = sqliteDriver(world.sqlite);
  const { cpu } = world.config.pools;
  await expect(world.reload((config) => (config.pools = { gpu: cpu }))).rejects.toThrow("can't be removed");
  world.config.pools = { cpu };
  await world.restart();
  await world.run(MINUTE);
  expect((await world.call('getConfig', {})).revision).toBe(2);
  expect([(await world.node(node.id)).drifted ?? false, world.logs]).toEqual([false, []]);
});

it.each([1, 2])('a start of %i clears the problems of integrations that have left, and no others', async (replicas) => {
  const world = await createWorld({ config, replicas, integrations: INTEGRATIONS });
  const codes = ['kubernetes_unreachable', 'notifications.chat', 'tes_unreachable:tes:funnel', 'test_of.another'];
  await world.settle(
    world.muster.host.write(async (edit) => {
      for (const code of codes) await edit.setProblem('all', code, { message: code, remedy: '' });
    }),
  );
  await world.restart();
  expect((await world.pool()).problems.map(({ code }) => code)).toEqual(['test_of.another']);
  expect((await world.call('listAudit', { filter: 'type=problem.cleared' })).events).toHaveLength(3);
});
