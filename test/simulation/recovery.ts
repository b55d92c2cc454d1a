// What follows the faults: they are healed, and then everything must come right by itself.
import { ADMIN, type Document, HOUR, SECOND, type WorldOptions } from '../support/world.js';
import type { Stage } from './actors.js';
import type { Slot } from './slots.js';

/** Starts a process for each that has died, as a supervisor would. */
export function respawn({ world }: Stage, replicas: number) {
  for (let alive = world.replicas.length; alive < replicas; alive++) world.spawn();
}

export async function heal(stage: Stage, options: WorldOptions) {
  const { world, promises } = stage;
  world.onAgent = () => {};
  for (const agent of world.agents.values()) agent.silent = false;
  for (const cloud of Object.values(world.clouds)) {
    cloud.model.faults.clear();
    cloud.omits = () => false;
    for (const zone of ['z1', 'z2'])
      for (const set of ['setStock', 'setQuota'] as const) cloud.model[set](999, { zone });
    for (const { id } of cloud.model.live()) if (world.agents.get(id)?.noticeGiven) cloud.model.preempt(id);
  }
  const healthy = () => {
    for (const replica of world.replicas) Object.assign(replica, { mishap: undefined }).clock.offset = 0;
    respawn(stage, options.replicas ?? 1);
    return !world.database.down && world.replicas.every((replica) => replica.started && replica.clock.running);
  };
  // Requests that were sent to a frozen replica arrive now.
  await world.until('the replicas', healthy);
  await world.run(SECOND);
  await world.until('the replicas', healthy);
  await world.call('resume', {});
  const timed = promises.slots.filter(({ pool }) => world.config.pools[pool].drainTimeout).map(({ id }) => id);
  await world.until('every drain that has a timeout to end', () =>
    promises.slots.every(({ id, bucket }) => bucket !== 'leaving' || !timed.includes(id)),
  );
  for (const agent of world.agents.values()) agent.busy = false;
  promises.claims.clear();
  for (const { nodeId, name } of promises.rows('select * from claims'))
    await world.call('releaseClaim', { id: nodeId, claim: name });
  for (const { id, bucket } of promises.slots) if (bucket === 'cordoned') await world.call('deleteNode', { id });
}

/** Does what Muster leaves to an admin, going only by what it reports. */
async function attend({ world, promises }: Stage) {
  const problems = promises.rows('select code, message from problems');
  const sweepStopped = problems.some(({ code }) => code === 'sweep_stopped');
  for (const { instanceId, kind } of promises.rows('select * from orphans where "removeAt" is null')) {
    if (kind !== 'foreign' && !sweepStopped) continue;
    promises.condemned.add(instanceId);
    await world.call('deleteOrphan', { instanceId });
  }
  for (const { id } of promises.overCap) {
    if ((await world.node(id)).message?.includes('leaves no room')) await world.call('deleteNode', { id });
  }
  for (const { message } of problems.filter(({ code }) => code === 'boot_unfinished')) {
    for (const id of message.split(': ')[1].split(', ')) await world.call('deleteNode', { id });
  }
}

/** What has drifted, or has a `maxAge`, must be rolled. Then ageing stops, so that the pools can rest. */
export async function finishRolls(stage: Stage) {
  const { world, promises } = stage;
  const { pools } = world.config;
  // What a crashed replica was asked to publish may have been lost.
  await world.reload();
  const ageing = new Set(promises.slots.filter(({ pool }) => pools[pool].maxAge).map(({ id }) => id));
  const isOutdated = ({ id, pool, drifted, launchId, named, gang }: Slot) =>
    launchId !== null && (ageing.has(id) || (drifted && !named && !gang && pools[pool].onDrift === 'replace'));
  await world.until('every roll to end', async () => {
    await attend(stage);
    // A node from before the healing may still fail to boot, which halts a roll.
    if (promises.rows('select 1 from pools where "rollHalted"').length) await world.call('resume', {});
    return !promises.slots.some(isOutdated);
  });
  if (!Object.values<Document>(pools).some(({ maxAge }) => maxAge)) return;
  await world.reload(() => Object.values<Document>(pools).map((pool) => delete pool.maxAge));
}

/** Every pool has its size, and the clouds hold exactly those nodes. */
export async function converge(stage: Stage, what: string) {
  const { world, promises } = stage;
  let pools: Document[] = [];
  const settled = async () => {
    await attend(stage);
    if (promises.slots.some(({ state }) => state !== 'registered')) return false;
    ({ pools } = await world.call('listPools', {}));
    const instances = promises.liveInstances();
    const isBound = ({ id, state }: Document) =>
      state === 'running' && promises.slots.some(({ instanceId }) => instanceId === id);
    const sized = pools.every(({ desired, counts, orphans }) => counts.registered === desired && !orphans);
    return sized && instances.length === promises.slots.length && instances.every(isBound);
  };
  await world.until(what, settled, HOUR).catch((error) => {
    if (!String(error).includes('Timed out')) throw error;
    const live = promises.liveInstances().map(({ id, state }) => `${id} ${state}`);
    throw new Error(`${error.message}: ${JSON.stringify({ slots: promises.slots, live, pools }, null, 1)}`);
  });
}

export async function emptyOut(stage: Stage) {
  const { world, promises } = stage;
  await world.reload(({ pools }) =>
    Object.values<Document>(pools).map((pool) => Object.assign(pool, { minNodes: 0, minIdle: 0 })),
  );
  for (const pool of Object.keys(world.config.pools))
    await world.call('setSize', { pool, desired: 0 }, { ...ADMIN, integration: 'slurm' });
  await world.until('every instance to go', async () => {
    await attend(stage);
    return promises.slots.length + promises.liveInstances().length === 0;
  });
  promises.atTheEnd();
}
