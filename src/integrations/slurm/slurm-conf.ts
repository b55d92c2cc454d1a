import type { Machine } from '../../config/types.js';
import type { PoolLayout } from './protocol.js';
import type { SlurmPool } from './settings.js';

interface Size {
  cpu?: number;
  memory?: number;
  gpu?: number;
}

/** The kernel keeps some memory, and Slurm drains a node that reports less than slurm.conf says. */
const USABLE_MEMORY = 0.9;
/** Beyond `registrationTimeout`, for the launch itself, so that Muster's reason for a failure comes first. */
const LAUNCH_SECONDS = 120;
/** The most that Slurm takes. */
const LONGEST_SECONDS = 65_533;

/** slurm.conf must hold for types that the cloud adds later, so a requirement counts by its lower bounds. */
export function assuredSize({ require }: Machine, known: Size): Size {
  if (!require) return known;
  return { cpu: require.cpu?.min, memory: require.memory?.min, gpu: require.gpu?.min ?? (require.gpuModel ? 1 : 0) };
}

export function layoutOf({ pool, nodes }: SlurmPool, machines: readonly Size[]): PoolLayout {
  const least = (sizes: (number | undefined)[], usable: (size: number) => number): number | undefined =>
    sizes.every((size) => size !== undefined) ? Math.max(1, Math.floor(usable(Math.min(...sizes)))) : undefined;
  const { reserved } = pool;
  return {
    name: pool.name,
    hostlist: nodes.hostlist,
    names: nodes.names.size,
    maxNodes: pool.maxNodes,
    registrationTimeoutMs: pool.registrationTimeout,
    cpus: least(
      machines.map(({ cpu }) => cpu),
      (cpu) => cpu - reserved.cpu,
    ),
    memoryMib: least(
      machines.map(({ memory }) => memory),
      (memory) => Math.min(memory * USABLE_MEMORY, memory - reserved.memory),
    ),
    gpus: Math.min(...machines.map(({ gpu = 0 }) => gpu)) || undefined,
  };
}

export function warningsOf({ name, names, maxNodes, cpus, memoryMib }: PoolLayout): string[] {
  const warnings: string[] = [];
  if (!cpus || !memoryMib) {
    warnings.push(`The size of the machines of ${name} is not known. Set their cpu and memory, or start the service`);
  }
  if (names > maxNodes) {
    warnings.push(`${name} has ${names} names and a maxNodes of ${maxNodes}: Slurm's nodes beyond it will be set DOWN`);
  }
  return warnings;
}

/** `programs` is the folder of the wrappers. */
export function renderSlurmConf(pools: readonly PoolLayout[], programs: string): string {
  const program = (action: string): string => {
    const path = `${programs}/muster-slurm-${action}`.replaceAll('#', '\\#');
    return /\s/.test(path) ? `"${path}"` : path;
  };
  const slowest = Math.max(...pools.map(({ registrationTimeoutMs }) => Math.ceil(registrationTimeoutMs / 1000)));
  const lines = [
    `ResumeProgram=${program('resume')}`,
    `SuspendProgram=${program('suspend')}`,
    `ResumeFailProgram=${program('fail')}`,
    `ResumeTimeout=${Math.min(slowest + LAUNCH_SECONDS, LONGEST_SECONDS)}`,
    'SuspendTimeout=120',
    '# Muster keeps to the rate limits of each cloud.',
    'ResumeRate=0',
    'SuspendRate=0',
    '# Nodes know only the address of the controller, so it must talk to each of them itself.',
    'TreeWidth=65533',
    'SlurmctldParameters=idle_on_node_suspend',
    '# Older versions of Slurm otherwise hide the cloud nodes that are off.',
    'PrivateData=cloud',
    ...(pools.some(({ gpus }) => gpus) ? ['GresTypes=gpu'] : []),
  ];
  for (const { name, hostlist, cpus, memoryMib, gpus } of pools) {
    const size = [cpus && `CPUs=${cpus}`, memoryMib && `RealMemory=${memoryMib}`, gpus && `Gres=gpu:${gpus}`];
    lines.push(
      '',
      [`NodeName=${hostlist}`, ...size, 'State=CLOUD'].filter(Boolean).join(' '),
      `PartitionName=${name} Nodes=${hostlist} SuspendTime=300`,
    );
  }
  return `${lines.join('\n')}\n`;
}
