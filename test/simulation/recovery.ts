// What follows the faults: they are healed, and then everything must come right by itself.
import assert from 'node:assert/strict';
import { ADMIN, type Document, HOUR, MINUTE, SECOND, type WorldOptions } from '../support/world.js';
import type { Slot } from './ledger.js';
import type { Range } from './owed.js';
import { type Stage, tell } from './stage.js';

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
    cloud.denies = () => false;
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
    promises.slots.every(({ id, phase }) => phase !== 'leaving' || !timed.includes(id)),
  );
  for (const agent of world.agents.values()) agent.busy = false;
  promises.claims.clear();
  for (const { nodeId, name } of promises.ledger.claims())
    await world.call('releaseClaim', { id: nodeId, claim: name });
  for (const { id, phase } of promises.slots) if (phase === 'cordoned') await tell(stage, 'root', 'deleteNode', { id });
}

/** Does what Muster leaves to an admin, going only by what it reports. */
async function attend(stage: Stage) {
  const { world, promises } = stage;
  const problems = promises.ledger.problems();
  const sweepStopped = problems.some(({ code }) => code === 'sweep_stopped');
  for (const { instanceId, kind, deleting } of promises.ledger.orphans()) {
    if (deleting || (kind === 'stray' && !sweepStopped)) continue;
    promises.condemned.add(instanceId);
    await world.call('deleteOrphan', { instanceId });
  }
  for (const { id } of promises.overCap) {
    if ((await world.node(id)).message?.includes('leaves no room')) await tell(stage, 'root', 'deleteNode', { id });
  }
  for (const { message } of problems.filter(({ code }) => code === 'boot_unfinished')) {
    for (const name of message.split(': ')[1].split(', '))
      await tell(stage, 'root', 'deleteNode', { id: (await world.node(name)).id });
  }
  for (const { message } of problems.filter(({ code }) => code === 'silent_and_draining')) {
    for (const name of message.split(': ')[1].split(', ')) {
      const { id, instanceId = '' } = await world.node(name);
      if (world.agents.get(instanceId)?.refused) await tell(stage, 'root', 'deleteNode', { id, force: true });
    }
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
    if (promises.ledger.hasHaltedRoll()) await world.call('resume', {});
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
    if (promises.slots.some(({ state }) => state !== 'registered' && state !== 'stopped')) return false;
    ({ pools } = await world.call('listPools', {}));
    const instances = promises.liveInstances();
    const isBound = ({ id, state }: Document) =>
      promises.slots.some(({ instanceId, isOff }) => instanceId === id && state === (isOff ? 'stopped' : 'running'));
    const sized = pools.every(({ desired, counts, orphans }) => counts.registered === desired && !orphans);
    return sized && instances.length === promises.slots.length && instances.every(isBound);
  };
  await world.until(what, settled, HOUR).catch((error) => {
    if (!String(error).includes('Timed out')) throw error;
    const live = promises.liveInstances().map(({ id, state }) => `${id} ${state}`);
    throw new Error(`${error.message}: ${JSON.stringify({ slots: promises.slots, live, pools }, null, 1)}`);
  });
}

/** Lifts the caps and lets every `ttl`, alert and demand run out. What is left is what the callers are still owed. */
export async function settleAccounts(stage: Stage) {
  const { world, promises, owed, count } = stage;
  await world.reload(({ limits, pools, provisioners }) => {
    for (const holder of [limits, ...Object.values<Document>(pools), ...Object.values<Document>(provisioners)])
      for (const cap of ['maxNodes', 'maxCpus', 'maxGpus', 'maxCostPerHour']) delete holder[cap];
    for (const pool of Object.values<Document>(pools)) pool.maxNodes = pool.slurm ? 6 : 100;
  });
  const findFault = async () => {
    const nodes = await world.nodes();
    const outside = (what: string, found: number, { least, most }: Range) =>
      found < least || found > most ? `${what} is owed ${least} to ${most} nodes, and has ${found}` : [];
    const { pools } = world.config;
    const ofPools = Object.entries<Document>(pools).flatMap(([name, pool]) => {
      const running = promises.liveInstances().filter(({ tags }) => tags['muster-pool'] === name);
      return outside(`the pool ${name}`, running.length, owed.ofPool(name, pool));
    });
    const ofRequests = owed.grants.flatMap((grant) => {
      const own = nodes.filter(({ orderId }) => orderId === grant.answer?.id);
      for (const { id, requester, annotations } of own) {
        const due = [grant.caller, grant.input.annotations];
        assert.deepEqual([requester, annotations], due, `Inheritance: ${id} does not show ${JSON.stringify(due)}`);
      }
      return outside(`the request ${grant.answer?.id}`, own.length, owed.ofRequest(grant, pools[grant.pool as string]));
    });
    return [...ofPools, ...ofRequests][0];
  };
  // Too many may be there for as long as a clock was ahead. Too few must not be hidden by a hold that still stands.
  for (const end = world.clock.now() + 15 * MINUTE; ; await world.run(20 * SECOND)) {
    await converge(stage, 'every pool to have its size without caps');
    const { pools } = await world.call('listPools', {});
    const fault = pools.some(({ held }) => held) ? 'an alert or demand holds nodes after its ttl' : await findFault();
    if (!fault) break;
    assert(world.clock.now() < end, `Oracle: ${fault}`);
  }
  for (const [name, pool] of Object.entries<Document>(world.config.pools)) {
    const { least, most } = owed.ofPool(name, pool);
    count(least === most ? 'pool owed an exact number' : 'pool owed a range');
  }
}

export async function checkRequests({ world, owed }: Stage) {
  for (const { answer } of owed.grants) {
    const found = await world.call('getRequest', { id: answer?.id }).catch(() => undefined);
    assert(found, `Promise 5: the acknowledged request ${answer?.id} was lost`);
  }
}

export async function emptyOut(stage: Stage) {
  const { world, promises } = stage;
  await world.reload(({ pools }) =>
    Object.values<Document>(pools).map((pool) => Object.assign(pool, { minNodes: 0, minIdle: 0, warm: 0 })),
  );
  for (const pool of Object.keys(world.config.pools))
    await world.call('setSize', { pool, desired: 0 }, { ...ADMIN, integration: 'slurm' });
  await world.until('every instance to go', async () => {
    await attend(stage);
    return promises.slots.length + promises.liveInstances().length === 0;
  });
}
