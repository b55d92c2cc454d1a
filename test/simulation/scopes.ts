import assert from 'node:assert/strict';
import { MINUTE } from '../support/world.js';
import { type Stage, tell } from './stage.js';

/** Two tokens, each with a pool of its own, use the same names. Starts and ends with an empty fleet. */
export async function shareNames(stage: Stage) {
  const { world, dice, promises, count } = stage;
  const pools = ['cpu', 'gpu'];
  if (!world.config.pools.gpu) return;
  const instancesOf = (pool: string) => promises.liveInstances().filter(({ tags }) => tags['muster-pool'] === pool);
  const expectNodes = async (what: string, ...counts: number[]) => {
    const fleet = () => String(pools.map((pool) => instancesOf(pool).length));
    const isReady = () => fleet() === String(counts) && promises.slots.every(({ state }) => state === 'registered');
    await world.until(`Scope: ${counts} nodes after ${what}`, isReady, 15 * MINUTE);
  };
  await world.reload((config) => pools.map((pool) => delete config.pools[pool].idleTimeout));

  if (dice.chance(0.5)) {
    const tasks = [{ count: 1, cpu: 1, memory: '1Gi', preemptible: true }];
    for (const pool of pools) await tell(stage, `only-${pool}`, 'putDemand', { source: 'shared', ttl: '1h', tasks });
    await expectNodes('two demands of one name', 1, 1);
    const [kept] = instancesOf('gpu');
    await tell(stage, 'only-cpu', 'putDemand', { source: 'shared', tasks: [] });
    await expectNodes('one of them was withdrawn', 0, 1);
    assert.equal(instancesOf('gpu')[0], kept, "Scope: one token's demand took another's node");
    await tell(stage, 'only-gpu', 'putDemand', { source: 'shared', tasks: [] });
    count('shared demand source');
  } else {
    await tell(stage, 'only-gpu', 'scale', { pool: 'gpu', count: 1, names: ['shared'] });
    await expectNodes('a named node was asked for', 0, 1);
    const own = await world.node('shared');
    const remove = () => tell(stage, 'only-gpu', 'deleteNode', { id: own.id });
    const name = dice.pick([own.id, own.instanceId as string, own.name]);
    // A live node's name is taken in every pool.
    if (name === own.name) await remove();
    const { nodes } = await tell(stage, 'only-cpu', 'scale', { pool: 'cpu', count: 1, names: [name] });
    for (const [pool, id] of Object.entries({ gpu: own.id, cpu: nodes[0]?.id })) {
      const found = await tell(stage, `only-${pool}`, 'getNode', { id: name });
      assert.equal(found.id, id, `Scope: ${name} is ${id} in ${pool}, and its token was shown ${found.id}`);
    }
    await tell(stage, 'only-cpu', 'deleteNode', { id: name });
    await remove();
    count('shared name');
  }
  await expectNodes('both were done', 0, 0);
}
