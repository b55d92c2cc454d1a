import { expect, it } from 'vitest';
import { createWorld, MINUTE, SECOND } from '../support/world.js';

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
