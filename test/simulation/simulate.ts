import assert from 'node:assert/strict';
import { MusterError } from '../../src/domain/errors.js';
import { sleep } from '../../src/runtime/clock.js';
import { ADMIN, buildWorld, type Document, HOUR, MINUTE, SECOND, type WorldOptions } from '../support/world.js';
import { CALLERS, crash, launchFault, MISHAPS, type Stage } from './actors.js';
import { Dice } from './dice.js';
import { Promises } from './promises.js';
import { burstWorld, randomWorld } from './scenario.js';
import { SOURCES } from './sources.js';

export type Tally = Record<string, number>;

/** Starts a process for each that has died, as a supervisor would. */
function respawn({ world }: Stage, replicas: number) {
  for (let alive = world.replicas.length; alive < replicas; alive++) world.spawn();
}

async function heal(stage: Stage, options: WorldOptions) {
  const { world, promises } = stage;
  world.onAgent = () => {};
  for (const agent of world.agents.values()) Object.assign(agent, { busy: false, silent: false });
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
  promises.claims.clear();
  for (const { nodeId, name } of promises.rows('select * from claims'))
    await world.call('releaseClaim', { id: nodeId, claim: name });
  for (const { id, bucket } of promises.slots) if (bucket === 'cordoned') await world.call('deleteNode', { id });
}

/** Every pool has its size, and the clouds hold exactly those nodes. */
async function converge({ world, promises }: Stage, what: string) {
  let pools: Document[] = [];
  const settled = async () => {
    for (const { instanceId } of promises.rows(
      'select "instanceId" from orphans where kind = \'foreign\' and "removeAt" is null',
    )) {
      promises.condemned.add(instanceId);
      await world.call('deleteOrphan', { instanceId });
    }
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

async function emptyOut(stage: Stage) {
  const { world, promises } = stage;
  await world.reload(({ pools }) =>
    Object.values<Document>(pools).map((pool) => Object.assign(pool, { minNodes: 0, minIdle: 0 })),
  );
  for (const pool of Object.keys(world.config.pools))
    await world.call('setSize', { pool, desired: 0 }, { ...ADMIN, integration: 'slurm' });
  await world.until('every instance to go', () => promises.slots.length + promises.liveInstances().length === 0);
  promises.atTheEnd();
}

async function play(
  seed: number,
  build: typeof randomWorld,
  script: (stage: Stage, options: WorldOptions) => Promise<void>,
) {
  const dice = new Dice(`${build.name} ${seed}`);
  const options = build(seed, dice);
  const world = await buildWorld(options);
  const tally: Tally = {};
  const count = (what: string, times = 1) => {
    tally[what] = (tally[what] ?? 0) + times;
  };
  const stage: Stage = { world, dice, promises: new Promises(world), count };
  try {
    await world.start();
    await script(stage, options);
    await emptyOut(stage);
  } catch (error) {
    const { message } = error as Error;
    throw Object.assign(new Error(`Seed ${seed} failed at ${world.clock.elapsed()} ms: ${message}`, { cause: error }), {
      world,
    });
  }
  for (const { model } of Object.values(world.clouds)) {
    for (const [kind, times] of Object.entries(model.faults.fired)) if (times) count(kind, times);
    count('instance', model.all.length);
  }
  count('step', world.clock.steps);
  world.sqlite.close();
  return tally;
}

/** Random callers and faults; then the faults are healed, and all must come right. */
export function simulate(seed: number) {
  return play(seed, randomWorld, async (stage, options) => {
    const { world, dice, promises, count } = stage;
    world.onAgent = (agent) => {
      if (dice.chance(0.05)) agent.failingStep = 'install';
      else agent.silent = dice.chance(0.05);
      agent.onDrainMs = dice.int(0, 20 * SECOND);
    };
    for (const cloud of Object.values(world.clouds)) {
      // Only a known instance: for an unknown launch, a listing that succeeds is assumed to be complete.
      cloud.omits = ({ id }) => {
        const omitted = dice.chance(0.05) && promises.slots.some((slot) => slot.instanceId === id);
        if (omitted) count('partial listing');
        return omitted;
      };
    }
    for (let turn = dice.int(20, 50); turn > 0; turn--) {
      dice.pick(dice.chance(0.55) ? [...CALLERS, ...SOURCES] : MISHAPS)(stage);
      await world.run(dice.pick([0, 2, dice.int(0, SECOND), dice.int(0, 10 * SECOND), dice.int(0, 20 * SECOND)]));
      if (dice.chance(0.5)) respawn(stage, options.replicas ?? 1);
    }
    await heal(stage, options);
    await converge(stage, 'every pool to have its size');
  });
}

/** 300 callers, who retry with their keys, against a cap of 25, under crashes and lost, late and slow launches. */
export function simulateBurst(seed: number) {
  return play(seed, burstWorld, async (stage, options) => {
    const { world, dice, promises } = stage;
    world.model.faults.add(
      { kind: 'slow', on: 'launch', ms: 5000 },
      { kind: 'lost-reply', on: 'launch' },
      launchFault(stage),
    );
    let granted = 0;
    let unanswered = 300;
    async function caller(idempotencyKey: string, pause: number): Promise<unknown> {
      await sleep(world.clock, pause);
      try {
        const answer = await world.viaNetwork((muster) =>
          muster.call('scale', ADMIN, { pool: 'cpu', count: 1, idempotencyKey }),
        );
        granted += answer.granted;
        promises.acknowledged.add(answer.id);
      } catch (error) {
        if (error instanceof MusterError && error.code === 'unavailable') return caller(idempotencyKey, SECOND);
        if ((error as MusterError).code !== 'cap_reached') world.fail(error);
      }
      return unanswered--;
    }
    for (let index = 0; index < 300; index++)
      void caller(`key-${index}`, index < 20 ? dice.int(0, 8000) : dice.int(80, 100) * 100);
    for (let crashes = 0; crashes < 5; crashes++) {
      await world.run(dice.int(0, 5000));
      crash(stage);
      await world.run(dice.int(0, 1000));
      respawn(stage, 1);
    }
    await heal(stage, options);
    await world.until('every answer', () => unanswered === 0, MINUTE);
    await converge(stage, '25 nodes');
    assert.deepEqual(
      { granted, live: world.model.liveCount(), peak: world.model.peak() },
      { granted: 25, live: 25, peak: 25 },
    );
  });
}

export async function simulateMany(run: (seed: number) => Promise<Tally>, first: number, seeds: number) {
  const total: Tally = {};
  for (let seed = first; seed < first + seeds; seed++) {
    for (const [what, times] of Object.entries(await run(seed))) total[what] = (total[what] ?? 0) + times;
  }
  return total;
}
