import Sqlite from 'better-sqlite3';
import { slurm } from '../../../src/integrations/slurm/definition.js';
import { webhooks } from '../../../src/integrations/webhooks/definition.js';
import { migrate } from '../../../src/ledger/migrate.js';
import { openDriver } from '../../../src/ledger/open.js';
import { systemClock } from '../../../src/runtime/clock.js';
import type { Caller } from '../../../src/service/muster.js';
import type { EventView, NodeView } from '../../../src/service/operations/views.js';
import { ALERTS, ALICE, alertDelivery, BOB, SMALL } from '../callers.js';
import { type Document, HOUR, MINUTE, SECOND, World, type WorldOptions } from '../world.js';
import type { ReleasedProcess } from './released.js';

export const SLURM: Caller = { name: 'slurm', role: 'scheduler', integration: 'slurm' };
export const KEYED = { pool: 'work', count: 5, idempotencyKey: 'job-42', annotations: { job: 'größe "42"' } };

/** With `onDrift: replace`, a node that the upgrade made look drifted would be deleted. */
const poolWith = (more: Document = {}, machine: Document = {}) => ({
  maxNodes: 9,
  busyFrom: 'claims',
  onDrift: 'replace',
  registrationTimeout: '1h',
  machines: [{ ...SMALL, ...machine }],
  ...more,
});

/** One pool for each thing that must survive. The timers are long, so that none runs out around the upgrade. */
const CONFIG = {
  timing: { bench: '1h', orphanGrace: '2h', heartbeat: '2m', poll: '2m', lease: '1m' },
  webhooks: ALERTS.webhooks,
  pools: {
    work: poolWith(),
    timed: poolWith(),
    sized: poolWith({ minNodes: 2 }),
    spare: poolWith({ minIdle: 1 }),
    cpu: poolWith(),
    queue: poolWith({ labels: { for: 'queue' } }),
    lingering: poolWith({ labels: { for: 'lingering' }, idleTimeout: '2h' }),
    paused: poolWith(),
    braked: poolWith({}, { type: 'broken' }),
    scarce: poolWith({}, { type: 'scarce' }),
    gang: poolWith(),
    checked: poolWith({ busyFrom: undefined, bootstrap: { busyCheck: 'pgrep job' } }),
    drifted: poolWith({ onDrift: 'report' }),
    slurm: { maxNodes: 9, slurm: { nodes: 'n[1-9]' }, machines: [SMALL] },
    booting: poolWith(),
    unanswered: poolWith({}, { provisioner: 'b' }),
    unsent: poolWith({}, { provisioner: 'c' }),
  },
};

/** A world in which nothing has opened a ledger yet. */
export function emptyWorld(options: Partial<WorldOptions> = {}) {
  const defaults = {
    config: CONFIG,
    clouds: { a: {}, b: {}, c: {} },
    env: ALERTS.env,
    integrations: [webhooks, slurm],
  };
  return new World({ ...defaults, ...options }, new Sqlite());
}

/** Migrates `database`, or else the ledger in the world's memory, and starts this version. Returns what stops it. */
export async function takeOver(world: World, database?: string) {
  const driver = database ? await openDriver(database, systemClock) : world.database.driver;
  if (!database) await migrate(driver);
  Object.assign(world.database, { driver, exclusive: driver.exclusive });
  await world.start();
  return async () => {
    for (const replica of world.replicas) replica.crash();
    await world.run(0);
    await driver.close();
  };
}

export const everyInstance = (world: World) => Object.values(world.clouds).flatMap(({ model }) => model.all);

export async function wholeAudit(world: World) {
  const events: EventView[] = [];
  let pageToken: string | undefined;
  do {
    const page = await world.call('listAudit', { orderBy: 'time asc', pageSize: 1000, pageToken });
    events.push(...page.events);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return events;
}

/** What an admin can see. */
export async function look(world: World) {
  const seen = {
    pools: (await world.call('listPools', {})).pools,
    nodes: await world.nodes({ state: 'all' }),
    orphans: (await world.call('listOrphans', {})).orphans,
    audit: await wholeAudit(world),
  };
  return JSON.parse(JSON.stringify(seen)) as typeof seen;
}

/** The faults of the cloud that last through the upgrade. */
export function addLastingFaults(world: World) {
  world.model.setStock(0, { type: 'scarce' });
  world.onAgent = (agent) => (agent.failingStep = agent.instance.type === 'broken' ? 'install' : undefined);
}

/** Has the released service do a little of everything, and leaves it with three launches under way. */
export async function makeHistory(world: World, released: ReleasedProcess) {
  const { model } = world;
  const scale = async (pool: string, count: number, more: object = {}, caller = ALICE) =>
    (await world.call('scale', { pool, count, ...more }, caller)).nodes;
  const claim = ({ id }: NodeView, ttl?: string) => world.call('claimNode', { id, claim: 'job', ttl });
  const demand = (source: string, count: number) => {
    const tasks = count ? [{ count, cpu: 2, memory: '1Gi', labels: { for: source } }] : [];
    return world.call('putDemand', { source, tasks, ttl: '4h' }, BOB);
  };
  addLastingFaults(world);

  const [claimed, claimedForAWhile, cordoned, leaving, terminating] = await scale('work', 5, KEYED);
  const [named] = await scale('work', 1, { names: ['named'] });
  const [untimed] = await scale('timed', 1);
  const [lost] = await scale('timed', 2, { ttl: '3h', annotations: { job: 'timed' } }, BOB);
  await world.call('setSize', { pool: 'sized', desired: 4 });
  await released.deliver('alerts', alertDelivery('firing', 2));
  await demand('queue', 2);
  await demand('lingering', 1);
  await world.call('pause', { pool: 'paused' });
  await scale('paused', 2);
  await scale('braked', 1);
  await scale('scarce', 1);
  await scale('gang', 2, { gang: true });
  const [checked] = await scale('checked', 1);
  await scale('drifted', 1);
  await scale('slurm', 2, { names: ['n1', 'n2'] }, SLURM);
  await world.run(5 * MINUTE);

  for (const node of [claimed, leaving, ...(await world.nodes({ pool: 'spare' }))]) await claim(node);
  await claim(claimedForAWhile, '3h');
  await world.call('drainNode', { id: cordoned.id });
  await world.call('deleteNode', { id: leaving.id });
  world.agentOf(await world.node(checked.id)).busy = true;
  await world.call('deleteNode', { id: checked.id });
  model.preempt((await world.node(lost.id)).instanceId as string);
  await demand('lingering', 0);
  await world.reload((file) => (file.pools.drifted.machines[0].image = 'newer'));
  const plant = (tags: object) =>
    model.launch({
      ...model.all[0],
      key: undefined,
      userData: '',
      tags: { ...model.all[0].tags, 'muster-launch': 'lost', ...tags },
    }).instances[0].id;
  const [stray, foreign] = [plant({}), plant({ 'muster-ledger': 'another' })];
  await world.run(15 * MINUTE);

  Object.assign(model.behaviour, { bootMs: 5 * MINUTE, deleteMs: 5 * MINUTE });
  await world.call('deleteNode', { id: terminating.id });
  await scale('booting', 2);
  world.clouds.b.model.faults.add({ kind: 'slow', on: 'launch', ms: HOUR });
  await scale('unanswered', 2);
  world.clouds.c.model.faults.add({ kind: 'fail', on: 'launch', probability: 1 });
  await scale('unsent', 2);
  await world.run(2 * SECOND);
  world.clouds.c.model.faults.clear();
  Object.assign(model.behaviour, { bootMs: 10 * SECOND, deleteMs: 5 * SECOND });

  const nodes = { claimed, claimedForAWhile, cordoned, leaving, terminating, named, untimed, lost, checked };
  const ids = Object.fromEntries(Object.entries(nodes).map(([role, { id }]) => [role, id]));
  return {
    ...(await look(world)),
    ids: { ...(ids as Record<keyof typeof nodes, string>), stray, foreign },
    instances: everyInstance(world).map(({ id, goneAt }) => ({ id, deleted: goneAt !== undefined })),
  };
}

/** How things stood when the released service was killed. */
export type Before = Awaited<ReturnType<typeof makeHistory>>;
