import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { MusterError } from '../../src/model/errors.js';
import type { NodeView } from '../../src/service/operations/views.js';
import { fraction, seededRandom } from '../fakes/model.js';
import { ALERTS, ALICE, alertDelivery, BOB, callersOf, SMALL } from '../support/callers.js';
import { emptyWorld, everyInstance, takeOver } from '../support/upgrade/history.js';
import { checkOutReleased, type Released, type ReleasedProcess } from '../support/upgrade/released.js';
import { HOUR, MINUTE, SECOND, type World } from '../support/world.js';

const SEEDS = Number(process.env.UPGRADE_SEEDS ?? 10);
const POOLS = ['cpu', 'other'];
const SOURCES = ['first', 'second'];
/** Longer than a history and the half hour after it, since the two versions end a ttl differently. */
const TTL = '3h';

let released: Released;
beforeAll(async () => {
  released = await checkOutReleased();
});
afterAll(() => released?.remove());

function diceOf(seed: number) {
  const random = seededRandom(seed);
  const upTo = (most: number) => Math.floor(fraction(random) * (most + 1));
  return { upTo, pick: <T>(items: readonly T[]) => items[upTo(items.length - 1)] };
}

async function actAtRandom(world: World, old: ReleasedProcess, { upTo, pick }: ReturnType<typeof diceOf>) {
  const pool = pick(POOLS);
  const node: NodeView | undefined = pick(await world.nodes());
  const id = node?.id ?? 'none';
  const scale = (more: object) => world.call('scale', { pool, count: 1 + upTo(2), ...more }, pick([ALICE, BOB]));
  const tasks = [{ count: 1 + upTo(3), cpu: 2, memory: '1Gi', labels: { pool } }];
  const actions = [
    () => scale({}),
    () => scale({ ttl: TTL }),
    () => scale({ gang: true }),
    () => scale({ count: 1, names: [`named-${upTo(99)}`] }),
    () => world.call('setSize', { pool, desired: upTo(6) }),
    () => world.call('claimNode', { id, claim: 'job' }),
    () => world.call('claimNode', { id, claim: 'job' }),
    () => world.call('releaseClaim', { id, claim: 'job' }),
    () => world.call('deleteNode', { id, replace: pick([false, true]) }),
    () => world.call(pick(['drainNode', 'undrainNode'] as const), { id }),
    () => world.call('putDemand', { source: pick(SOURCES), tasks: pick([tasks, tasks, []]), ttl: TTL }),
    () =>
      old.deliver('alerts', alertDelivery(pick(['firing', 'firing', 'resolved'] as const), 1 + upTo(2), pick(SOURCES))),
    () => world.call(pick(['pause', 'resume', 'resume'] as const), { pool }),
    () => world.reload((file) => (file.pools[pool].minNodes = upTo(2))),
    () => world.reload((file) => (file.pools[pool].maxNodes = 4 + upTo(8))),
    async () => node?.instanceId && world.model.preempt(node.instanceId),
    async () => world.model.faults.add({ kind: pick(['lost-reply', 'late', 'slow', 'fail'] as const), on: 'launch' }),
  ];
  await pick(actions)().catch((error: unknown) => {
    if (!(error instanceof MusterError) || error.code === 'internal') throw error;
  });
}

/** The same seed gives the same history, which ends with a kill a few timers after the last call. */
async function killedAtRandom(seed: number) {
  const dice = diceOf(seed);
  const poolOf = (pool: string) => ({
    maxNodes: 12,
    minNodes: dice.pick([0, 0, 2]),
    minIdle: dice.pick([0, 0, 0, 1]),
    idleTimeout: dice.pick([undefined, undefined, TTL]),
    busyFrom: 'claims',
    onDrift: 'replace',
    labels: { pool },
    machines: [{ ...SMALL }],
  });
  const config = {
    timing: { heartbeat: '2m', poll: '1m', lease: '2m' },
    webhooks: ALERTS.webhooks,
    pools: Object.fromEntries(POOLS.map((pool) => [pool, poolOf(pool)])),
  };
  const cloud = dice.pick([{}, { operationMs: 20 * SECOND }, { replay: 'while-alive', maxBatch: 1 } as const]);
  const world = emptyWorld({ seed, config, clouds: { a: cloud } });
  const old = await released.serve(world);
  for (let left = 10 + dice.upTo(30); left > 0; left--) {
    await world.run(dice.pick([0, SECOND, MINUTE, 2 * MINUTE]));
    await actAtRandom(world, old, dice);
  }
  const lastStep = world.clock.steps + dice.upTo(12);
  await world.run(MINUTE, () => world.clock.steps >= lastStep);
  const nodes = await world.nodes();
  await old.kill();
  world.model.faults.clear();
  return { world, nodes };
}

async function outcome(world: World) {
  await world.run(31 * MINUTE - (world.clock.elapsed() % MINUTE));
  const { pools } = await world.call('listPools', {});
  return pools.map(({ name, desired, requested, held, counts, orphans }) => {
    const instances = everyInstance(world).filter(({ tags }) => tags['muster-pool'] === name);
    const deleted = instances.filter(({ goneAt }) => goneAt !== undefined).length;
    // The released version also counted the places of a demand that a cap left empty.
    return {
      name,
      desired,
      requested,
      held: Math.min(held, Math.max(0, desired - requested)),
      counts,
      orphans,
      launched: instances.length,
      deleted,
    };
  });
}

/** In this history, only an alert's hold keeps a gang's node. */
const HELD_GANG = 44;
const seeds = [...new Set([...Array.from({ length: SEEDS }, (_, index) => index + 1), HELD_GANG])];

it.each(seeds)('seed %i: an upgrade at a random moment does what a restart would have done', async (seed) => {
  const control = await killedAtRandom(seed);
  const restarted = await released.serve(control.world);
  onTestFinished(restarted.kill);
  const { world } = await killedAtRandom(seed);
  onTestFinished(await takeOver(world));
  await world.run(MINUTE);
  expect(await outcome(world)).toEqual(await outcome(control.world));
});

it.each(seeds)('seed %i: after an upgrade, busy nodes stay, and all others can be given back', async (seed) => {
  const { world, nodes } = await killedAtRandom(seed);
  const alive = (node: NodeView) => world.model.get(node.instanceId as string)?.goneAt === undefined;
  const busy = nodes.filter((node) => node.claims?.length && alive(node));
  onTestFinished(await takeOver(world));
  await world.call('resume', {});
  await world.reload((file) => {
    for (const pool of POOLS) Object.assign(file.pools[pool], { minNodes: 0, minIdle: 0 });
  });
  for (const source of SOURCES) await callersOf(world).alert('resolved', 0, source);
  await world.run(3.1 * HOUR);
  for (const pool of POOLS) await world.call('setSize', { pool, desired: 0 });
  await world.run(15 * MINUTE);
  expect(callersOf(world).running().sort()).toEqual(busy.map(({ instanceId }) => instanceId).sort());
});
