import {
  DescribeCapacityReservationsCommand,
  DescribeInstancesCommand,
  DescribeInstanceTypeOfferingsCommand,
  DescribeSubnetsCommand,
  RunInstancesCommand,
  type Subnet,
} from '@aws-sdk/client-ec2';
import { imageOf } from '../../config/images.js';
import type { Machine } from '../../config/types.js';
import { asCloudError } from '../errors.js';
import { failedCheck, ifAllowed, nameAmong, type Probes, runProbes, unchecked } from '../kit/probes.js';
import { type Call, type Check, TAGS } from '../provider.js';
import type { Api } from './api.js';
import { identityKeys } from './attest.js';
import type { AwsCatalog } from './catalog.js';
import type { Images } from './images.js';
import { checkQuota } from './quota.js';
import { prepare } from './request.js';
import { checkWayOut } from './routes.js';
import { type AwsSettings, subnetIdsOf } from './settings.js';

type AwsMachine = Machine<AwsSettings>;

async function subnetsOf(api: Api, SubnetIds: string[], call: Call): Promise<Subnet[]> {
  const command = new DescribeSubnetsCommand({ SubnetIds });
  return (await api.send(call, 'read', (to) => api.ec2.send(command, to))).Subnets ?? [];
}

async function credentials(api: Api, call: Call): Promise<string> {
  const Filters = [{ Name: `tag:${TAGS.cluster}`, Values: [api.context.cluster] }];
  await api.send(call, 'read', (to) => api.ec2.send(new DescribeInstancesCommand({ Filters, MaxResults: 5 }), to));
  return `may list instances in ${api.context.provisioner.settings.region}`;
}

/** One zone that sells the type is enough, since a launch falls back from the others. */
async function zones(api: Api, { type, settings }: AwsMachine, call: Call): Promise<string> {
  const subnets = await subnetsOf(api, subnetIdsOf(settings), call);
  const input = { LocationType: 'availability-zone' as const, Filters: [{ Name: 'instance-type', Values: [type] }] };
  const pages = api.pages(call, (NextToken, to) =>
    api.ec2.send(new DescribeInstanceTypeOfferingsCommand({ ...input, NextToken }), to),
  );
  const selling = new Set<string | undefined>();
  for await (const { InstanceTypeOfferings = [] } of pages) {
    for (const { Location } of InstanceTypeOfferings) selling.add(Location);
  }
  const usable = subnets.filter((subnet) => selling.has(subnet.AvailabilityZone));
  if (!usable.length) {
    const remedy = selling.size
      ? `Add a subnet in ${[...selling].join(' or ')}`
      : 'Choose a type that the region sells';
    throw failedCheck(`${type} is not sold in the zones of these subnets`, remedy);
  }
  const places = usable.map(
    (subnet) => `${subnet.AvailabilityZone} (${subnet.AvailableIpAddressCount} free addresses)`,
  );
  return `${type} is sold in ${places.join(', ')}`;
}

/** EC2 checks the very request that a launch would send, and the permission for it. */
async function dryRun(api: Api, images: Images, machine: AwsMachine, call: Call): Promise<string> {
  const request = prepare({
    key: 'dry-run',
    owner: { cluster: api.context.cluster, ledger: 'dry-run', pool: 'dry-run', launch: 'dry-run' },
    nodes: [{ id: 'dry-run', name: 'dry-run' }],
    machine,
    os: 'linux',
    zone: subnetIdsOf(machine.settings)[0] ?? '',
    whole: true,
    userData: '#cloud-config\n',
  });
  const command = new RunInstancesCommand({ ...(await images.withDisks(request, call)), DryRun: true });
  await api
    .send(call, 'launch', (to) => api.ec2.send(command, to))
    .catch((error: unknown) => {
      if (asCloudError(error).code !== 'DryRunOperation') throw error;
    });
  return 'a dry run was accepted';
}

async function image(images: Images, id: string, call: Call): Promise<string> {
  const { Name = id, Architecture, State } = await images.read(id, call);
  if (State === 'available') return `${Name} (${Architecture})`;
  throw failedCheck(`The image is ${State}`, 'Wait for it, or choose another image');
}

/** A dry run looks at neither the image's architecture nor the disk. */
async function fit(images: Images, catalog: AwsCatalog, { type, settings }: AwsMachine, call: Call): Promise<string> {
  const [found, info] = [await images.known(imageOf(settings), call), await catalog.type(type, call)];
  if (!found || !info) throw unchecked(`The ${found ? 'type' : 'image'} can't be read`);
  const supported: string[] = info.ProcessorInfo?.SupportedArchitectures ?? [];
  if (found.Architecture && !supported.includes(found.Architecture)) {
    const message = `The image is for ${found.Architecture}, and ${type} runs ${supported.join(' or ')}`;
    throw failedCheck(message, 'Give this machine an `image` of its own architecture');
  }
  const root = found.BlockDeviceMappings?.find((disk) => disk.DeviceName === found.RootDeviceName)?.Ebs;
  const { size, type: kind = root?.VolumeType, iops, throughput, device } = settings.rootDisk ?? {};
  if (device && device !== found.RootDeviceName) {
    throw failedCheck(`The image's root device is ${found.RootDeviceName}, not ${device}`, 'Correct rootDisk.device');
  }
  if (size && Math.ceil(size / 1024) < (root?.VolumeSize ?? 0)) {
    throw failedCheck(`The root disk is smaller than the image's ${root?.VolumeSize} GiB`, 'Raise rootDisk.size');
  }
  if (kind?.startsWith('io') && !iops && kind !== root?.VolumeType) {
    throw failedCheck(`A disk of type ${kind} needs its IOPS`, 'Set rootDisk.iops');
  }
  if (kind && ((throughput && kind !== 'gp3') || (iops && !/^(gp3|io)/.test(kind)))) {
    throw failedCheck(
      `A disk of type ${kind} takes no ${throughput ? 'throughput' : 'iops'}`,
      'Set rootDisk.type to gp3',
    );
  }
  return `the image and the disk suit ${type}`;
}

async function reservation(api: Api, { type, settings }: AwsMachine, id: string, call: Call): Promise<string> {
  const command = new DescribeCapacityReservationsCommand({ CapacityReservationIds: [id] });
  const answer = api.send(call, 'read', (to) => api.ec2.send(command, to));
  const { CapacityReservations: [found] = [] } = await ifAllowed(answer, 'ec2:DescribeCapacityReservations');
  if (!found) throw unchecked(`EC2 did not describe ${id}`);
  const { ReservationType, InstanceType, AvailabilityZone, State = '', StartDate, AvailableInstanceCount } = found;
  const key = ReservationType === 'capacity-block' ? 'capacityBlock' : 'reservation';
  if (settings[key] !== id) throw failedCheck(`${id} is of the type ${ReservationType}`, `Name it in \`${key}\``);
  if (InstanceType !== type) throw failedCheck(`${id} is for ${InstanceType}`, `Set \`type\` to ${InstanceType}`);
  const subnets = await subnetsOf(api, subnetIdsOf(settings), call);
  if (!subnets.some((subnet) => subnet.AvailabilityZone === AvailabilityZone)) {
    throw failedCheck(`${id} is in ${AvailabilityZone}`, `Add a subnet in ${AvailabilityZone}`);
  }
  if (State === 'active') return `${AvailableInstanceCount} free in ${AvailabilityZone}`;
  if (/^(scheduled|pending|payment-pending)$/.test(State)) {
    throw unchecked(`${id} is ${State}, and launches are refused until ${StartDate?.toISOString() ?? 'it is active'}`);
  }
  throw failedCheck(`${id} is ${State}`, `Set \`${key}\` to one that is active`);
}

async function quota(api: Api, catalog: AwsCatalog, machine: AwsMachine, call: Call): Promise<string> {
  const cpus = (await catalog.type(machine.type, call))?.VCpuInfo?.DefaultVCpus;
  if (!cpus) throw unchecked("The type can't be read");
  return checkQuota(api, machine, cpus, call);
}

function addWaysOut(probes: Probes, api: Api, { settings }: AwsMachine, call: Call): void {
  const given = (settings.networkInterfaces?.length ?? 1) > 1 ? false : settings.publicAddress;
  const how = given === undefined ? '' : ` with${given ? '' : 'out'} a public address`;
  for (const id of subnetIdsOf(settings)) {
    probes.set(`way out of ${id}${how}`, async () => {
      const [subnet = {}] = await subnetsOf(api, [id], call);
      return checkWayOut(api, subnet, given ?? subnet.MapPublicIpOnLaunch ?? false, call);
    });
  }
}

export function check(
  api: Api,
  images: Images,
  catalog: AwsCatalog,
  machines: AwsMachine[],
  call: Call,
): Promise<Check[]> {
  const probes: Probes = new Map();
  probes.set('credentials', () => credentials(api, call));
  if (api.context.provisioner.settings.identityCertificates) {
    probes.set('identity certificates', async () => `${identityKeys(api.context).length} can be used`);
  }
  for (const { settings } of machines)
    probes.set(`image ${imageOf(settings)}`, () => image(images, imageOf(settings), call));
  for (const machine of machines) {
    const name = nameAmong(machines, machine);
    const reserved = machine.settings.capacityBlock ?? /^cr-.*/.exec(machine.settings.reservation ?? '')?.[0];
    probes.set(`zones of ${name}`, () => zones(api, machine, call));
    probes.set(`fit of ${name}`, () => fit(images, catalog, machine, call));
    probes.set(`launch of ${name}`, () => dryRun(api, images, machine, call));
    if (reserved) probes.set(`reservation of ${name}`, () => reservation(api, machine, reserved, call));
    else probes.set(`quota of ${machine.key}`, () => quota(api, catalog, machine, call));
  }
  for (const machine of machines) addWaysOut(probes, api, machine, call);
  return runProbes(probes);
}
