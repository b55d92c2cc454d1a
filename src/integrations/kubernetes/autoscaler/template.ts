import type { MessageInitShape } from '@bufbuild/protobuf';
import type { NodeSchema } from '../../../api/grpc/gen/clusterautoscaler/externalgrpc_pb.js';
import type { Config } from '../../../config/types.js';
import { MusterError } from '../../../model/errors.js';
import type { PoolState } from '../../../service/host.js';
import { hardwareLabels, type Labels, poolLabels } from '../labels.js';
import { poolSettingsOf } from '../settings.js';

export const isGpuResource = (name: string): boolean => name.endsWith('/gpu');

function sharedLabels(config: Config, { pool, options }: PoolState): Labels {
  const [first = {}, ...rest] = options.map(({ machine, spec }) => hardwareLabels(config, pool, machine, spec));
  return Object.fromEntries(Object.entries(first).filter(([key, value]) => rest.every((each) => each[key] === value)));
}

function resources(
  { pool, options }: PoolState,
  less = { cpu: 0, memory: 0, disk: 0 },
): Record<string, { text: string }> {
  const least = (resource: 'cpu' | 'memory' | 'gpu' | 'disk'): number =>
    Math.min(...options.map(({ spec }) => spec[resource] ?? 0));
  const left = (resource: keyof typeof less, scale = 1): number =>
    Math.max(0, Math.round((least(resource) - less[resource]) * scale));
  const { maxPods, resources: own } = poolSettingsOf(pool);
  const amounts: Record<string, string> = {
    cpu: `${left('cpu', 1000)}m`,
    memory: `${left('memory')}Mi`,
    pods: `${maxPods}`,
  };
  if (least('disk')) amounts['ephemeral-storage'] = `${left('disk')}Mi`;
  if (least('gpu') && !Object.keys(own).some(isGpuResource)) amounts['nvidia.com/gpu'] = `${least('gpu')}`;
  return Object.fromEntries(Object.entries({ ...amounts, ...own }).map(([name, text]) => [name, { text }]));
}

/** What a pod can count on, whichever of the pool's machines a new node turns out to be. */
export function templateOf(config: Config, state: PoolState): MessageInitShape<typeof NodeSchema> {
  const { pool, options } = state;
  const unsized = options.find(({ spec }) => spec.cpu === undefined || spec.memory === undefined);
  // UNIMPLEMENTED makes the autoscaler pass over this group. Any other error would stop it for all groups.
  if (unsized) {
    const unknown = `The size of ${unsized.machine.key} is not known: set its cpu and memory`;
    throw new MusterError('unsupported', unsized.lack?.message ?? unknown);
  }
  const name = `${pool.name}-template`;
  const labels = { ...sharedLabels(config, state), ...poolLabels(pool), 'kubernetes.io/hostname': name };
  return {
    metadata: { name, labels },
    spec: { taints: poolSettingsOf(pool).taints },
    status: {
      capacity: resources(state),
      allocatable: resources(state, pool.reserved),
      conditions: [{ type: 'Ready', status: 'True' }],
    },
  };
}
