// A scheduler that follows its assignments, against the real service in simulated time.
import type { EventView } from '../../src/service/operations/views.js';
import { createWorld, HOUR, MINUTE, SECOND, type World } from '../../test/support/world.js';
import type { Outcome } from './rivals.js';
import { BOOT_SECONDS, FAMILIES, type InstanceType, type Job } from './workload.js';

export interface Scenario {
  /** What the scheduler says that a task will take, if it says. */
  estimate?(job: Job): number;
  movable?: boolean;
}

/** What a task loses each time that it is moved. */
const MOVE_SECONDS = 60;
/** A simulated agent reports ready this long after its VM runs. */
const AGENT_MS = 2000;

interface Run extends Job {
  id: string;
  /** In milliseconds. */
  left: number;
  estimated?: number;
  startedAt?: number;
  node?: string;
}

export async function worldSelling(types: readonly InstanceType[], pool: object): Promise<World> {
  const offers = Object.fromEntries(
    types.map(({ name, cpu, memory, gpu, arch, metal, price }) => [
      name,
      { cpu, memory, gpu, arch, askedBy: metal ? ['metal'] : [], costPerHour: price },
    ]),
  );
  const world = await createWorld({
    clouds: { a: { offers, bootMs: BOOT_SECONDS * SECOND - AGENT_MS } },
    config: {
      // Heartbeats and listings bring no news here, and would take most of the run.
      timing: { heartbeat: '10m', lease: '10m', poll: '5m' },
      pools: { batch: { maxNodes: 100_000, busyFrom: 'claims', unhealthyAfter: '1h', ...pool } },
    },
  });
  await world.run(MINUTE);
  return world;
}

class Scheduler {
  waited = 0;
  moves = 0;
  readonly waiting = new Set<Run>();
  readonly running = new Set<Run>();
  private readonly registered = new Set<string>();
  private assignments = new Map<string, string>();
  private isListStale = false;
  private lastEvent = 0;

  constructor(
    private readonly world: World,
    private readonly movable: boolean,
  ) {}

  arrive(run: Run): void {
    this.waiting.add(run);
    this.isListStale = true;
  }

  get nextEnd(): number {
    return Math.min(...[...this.running].map(({ startedAt = 0, left }) => startedAt + left));
  }

  async act(): Promise<void> {
    const { world } = this;
    for (const run of this.running) if ((run.startedAt ?? 0) + run.left <= world.clock.now()) await this.stop(run);
    const query = { direction: 'asc', after: this.lastEvent, limit: 100_000 } as const;
    for (const event of await world.settle(world.muster.host.read((view) => view.events(query))))
      await this.hear(event);
    if (this.isListStale) await this.list();
    for (const run of this.waiting) {
      const node = this.assignments.get(run.id);
      if (node && this.registered.has(node)) await this.start(run, node);
    }
  }

  private needsOf({ cpu, memory, estimated }: Run) {
    return {
      cpu,
      memory: `${memory}Mi`,
      duration: estimated && `${Math.max(1, Math.round(estimated / SECOND))}s`,
    } as const;
  }

  private async hear({ id, type, nodeId = '' }: EventView): Promise<void> {
    this.lastEvent = Number(id);
    if (type === 'node.registered' || type === 'node.undrained') this.registered.add(nodeId);
    if (type !== 'node.draining' && type !== 'node.terminating' && type !== 'node.terminated') return;
    this.registered.delete(nodeId);
    this.isListStale ||= [...this.waiting].some((run) => this.assignments.get(run.id) === nodeId);
    for (const run of [...this.running].filter(({ node }) => node === nodeId)) {
      // An idle node may have been taken back, and claimed, since it began to drain.
      if ((await this.world.node(nodeId)).state === 'registered') return;
      if (!this.movable) throw new Error(`${nodeId} was taken while ${run.id} ran on it`);
      const ran = this.world.clock.now() - (run.startedAt ?? 0);
      await this.stop(run);
      run.left += MOVE_SECONDS * SECOND - ran;
      run.estimated &&= Math.max(0, run.estimated - ran) + MOVE_SECONDS * SECOND;
      this.moves++;
      this.arrive(run);
    }
  }

  private async list(): Promise<void> {
    this.isListStale = false;
    const tasks = [...this.waiting].map((run) => ({ id: run.id, ...this.needsOf(run) }));
    const { assignments, unplaced } = await this.world.call('putDemand', { source: 'trace', tasks, ttl: '1d' });
    if (unplaced[0]) throw new Error(`A task was not placed. ${unplaced[0].reason}`);
    this.assignments = new Map(assignments.map(({ task, node }) => [task, node]));
  }

  private async start(run: Run, node: string): Promise<void> {
    const { world, movable } = this;
    try {
      await world.call('claimNode', { id: node, claim: run.id, ...this.needsOf(run), movable });
    } catch (error) {
      if ((error as { code?: string }).code !== 'wrong_state') throw error;
      this.isListStale = true;
      return;
    }
    if (run.startedAt === undefined) this.waited += world.clock.now() - run.arrival;
    Object.assign(run, { node, startedAt: world.clock.now() });
    this.waiting.delete(run);
    this.running.add(run);
    const own = [...this.running].filter((other) => other.node === node);
    const { cpu = 0, memoryMib = 0 } = (await world.node(node)).allocatable ?? {};
    const taken = (part: 'cpu' | 'memory'): number => own.reduce((sum, other) => sum + other[part], 0);
    if (taken('cpu') > cpu + 1e-6 || taken('memory') > memoryMib) throw new Error(`${run.id} overfills ${node}`);
  }

  private async stop(run: Run): Promise<void> {
    this.running.delete(run);
    await this.world.call('releaseClaim', { id: run.node as string, claim: run.id });
  }
}

/** The bill is taken from the simulated cloud: each VM, from its launch until it is asked to go. */
export async function replay(
  jobs: readonly Job[],
  types: readonly InstanceType[],
  { estimate, movable = false }: Scenario,
): Promise<Outcome & { moves: number }> {
  const machines = [{ provisioner: 'a', require: { types: FAMILIES.map((family) => `${family}.*`) } }];
  const world = await worldSelling(types, { machines, consolidate: movable });
  const { clock, model } = world;
  const removedAt = new Map<string, number>();
  (world.clouds.a as World['clouds'][string]).onRemove = ({ id }) =>
    removedAt.set(id, removedAt.get(id) ?? clock.now());
  let hasNews = false;
  world.muster.host.onEvents(() => (hasNews = true));

  const scheduler = new Scheduler(world, movable);
  const runs = jobs.map((job, at): Run => {
    const times = { arrival: clock.now() + job.arrival * SECOND, left: job.duration * SECOND };
    return { ...job, ...times, id: `t${at}`, estimated: estimate && Math.max(1, estimate(job)) * SECOND };
  });
  for (let next = 0; next < runs.length || scheduler.waiting.size + scheduler.running.size > 0; ) {
    const due = Math.min(runs[next]?.arrival ?? Infinity, scheduler.nextEnd);
    const woken = await world.run(
      Math.max(0, (due === Infinity ? clock.now() + HOUR : due) - clock.now()),
      () => hasNews,
    );
    if (due === Infinity && !woken) throw new Error(`${scheduler.waiting.size} tasks got no node within an hour`);
    hasNews = false;
    for (; (runs[next]?.arrival ?? Infinity) <= clock.now(); next++) scheduler.arrive(runs[next] as Run);
    await scheduler.act();
  }
  await world.until('every VM to go', () => model.liveCount() === 0);

  const prices = new Map(types.map(({ name, price }) => [name, price]));
  const costs = model.all.map(
    ({ id, type, createdAt }) => (prices.get(type) as number) * ((removedAt.get(id) as number) - createdAt),
  );
  return {
    bill: costs.reduce((sum, cost) => sum + cost, 0) / HOUR,
    meanWait: scheduler.waited / SECOND / jobs.length,
    moves: scheduler.moves,
  };
}
