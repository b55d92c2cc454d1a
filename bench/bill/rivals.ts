// What the same tasks would cost without Muster. Nothing here shares code with the planner.
import { BOOT_SECONDS, type InstanceType, type Job } from './workload.js';

export interface Outcome {
  bill: number;
  /** From arrival to start, in seconds. */
  meanWait: number;
}

type Size = Pick<Job, 'cpu' | 'memory'>;

const HOUR = 3600;
const sum = <T>(items: readonly T[], amount: (item: T) => number): number =>
  items.reduce((total, item) => total + amount(item), 0);
const totalOf = (jobs: readonly Size[]): Size => ({
  cpu: sum(jobs, ({ cpu }) => cpu),
  memory: sum(jobs, ({ memory }) => memory),
});
const holds = (type: Size, need: Size): boolean => type.cpu >= need.cpu - 1e-9 && type.memory >= need.memory;

export function cheapestFor(types: readonly InstanceType[], need: Size): InstanceType | undefined {
  return types.filter((type) => holds(type, need)).sort((a, b) => a.price - b.price)[0];
}

/** With two resources, the cheapest fractional mix has at most two types. */
function cheapestMix(types: readonly InstanceType[], { cpu, memory }: Size): number {
  let best = Infinity;
  for (const a of types) {
    best = Math.min(best, a.price * Math.max(cpu / a.cpu, memory / a.memory));
    for (const b of types) {
      const determinant = a.cpu * b.memory - b.cpu * a.memory;
      const ofA = (cpu * b.memory - b.cpu * memory) / determinant;
      const ofB = (a.cpu * memory - cpu * a.memory) / determinant;
      if (determinant > 0 && ofA >= 0 && ofB >= 0) best = Math.min(best, ofA * a.price + ofB * b.price);
    }
  }
  return best;
}

/** At each moment, the cheapest fractional mix that covers the tasks that would be running if none waited. */
export function floorOf(jobs: readonly Job[], types: readonly InstanceType[]): number {
  const changes = jobs
    .flatMap((job) => [
      { at: job.arrival, sign: 1, job },
      { at: job.arrival + job.duration, sign: -1, job },
    ])
    .sort((a, b) => a.at - b.at);
  const running = { cpu: 0, memory: 0 };
  let [bill, last] = [0, 0];
  for (const { at, sign, job } of changes) {
    bill += (cheapestMix(types, running) * (at - last)) / HOUR;
    running.cpu += sign * job.cpu;
    running.memory += sign * job.memory;
    last = at;
  }
  return bill;
}

export function oneVmEach(jobs: readonly Job[], types: readonly InstanceType[]): Outcome {
  const bill = sum(
    jobs,
    (job) => ((cheapestFor(types, job)?.price ?? Number.NaN) * (job.duration + BOOT_SECONDS)) / HOUR,
  );
  return { bill, meanWait: BOOT_SECONDS };
}

interface Vm {
  type: InstanceType;
  launchedAt: number;
  jobs: (Job & { endsAt: number })[];
}

/** Karpenter's longest batching window by default. */
const BATCH_SECONDS = 10;

/** Best fit onto free room; what is left is packed on the cheapest type that holds it; an empty node goes at once. */
export function likeKarpenter(jobs: readonly Job[], types: readonly InstanceType[]): Outcome {
  const vms: Vm[] = [];
  let live: Vm[] = [];
  let waited = 0;
  const start = (vm: Vm, job: Job, now: number): void => {
    const startsAt = Math.max(now, vm.launchedAt + BOOT_SECONDS);
    waited += startsAt - job.arrival;
    vm.jobs.push({ ...job, endsAt: startsAt + job.duration });
  };
  const joinFreeRoom = (job: Job, now: number): boolean => {
    const loadOf = (vm: Vm): Size => totalOf([job, ...vm.jobs.filter(({ endsAt }) => endsAt > now)]);
    live = live.filter((vm) => vm.jobs.some(({ endsAt }) => endsAt > now));
    const [best] = live
      .filter((vm) => holds(vm.type, loadOf(vm)))
      .sort((a, b) => a.type.cpu - loadOf(a).cpu - (b.type.cpu - loadOf(b).cpu));
    if (best) start(best, job, now);
    return !!best;
  };
  const launchFor = (batch: readonly Job[], now: number): void => {
    const loads: Job[][] = [];
    for (const job of batch.toSorted((a, b) => b.cpu - a.cpu)) {
      const load = loads.find((each) => cheapestFor(types, totalOf([...each, job])));
      if (!load?.push(job)) loads.push([job]);
    }
    for (const load of loads) {
      const vm: Vm = { type: cheapestFor(types, totalOf(load)) as InstanceType, launchedAt: now, jobs: [] };
      for (const job of load) start(vm, job, now);
      vms.push(vm);
      live.push(vm);
    }
  };

  let batch: Job[] = [];
  for (const job of [...jobs, undefined]) {
    const closesAt = (batch[0]?.arrival ?? Infinity) + BATCH_SECONDS;
    if (batch.length > 0 && (!job || job.arrival > closesAt)) {
      launchFor(batch, closesAt);
      batch = [];
    }
    if (job && !joinFreeRoom(job, job.arrival)) batch.push(job);
  }
  const lifeOf = (vm: Vm): number => Math.max(...vm.jobs.map(({ endsAt }) => endsAt)) - vm.launchedAt;
  return { bill: sum(vms, (vm) => (vm.type.price * lifeOf(vm)) / HOUR), meanWait: waited / jobs.length };
}
