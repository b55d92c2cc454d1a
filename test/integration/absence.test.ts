import { describe, expect, it } from 'vitest';
import { instancesOf, startPool } from '../support/callers.js';
import { HOUR, MINUTE, SECOND } from '../support/world.js';

/** A node that is older than `timing.settle`, so that no lag excuses its absence. */
async function start(config: object = {}) {
  const started = await startPool({}, { timing: { heartbeat: '30s', poll: '30s' }, ...config });
  const [node] = await started.world.grow('cpu', 1);
  await started.claim(node);
  await started.world.run(20 * MINUTE);
  const { model } = started.world;
  const find = model.find.bind(model);
  /** Listings leave the instance out, and look-ups say that it does not exist. */
  const deny = (denied: boolean) => {
    started.world.clouds.a.omits = () => denied;
    model.find = (id) => (denied ? undefined : find(id));
  };
  return { ...started, node, deny };
}

describe('an instance that the cloud denies', () => {
  it.each([
    ['two replies', 70 * SECOND],
    ['an hour', HOUR],
  ])('for %s stays, while its agent reports', async (_, lasts) => {
    const { world, node, deny, running } = await start();
    deny(true);
    await world.run(lasts);
    deny(false);
    await world.run(HOUR);
    expect(await world.nodes({ state: 'all' })).toMatchObject([{ id: node.id, state: 'registered', claims: ['job'] }]);
    expect(running()).toEqual(instancesOf(node));
  });

  it('for less than three heartbeats stays, though it has no agent', async () => {
    const { world, node, deny } = await start({
      bootstrap: { mode: 'inline' },
      pools: { cpu: { maxNodes: 1, registerOn: 'running' } },
    });
    for (let spell = 0; spell < 5; spell++) {
      deny(true);
      await world.run(70 * SECOND);
      deny(false);
      await world.run(2 * MINUTE);
    }
    expect(await world.nodes({ state: 'all' })).toMatchObject([{ id: node.id, state: 'registered' }]);
  });

  it('while Muster was down stays, since its agent had nobody to report to', async () => {
    const { world, node, deny } = await start();
    deny(true);
    await world.run(40 * SECOND);
    await world.restart(10 * MINUTE);
    await world.run(10 * MINUTE);
    expect(await world.node(node.id)).toMatchObject({ state: 'registered' });
  });

  it('and that has fallen silent ends, and is replaced', async () => {
    const { world, node, serving } = await start();
    Object.assign(world.model.behaviour, { deleteMs: 0, lingerMs: 0 });
    world.model.remove(node.instanceId as string);
    await world.run(4 * MINUTE);
    expect(await world.node(node.id)).toMatchObject({ state: 'terminated', reason: 'vanished' });
    expect(await serving()).toHaveLength(1);
  });
});

it('an instance that the cloud calls failed stays while its agent reports, and goes once that is silent', async () => {
  const { world, node } = await start();
  world.clouds.a.staleState = ({ id }) => (id === node.instanceId ? 'failed' : undefined);
  await world.run(HOUR);
  expect(await world.node(node.id)).toMatchObject({ state: 'registered', claims: ['job'] });
  world.agentOf(node).silent = true;
  await world.run(4 * MINUTE);
  expect(await world.node(node.id)).toMatchObject({ reason: 'stopped' });
});
