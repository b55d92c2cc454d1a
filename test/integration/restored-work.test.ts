// Nodes, spares, jobs and runners that went to work after a backup, which is then restored.
import { describe, expect, it } from 'vitest';
import { ALICE, BOB, SMALL, startPool } from '../support/callers.js';
import { startCi } from '../support/runners.js';
import { backUpWorld } from '../support/world/backup.js';
import { type Document, HOUR, MINUTE, SECOND } from '../support/world.js';

describe('a spare that has gone to work since the backup', () => {
  /** Its agent is not heard until the test says so, as between two heartbeats. */
  async function start(pool: Document, backUpWhile: 'booting' | 'stopping' | 'stopped' | 'starting') {
    const callers = await startPool({ warm: 1, maxNodes: 2, machines: [SMALL], ...pool });
    const { world } = callers;
    const isStopped = async () => (await world.nodes({ state: 'stopped' })).length;
    if (backUpWhile === 'booting') await world.until('a join', () => [...world.agents.values()][0]?.nodeId);
    else if (backUpWhile === 'stopping') await world.run(HOUR, () => world.model.callCount('stop') > 0);
    else await world.until('a spare', isStopped);
    const scale = () => world.call('scale', { pool: 'cpu', count: 1, ttl: '30m' }, ALICE);
    if (backUpWhile === 'starting') await scale();
    const restore = await backUpWorld(world);
    if (backUpWhile !== 'starting') await scale();
    const node = await world.until('its start', async () => (await callers.serving())[0]);
    await callers.claim(node);
    const agent = Object.assign(world.agentOf(node), { silent: true });
    await restore(HOUR);
    return { ...callers, node, agent };
  }

  it.each(['stopping', 'stopped', 'starting'] as const)('is not deleted unasked, though it was %s', async (phase) => {
    const { world, agent } = await start({}, phase);
    world.config.pools.cpu.warm = 0;
    await world.start();
    await world.run(MINUTE);
    agent.silent = false;
    await world.run(20 * MINUTE);
    expect(agent.instance.state).toBe('running');
    const { orphans } = await world.call('listOrphans', {});
    expect(orphans).toContainEqual(expect.objectContaining({ instanceId: agent.instance.id, kind: 'restored' }));
  });

  it.each(['booting', 'stopping', 'stopped'] as const)('goes to no other order, though it was %s', async (phase) => {
    const { world, node } = await start({ maxNodes: 3 }, phase);
    await world.start();
    await world.run(5 * SECOND);
    const { nodes } = await world.call('scale', { pool: 'cpu', count: 1 }, BOB);
    expect(nodes.map(({ id }) => id)).not.toContain(node.id);
  });
});

it.each([
  ['is found late', 3],
  ['is never found', 2],
])('deletes no instance of a launch that was open at the backup, if one of them %s', async (_, left) => {
  const { world } = await startPool({});
  const cloud = world.clouds.a;
  world.model.faults.add({ kind: 'slow', on: 'launch', ms: 900 });
  const { id } = await world.call('scale', { pool: 'cpu', count: 3 }, ALICE);
  await world.run(MINUTE, () => world.model.all.length === 3);
  const restore = await backUpWorld(world);
  await world.run(MINUTE);
  const third = world.model.all[2];
  if (left === 2) world.model.preempt(third.id);
  await restore(5 * MINUTE);
  cloud.omits = cloud.denies = (instance) => instance === third;
  world.model.faults.add({ kind: 'fail', on: ['launch', 'poll'], probability: 1 });
  await world.start();
  await world.run(5 * SECOND);
  await world.call('cancelOrder', { id }, ALICE);
  cloud.omits = cloud.denies = () => false;
  world.model.faults.clear();
  await world.run(30 * MINUTE);
  expect([world.model.liveCount(), await world.nodes()]).toEqual([left, []]);
  expect((await world.call('listOrphans', {})).orphans).toMatchObject(Array(left).fill({ kind: 'restored' }));
});

it.each(['before the backup', 'by force'])('deletes a launching node that was cancelled %s', async (how) => {
  const { world } = await startPool({});
  world.model.faults.add({ kind: 'slow', on: 'launch', ms: 900 });
  const { id } = await world.call('scale', { pool: 'cpu', count: 1 }, ALICE);
  await world.run(MINUTE, () => world.model.all.length === 1);
  if (how === 'before the backup') await world.call('cancelOrder', { id }, ALICE);
  await (await backUpWorld(world))(5 * MINUTE);
  world.clouds.a.omits = () => true;
  world.model.faults.add({ kind: 'fail', on: ['launch', 'poll'], probability: 1 });
  await world.start();
  await world.run(5 * SECOND);
  if (how === 'by force') await world.call('cancelOrder', { id, force: true }, ALICE);
  expect([world.model.liveCount(), await world.nodes()]).toMatchObject([1, [{ state: 'terminating' }]]);
  world.clouds.a.omits = () => false;
  world.model.faults.clear();
  await world.run(30 * MINUTE);
  expect(world.model.liveCount()).toBe(0);
});

it.each(['launching', 'booting'])(
  'keeps the rest of a gang that was %s, and has lost a member since',
  async (phase) => {
    const { world } = await startPool({});
    if (phase === 'launching') world.model.faults.add({ kind: 'slow', on: 'launch', ms: 900 });
    await world.call('scale', { pool: 'cpu', count: 3, gang: true }, ALICE);
    await world.run(MINUTE, () => world.model.all.length === 3);
    if (phase === 'booting') await world.run(2 * SECOND);
    const restore = await backUpWorld(world);
    await world.run(MINUTE);
    const [lost, ...rest] = world.model.all;
    world.model.stop(lost.id);
    await restore(5 * MINUTE);
    await world.start();
    await world.run(HOUR);
    expect(rest.map(({ state }) => state)).toEqual(['running', 'running']);
  },
);

it('rebuilds a spare that is found stopped', async () => {
  const { world, order, running } = await startPool({ warm: 1 });
  const spare = await world.until('a spare', async () => (await world.nodes({ state: 'stopped' }))[0]);
  await (await backUpWorld(world))(MINUTE);
  await world.start();
  await world.run(3 * MINUTE);
  const [rebuilt] = await world.nodes({ state: 'stopped' });
  expect(running()).not.toContain(spare.instanceId);
  expect((await order(ALICE, 1)).nodes).toMatchObject([{ id: rebuilt.id }]);
});

it('does not take an adopted node for idle, where it may be running a job', async () => {
  const { world, order, resize } = await startPool({ bootstrap: { job: 'make' } });
  world.onAgent = (agent) => Object.assign(agent, { jobMs: HOUR });
  const restore = await backUpWorld(world);
  const { instance } = world.agentOf((await order(ALICE, 1)).nodes[0]);
  await restore(MINUTE);
  await world.start();
  await world.run(MINUTE);
  await world.call('adoptOrphan', { instanceId: instance.id });
  await resize(0);
  await world.run(5 * MINUTE);
  expect(instance.state).toBe('running');
});

describe.each(['github', 'gitea'] as const)('the runners of %s', (forge) => {
  it('finish the jobs that they took since the backup, and none is left', async () => {
    const ci = await startCi({ forge, pools: { ci: { minIdle: 1, warm: 1 } } });
    const { world } = ci;
    await world.run(3 * MINUTE);
    const restore = await backUpWorld(world);
    // For a runner that the backup knows, for one on its spare, and for one on a node that it does not know.
    const jobs = [1, 2, 3].map(() => ci.forge.queue(['linux'], { runMs: 15 * MINUTE }));
    await world.until('the jobs to start', () => jobs.every(({ runner }) => runner));
    await restore(MINUTE);
    Object.assign(world.config.pools.ci, { minIdle: 0, warm: 0 });
    await world.start();
    await world.run(20 * MINUTE);
    expect(jobs.map(({ outcome }) => outcome)).toEqual(['success', 'success', 'success']);
    for (const { instanceId } of (await world.call('listOrphans', {})).orphans) {
      ci.doomed.add(instanceId);
      await world.call('deleteOrphan', { instanceId });
    }
    await ci.emptied(5 * MINUTE);
  });

  it('that the backup does not know lose no job to their removal', async () => {
    const ci = await startCi({ forge });
    const { world } = ci;
    const restore = await backUpWorld(world);
    await world.call('scale', { pool: 'ci', count: 1 });
    const runner = await world.until('a runner', () => [...ci.started.values()][0]);
    await restore(MINUTE);
    ci.forge.faultOf = ({ method }) => {
      if (method === 'DELETE' && ci.forge.jobs.length === 0) {
        ci.forge.queue(['linux']);
        ci.forge.ask(runner);
      }
      return undefined;
    };
    await world.start();
    await world.run(5 * MINUTE);
    expect(ci.forge.jobs.filter(({ outcome }) => outcome === 'killed')).toEqual([]);
  });
});
