import { expect, it } from 'vitest';
import { startPool } from '../support/callers.js';
import { HOUR, MINUTE } from '../support/world.js';

/** The first `failures` nodes fail their step. */
async function start(failures: number, count: number, maxNodes = 20) {
  const started = await startPool({ keepFailed: '1h', maxNodes });
  const { world } = started;
  world.onAgent = (agent) => {
    if (agent.instance.serial < failures) agent.failingStep = 'install';
  };
  await world.call('scale', { pool: 'cpu', count });
  await world.run(10 * MINUTE);
  const kept = (await world.nodes()).filter(({ state }) => state === 'draining');
  return { ...started, kept };
}

it('keeps one failed node running with its output, and replaces them all', async () => {
  const { kept, serving, running } = await start(2, 2);
  expect(kept).toMatchObject([{ reason: 'boot_failed', failure: { step: 'install' } }]);
  expect(running()).toContain(kept[0].instanceId);
  expect(running()).toHaveLength(3);
  expect(await serving()).toHaveLength(2);
});

it('counts the kept node against the cap, until its time is over', async () => {
  const { world, kept, serving, running } = await start(1, 1, 1);
  expect(running()).toEqual([kept[0].instanceId]);
  await world.run(HOUR);
  expect((await world.node(kept[0].id)).state).toBe('terminated');
  expect(await serving()).toHaveLength(1);
  expect(world.model.peak()).toBe(1);
});

it('lets the kept node be deleted sooner, and not be put to work', async () => {
  const { world, kept, running } = await start(1, 1);
  const [{ id, instanceId }] = kept;
  await expect(world.call('undrainNode', { id })).rejects.toMatchObject({ code: 'wrong_state' });
  await world.call('deleteNode', { id, replace: true });
  await world.run(MINUTE);
  expect(running()).not.toContain(instanceId);
});
