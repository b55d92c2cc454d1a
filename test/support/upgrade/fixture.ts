import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Random } from '../../../src/runtime/random.js';
import type { Agent } from '../world/agent.js';
import type { World } from '../world.js';
import { addLastingFaults, type Before, emptyWorld } from './history.js';
import type { Handover } from './suite.js';

export const FLEET = join(import.meta.dirname, '../../fixtures/ledgers/format-1-fleet');

/** All of a world that is outside its ledger. Of the user data, only the join token matters. */
export function recordWorld(world: World) {
  const instances = Object.entries(world.clouds).flatMap(([cloud, { model }]) =>
    model.all.map(({ id, zone, type, market, tags, runningAt, goneAt, preempted }) => {
      const { token, nodeId, busy, drain, silent } = world.agents.get(id) as Agent;
      const blueprint = { zone, type, market, tags, userData: token };
      return { cloud, id, blueprint, state: { runningAt, goneAt, preempted }, agent: { nodeId, busy, drain, silent } };
    }),
  );
  return { elapsed: world.clock.elapsed(), config: world.config, instances };
}

/** The recorded world, with its ledger in memory. */
export async function recordedHandover(): Promise<Handover> {
  const recorded: ReturnType<typeof recordWorld> & { before: Before } = JSON.parse(
    readFileSync(`${FLEET}.json`, 'utf8'),
  );
  const ids = recorded.instances.map(({ id }) => id);
  const cloud = { newId: (random: Random) => ids.shift() ?? `vm-${random.bytes(8).toString('hex')}` };
  // Another seed than the recording's, which would draw the same ids again.
  const world = emptyWorld({ seed: 2, config: recorded.config, clouds: { a: cloud, b: cloud, c: cloud } });
  world.sqlite.exec(readFileSync(`${FLEET}.sql`, 'utf8'));
  await world.run(recorded.elapsed);
  for (const { cloud, id, blueprint, state, agent } of recorded.instances) {
    world.onAgent = (born) => {
      Object.assign(born, agent);
      Object.assign(born.instance, { runningAt: state.runningAt });
    };
    const { model } = world.clouds[cloud];
    model.launch(blueprint);
    if (state.goneAt !== undefined) Object.assign(model.remove(id), state);
  }
  addLastingFaults(world);
  return { world, before: recorded.before };
}
