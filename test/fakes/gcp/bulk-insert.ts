import { z } from 'zod';
import { IMAGE, notFound, PROJECT, reject, SUBNETS, TYPES } from './wire.js';

const name = z.string().regex(/^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/);
const int64 = z.coerce.number().int().min(1);
const labels = z
  .record(z.string().regex(/^[a-z][a-z0-9_-]{0,62}$/), z.string().regex(/^[a-z0-9_-]{0,63}$/))
  .refine((all) => Object.keys(all).length <= 64);

const disk = z.looseObject({
  boot: z.boolean().optional(),
  autoDelete: z.boolean().optional(),
  source: z.string().optional(),
  initializeParams: z
    .looseObject({
      sourceImage: z.string().optional(),
      diskSizeGb: int64.min(10).optional(),
      diskType: name.optional(),
      labels: labels.optional(),
    })
    .optional(),
});

const schema = z.looseObject({
  count: int64.max(5000),
  minCount: int64.optional(),
  perInstanceProperties: z.record(name, z.object({})),
  instanceProperties: z.looseObject({
    machineType: z.string(),
    disks: z.array(disk).refine((disks) => disks[0]?.boot && disks.filter(({ boot }) => boot).length === 1),
    networkInterfaces: z
      .array(
        z.looseObject({
          subnetwork: z.string(),
          nicType: z.enum(['GVNIC', 'VIRTIO_NET', 'IDPF', 'IRDMA', 'MRDMA']).optional(),
        }),
      )
      .min(1),
    labels: labels.default({}),
    metadata: z
      .object({
        items: z.array(
          z.object({
            key: z.string().regex(/^[\w-]{1,128}$/),
            value: z.string().refine((value) => Buffer.byteLength(value) <= 256 * 1024),
          }),
        ),
      })
      .default({ items: [] }),
    tags: z.object({ items: z.array(name).max(64).optional() }).optional(),
    resourcePolicies: z.array(name).optional(),
    guestAccelerators: z.array(z.object({ acceleratorType: name, acceleratorCount: int64 })).optional(),
    scheduling: z
      .looseObject({
        onHostMaintenance: z.enum(['MIGRATE', 'TERMINATE']).optional(),
        provisioningModel: z.enum(['STANDARD', 'SPOT']).optional(),
        instanceTerminationAction: z.enum(['STOP', 'DELETE']).optional(),
        automaticRestart: z.boolean().optional(),
      })
      .default({}),
  }),
});

export type VmProperties = z.output<typeof schema>['instanceProperties'];

function invalid(field: string, why: string): never {
  return reject(400, 'invalid', `Invalid value for field 'resource.${field}': ${why}`);
}

/** Refuses what `instances.bulkInsert` refuses before it starts an operation. */
export function readBulkInsert(body: Buffer, zone: string) {
  const parsed = schema.safeParse(JSON.parse(body.toString()), { reportInput: true });
  if (!parsed.success) {
    const [{ path, input }] = parsed.error.issues;
    return invalid(path.join('.'), `'${input}'. It is not allowed.`);
  }
  const { count, minCount = count, perInstanceProperties, instanceProperties: vm } = parsed.data;
  const names = Object.keys(perInstanceProperties);
  if (names.length !== count || minCount > count) invalid('count', 'It must match the names, and cover minCount.');
  if (vm.machineType.includes('/')) reject(503, 'backendError', 'Internal error. Please try again.');
  if (!TYPES[vm.machineType]) invalid('instanceProperties.machineType', `Machine type does not exist in ${zone}.`);
  const image = vm.disks[0].initializeParams?.sourceImage;
  if (image !== IMAGE) notFound(image ?? '');
  const subnets = vm.networkInterfaces.map(({ subnetwork }) => subnetwork);
  const known = SUBNETS.map((subnet) => `projects/${PROJECT}/regions/us-central1/subnetworks/${subnet}`);
  if (subnets.some((subnet, index) => !known.includes(subnet) || subnets.indexOf(subnet) !== index)) {
    invalid('instanceProperties.networkInterfaces', 'Each interface needs an existing subnetwork of its own.');
  }
  const { onHostMaintenance, provisioningModel, automaticRestart } = vm.scheduling;
  const spot = provisioningModel === 'SPOT';
  const hasGpus = vm.guestAccelerators?.length || 'accelerators' in TYPES[vm.machineType];
  if (hasGpus && onHostMaintenance !== 'TERMINATE') {
    reject(400, 'badRequest', 'Instances with guest accelerators do not support live migration.');
  }
  if (spot && (onHostMaintenance === 'MIGRATE' || automaticRestart)) {
    invalid('instanceProperties.scheduling', 'Spot VMs can neither migrate nor restart.');
  }
  return { count, minCount, names, vm, spot };
}
