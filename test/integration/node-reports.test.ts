import { describe, expect, it } from 'vitest';
import { ALICE, startPool } from '../support/callers.js';
import { createWorld, HOUR, MINUTE, SECOND } from '../support/world.js';

/** A node that has joined, and reports only what the test has it report. */
async function joinedNode() {
  const world = await createWorld({ clouds: { a: {} }, config: { pools: { cpu: { maxNodes: 1 } } } });
  await world.run(SECOND);
  const [{ id }] = (await world.call('scale', { pool: 'cpu', count: 1 })).nodes;
  const joined = () => [...world.agents.values()].find(({ nodeId }) => nodeId);
  await world.run(10 * MINUTE, () => joined() !== undefined);
  const agent = joined();
  if (!agent) throw new Error('No node joined');
  agent.silent = true;
  const report = (members: object) =>
    world.settle(world.muster.callAsNode('heartbeat', agent.key, { nodeId: id, status: 'booting', ...members }));
  return { world, id, report };
}

it("shows a running step's latest output", async () => {
  const { world, id, report } = await joinedNode();
  await report({ step: 'driver', output: btoa('10%\n') });
  await report({ step: 'driver', output: btoa('10%\n20%\n') });
  expect((await world.node(id)).progress).toEqual({ step: 'driver', output: '10%\n20%\n' });
});

it("does not show one step's output as the next one's", async () => {
  const { world, id, report } = await joinedNode();
  await report({ step: 'driver', output: btoa('done\n') });
  await report({ step: 'worker' });
  expect((await world.node(id)).progress).toEqual({ step: 'worker', output: '' });
});

it('keeps the last lines of a step that hangs until the registration timeout', async () => {
  const { world, id, report } = await joinedNode();
  await report({ step: 'driver', output: btoa('waiting for the licence server\n') });
  await world.until('the node to end', async () => (await world.node(id)).state === 'terminated');
  expect(await world.node(id)).toMatchObject({
    reason: 'registration_timeout',
    progress: { step: 'driver', output: 'waiting for the licence server\n' },
  });
});

it.each(['ready', 'failed'])('shows no progress once the boot is %s', async (status) => {
  const { world, id, report } = await joinedNode();
  await report({ step: 'driver', output: btoa('10%\n') });
  await report({ status });
  expect((await world.node(id)).progress).toBeUndefined();
});

it("puts a hook's failure on the node's timeline", async () => {
  const { world, id, report } = await joinedNode();
  await report({ status: 'ready', hookFailure: { hook: 'onDrain', exitCode: 3, output: btoa('copying\nno room\n') } });
  const { events } = await world.call('listNodeEvents', { id });
  expect(events.filter(({ type }) => type === 'node.hook_failed')).toMatchObject([
    {
      message: expect.stringContaining('onDrain failed with exit code 3: no room'),
      details: { hook: 'onDrain', exitCode: '3', output: 'copying\nno room\n' },
    },
  ]);
});

describe('a node that reports a failed remount', () => {
  async function withNode(cpu = {}) {
    const callers = await startPool({ bootstrap: { busyCheck: 'pgrep job' }, ...cpu });
    const { world } = callers;
    const [node] = (await callers.order(ALICE, 1)).nodes;
    const agent = world.agentOf(node);
    const fail = (hook = 'remount') => {
      const hookFailure = { hook, exitCode: 1, output: btoa("Can't mount fs:/a at /shared.\n") };
      const beat = { nodeId: node.id, status: 'ready', busy: agent.busy, hookFailure };
      return world.settle(world.muster.callAsNode('heartbeat', agent.key, beat));
    };
    const after = (ms: number) => world.run(ms).then(() => world.node(node.id));
    return { ...callers, node, agent, fail, after };
  }

  it('is replaced in its order', async () => {
    const { node, fail, after, serving } = await withNode();
    expect(await fail()).toMatchObject({ state: 'draining' });
    expect(await after(5 * MINUTE)).toMatchObject({ state: 'terminated', reason: 'mount_failed' });
    expect(await serving()).toMatchObject([{ orderId: node.orderId }]);
  });

  it('stays for as long as it is busy', async () => {
    const { agent, fail, after } = await withNode();
    agent.busy = true;
    await fail();
    expect(await after(HOUR)).toMatchObject({ state: 'draining', reason: 'mount_failed' });
    agent.busy = false;
    expect(await after(5 * MINUTE)).toMatchObject({ state: 'terminated' });
  });

  it('does not come back into service, though its reboot had made it unhealthy', async () => {
    const { node, agent, fail, after, serving } = await withNode({ unhealthyAfter: '5m' });
    Object.assign(agent, { silent: true, busy: true });
    expect(await after(10 * MINUTE)).toMatchObject({ state: 'draining', reason: 'unhealthy' });
    await fail();
    agent.silent = false;
    expect(await after(5 * MINUTE)).toMatchObject({ state: 'draining', reason: 'mount_failed' });
    expect(await serving()).toMatchObject([{ orderId: node.orderId }]);
  });

  it('is not taken back from a drain when the pool grows again', async () => {
    const { agent, resize, fail, after, serving } = await withNode();
    agent.busy = true;
    await resize(0);
    await fail();
    await resize(1);
    expect(await after(5 * MINUTE)).toMatchObject({ state: 'draining', reason: 'mount_failed' });
    expect(await serving()).toHaveLength(1);
  });

  it('keeps the reason of a caller who had deleted it, and is not replaced', async () => {
    const { world, node, agent, fail, after, serving } = await withNode();
    agent.busy = true;
    await world.call('deleteNode', { id: node.id });
    await fail();
    expect(await after(5 * MINUTE)).toMatchObject({ state: 'draining', reason: 'deleted' });
    expect(await serving()).toEqual([]);
  });

  it("is unlike one that reports another hook's failure, which stays in service", async () => {
    const { fail, after } = await withNode();
    await fail('busyCheck');
    expect(await after(5 * MINUTE)).toMatchObject({ state: 'registered' });
  });
});
