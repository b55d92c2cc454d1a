import { monitorEventLoopDelay } from 'node:perf_hooks';
import type { Pool } from '../../src/config/types.js';
import { fraction, seededRandom } from '../../test/fakes/model.js';
import { type Figure, median, timed } from '../rig/measure.js';
import { replay, type Scenario, worldSelling } from './replay.js';
import { cheapestFor, floorOf, likeKarpenter, type Outcome, oneVmEach } from './rivals.js';
import { FAMILIES, type InstanceType, type Job, madeUpTypes, readJobs, readTypes, seededJobs } from './workload.js';

export interface BillOptions {
  tasks?: string;
  types?: string;
  seed?: string;
  /** The rows to measure, with commas between. */
  only?: string;
}

const PLANNED_TASKS = 10_000;

function scenariosFor(seed: number): Record<string, Scenario & { work: string; times?: number; wait?: number }> {
  const random = seededRandom(seed);
  const exact = ({ duration }: Job): number => duration;
  return {
    none: { work: 'No durations', times: 1.3, wait: 45 },
    exact: { work: 'Exact durations', estimate: exact, times: 1.21, wait: 60 },
    wrong: { work: 'Durations wrong by up to twice', estimate: (job) => exact(job) * 4 ** (fraction(random) - 0.5) },
    movable: { work: 'Movable, exact durations', estimate: exact, movable: true, times: 1.15 },
    'movable-none': { work: 'Movable, no durations', movable: true, times: 1.15 },
  };
}

/** One call that lists all the tasks, each with its own id, size and duration, to a pool that may buy any type. */
async function planning(jobs: readonly Job[], types: readonly InstanceType[]): Promise<Figure[]> {
  const require = { arch: ['amd64', 'arm64'], gpu: { min: 0 }, types: ['*', '*metal*'] };
  const world = await worldSelling(types, { machines: [{ provisioner: 'a', image: { os: 'debian-12' }, require }] });
  const offerings = (
    await world.settle(world.muster.host.read((view) => view.pool(view.config.pools.get('batch') as Pool)))
  ).options.length;
  const tasks = Array.from({ length: PLANNED_TASKS }, (_, at) => {
    const { cpu, memory, duration } = jobs[at % jobs.length] as Job;
    return {
      id: `t${at}`,
      cpu,
      memory: `${memory + (at % 100)}Mi`,
      duration: `${Math.ceil(duration) + 1 + Math.floor(at / jobs.length)}s`,
    };
  });
  async function measure(dryRun: boolean): Promise<{ took: number; cpu: number; stall: number }> {
    const delays = monitorEventLoopDelay({ resolution: 1 });
    delays.enable();
    await new Promise((resolve) => setTimeout(resolve, 5));
    const before = process.cpuUsage();
    const took = await timed(async () => {
      const { unplaced, assignments } = await world.call('putDemand', { source: 'all', tasks, dryRun });
      if (unplaced.length > 0 || (!dryRun && assignments.length < tasks.length))
        throw new Error('Some tasks were not placed');
    });
    delays.disable();
    const { user, system } = process.cpuUsage(before);
    return { took, cpu: (user + system) / 1000, stall: delays.max / 1e6 };
  }
  const plans = [await measure(true), await measure(true), await measure(true)];
  const bought = await measure(false);
  return [
    {
      work: `Plan ${PLANNED_TASKS} tasks over ${offerings} types`,
      unit: 'ms',
      muster: median(plans.map(({ took }) => took)),
      target: { atMost: 1000 },
    },
    { work: '  of CPU', unit: 'ms', muster: median(plans.map(({ cpu }) => cpu)) },
    { work: '  the first time', unit: 'ms', muster: plans[0]?.took ?? Number.NaN },
    { work: '  longest wait of another call', unit: 'ms', muster: median(plans.map(({ stall }) => stall)) },
    {
      work: `Plan them, and reserve their ${(await world.pool()).counts.pending} nodes`,
      unit: 'ms',
      muster: bought.took,
    },
    { work: '  longest wait of another call', unit: 'ms', muster: bought.stall },
  ];
}

export async function* bill(options: BillOptions): AsyncIterable<Figure> {
  const seed = Number(options.seed ?? 1);
  if (!Number.isSafeInteger(seed)) throw new Error('--seed takes a whole number');
  const scenarios = scenariosFor(seed);
  const rows = [...Object.keys(scenarios), 'planning'];
  const wanted = options.only?.split(',') ?? rows;
  if (wanted.some((row) => !rows.includes(row))) throw new Error(`--only takes some of ${rows.join(',')}`);
  const jobs = options.tasks ? readJobs(options.tasks) : seededJobs(seed);
  const catalog = options.types ? readTypes(options.types) : madeUpTypes();
  const types = catalog.filter(({ name, metal }) => !metal && FAMILIES.includes(name.split('.')[0] as string));
  const unfit = jobs.find((job) => !cheapestFor(types, job));
  if (unfit) throw new Error(`No type of ${FAMILIES.join(', ')} has ${unfit.cpu} CPUs and ${unfit.memory} MiB`);

  const floor = floorOf(jobs, types);
  const figuresOf = (work: string, { bill, meanWait }: Outcome, times?: number, wait?: number): Figure[] => [
    { work, unit: '× floor', muster: bill / floor, digits: 4, target: times ? { atMost: times } : undefined },
    { work: '  mean wait', unit: 's', muster: meanWait, target: wait ? { atMost: wait } : undefined },
  ];
  yield { work: `The floor of ${jobs.length} tasks on ${types.length} types`, unit: 'USD', muster: floor, digits: 4 };
  yield* figuresOf('One VM a task', oneVmEach(jobs, types));
  yield* figuresOf("A rule like Karpenter's", likeKarpenter(jobs, types));
  let withoutDurations: number | undefined;
  for (const [name, scenario] of Object.entries(scenarios).filter(([name]) => wanted.includes(name))) {
    const outcome = await replay(jobs, catalog, scenario);
    if (name === 'none') withoutDurations = Number((outcome.bill / floor).toFixed(3));
    // The targets are for a production trace. The seeded tasks fit the types worse, under any rule.
    const times = name === 'wrong' ? withoutDurations : options.tasks ? scenario.times : undefined;
    yield* figuresOf(`Muster: ${scenario.work}`, outcome, times, scenario.wait);
    if (scenario.movable) yield { work: '  moves', unit: 'a task', muster: outcome.moves / jobs.length };
  }
  if (wanted.includes('planning')) yield* await planning(jobs, catalog);
}
