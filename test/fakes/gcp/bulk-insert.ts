import { z } from 'zod';
import { IMAGES, notFound, PROJECT, reject, SUBNETS, TYPES } from './wire.js';

const name = z.string().regex(/^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/);
const int64 = z.coerce.number().int().min(1);
const labels = z
  .record(z.string().regex(/^[a-z][a-z0-9_-]{0,62}$/), z.string().regex(/^[a-z0-9_-]{0,63}$/))
  .refine((all) => Object.keys(all).length <= 64);

const disk = z.looseObject({
  boot: z.boolean().optional(),
  autoDelete: z.boolean().optional(),
  source: z.string().optional(),
  mode: z.string().optional(),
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
          accessConfigs: z.array(z.looseObject({})).optional(),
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
    serviceAccounts: z.array(z.looseObject({ email: z.string() })).optional(),
    resourcePolicies: z.array(name).optional(),
    guestAccelerators: z.array(z.object({ acceleratorType: name, acceleratorCount: int64 })).optional(),
    scheduling: z
      .looseObject({
        onHostMaintenance: z.enum(['MIGRATE', 'TERMINATE']).optional(),
        provisioningModel: z.enum(['STANDARD', 'SPOT', 'FLEX_START']).optional(),
        instanceTerminationAction: z.enum(['STOP', 'DELETE']).optional(),
        maxRunDuration: z.object({ seconds: int64.min(600).max(604_800) }).optional(),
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
export function readBulkInsert(body: unknown, zone: string) {
  const parsed = schema.safeParse(body, { reportInput: true });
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
  const { architecture, diskSizeGb: least } = IMAGES[image ?? ''] ?? notFound(image ?? '');
  const { diskType, diskSizeGb = Number(least) } = vm.disks[0].initializeParams ?? {};
  if (architecture !== (TYPES[vm.machineType].architecture ?? 'X86_64')) {
    invalid('instanceProperties.disks[0]', "The boot disk's architecture is not compatible with the machine type's.");
  }
  if (diskSizeGb < Number(least)) invalid('instanceProperties.disks[0]', 'It cannot be smaller than the image size.');
  if (diskType && diskType.startsWith('pd-') === vm.machineType.startsWith('n4-')) {
    reject(400, 'badRequest', `${diskType} disk type cannot be used by ${vm.machineType} machine type.`);
  }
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
  if (provisioningModel === 'FLEX_START') {
    const { maxRunDuration, instanceTerminationAction } = vm.scheduling;
    const unreserved = vm.reservationAffinity?.consumeReservationType === 'NO_RESERVATION';
    if (!maxRunDuration || !instanceTerminationAction || onHostMaintenance !== 'TERMINATE' || !unreserved) {
      invalid(
        'instanceProperties.scheduling',
        'A Flex-start VM needs an end, and can neither migrate nor be reserved.',
      );
    }
  }
  return { count, minCount, names, vm, spot };
}

/** `instances.insert` takes the same fields of one VM, but wants paths where a bulk insert wants names. */
export function readInsert({ name: vmName, params, ...vm }, zone: string) {
  const named = (path: string | undefined, collection: string) => {
    if (path === undefined) return undefined;
    const [, last] =
      new RegExp(`(?:^|/)${collection}/([^/]+)$`).exec(path) ?? invalid(collection, 'The URL is malformed.');
    return last;
  };
  const wait = Number(params?.requestValidForDuration?.seconds ?? 0);
  if (wait && (wait < 90 || wait > 7200)) invalid('params.requestValidForDuration', 'It must be from 90 s to 2 hours.');
  const instanceProperties = {
    ...vm,
    params,
    machineType: named(vm.machineType, `zones/${zone}/machineTypes`),
    disks: vm.disks.map(({ initializeParams: made, ...rest }) => ({
      ...rest,
      initializeParams: made && { ...made, diskType: named(made.diskType, `zones/${zone}/diskTypes`) },
    })),
    guestAccelerators: vm.guestAccelerators?.map((each) => ({
      ...each,
      acceleratorType: named(each.acceleratorType, `zones/${zone}/acceleratorTypes`),
    })),
    resourcePolicies: vm.resourcePolicies?.map((path) => named(path, 'regions/us-central1/resourcePolicies')),
  };
  return readBulkInsert({ count: 1, perInstanceProperties: { [vmName]: {} }, instanceProperties }, zone);
}
