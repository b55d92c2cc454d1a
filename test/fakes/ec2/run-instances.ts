import { createHash } from 'node:crypto';
import { ACCOUNT_ID, type Account, AMI, IMAGES, SUBNETS, TYPES } from './account.js';
import { instanceItem } from './instances.js';
import { type Params, reject } from './wire.js';

const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;

const invalid = (message: string) => reject('InvalidParameterValue', message);
const combination = (message: string) => reject('InvalidParameterCombination', message);

export function zoneOf(subnet: string) {
  return SUBNETS[subnet] ?? reject('InvalidSubnetID.NotFound', `The subnet ID '${subnet}' does not exist`);
}

export function imageOf(id: string) {
  return IMAGES[id] ?? reject('InvalidAMIID.NotFound', `The image id '[${id}]' does not exist`);
}

function readTags(params: Params, spot: boolean) {
  const taggable = ['instance', 'volume', 'network-interface', ...(spot ? ['spot-instances-request'] : [])];
  const byResource = new Map<string, Record<string, string>>();
  for (const specification of params.items('TagSpecification')) {
    const resource = specification.need('ResourceType');
    if (!taggable.includes(resource)) invalid(`'${resource}' is not a valid taggable resource type for this operation`);
    if (byResource.has(resource)) invalid(`The resource type '${resource}' is given twice`);
    const tags = specification.items('Tag').map((tag) => [tag.need('Key'), tag.get('Value') ?? ''] as const);
    if (tags.length > 50) reject('TagLimitExceeded', 'A resource takes at most 50 tags');
    if (new Set(tags.map(([key]) => key)).size < tags.length) invalid('Duplicate tag key');
    for (const [key, value] of tags) {
      if (!key || key.length > 128 || value.length > 256 || /^aws:/i.test(key)) invalid(`Invalid tag '${key}'`);
    }
    byResource.set(resource, Object.fromEntries(tags));
  }
  return byResource.get('instance') ?? {};
}

function readUserData(params: Params) {
  const encoded = params.get('UserData') ?? '';
  if (encoded.length % 4 || !BASE64.test(encoded)) {
    reject('InvalidUserData.Malformed', 'Invalid BASE64 encoding of user data.');
  }
  const userData = Buffer.from(encoded, 'base64');
  if (userData.length > 16_384) invalid('User data is limited to 16384 bytes');
  return userData;
}

function readNetwork(params: Params, efaCards: number) {
  const interfaces = params.items('NetworkInterface');
  if (!interfaces.length) {
    return { subnet: params.get('SubnetId') ?? reject('VPCIdNotSpecified', 'No default VPC for this user'), kept: [] };
  }
  if (params.has('SubnetId') || params.has('SecurityGroupId')) {
    combination('Network interfaces and an instance-level subnet or security group may not be specified together');
  }
  const slots = interfaces.map((nic) => `${nic.get('NetworkCardIndex') ?? 0}/${nic.need('DeviceIndex')}`);
  if (new Set(slots).size < slots.length) invalid('Each network interface requires a unique device index');
  const primary = interfaces[slots.indexOf('0/0')] ?? invalid('A network interface with device index 0 is required');
  if (primary.get('InterfaceType') === 'efa-only') invalid('The primary interface cannot be efa-only');
  if (interfaces.length > 1 && interfaces.some((nic) => nic.get('AssociatePublicIpAddress') === 'true')) {
    combination('associatePublicIPAddress cannot be specified when launching with multiple network interfaces');
  }
  if (interfaces.filter((nic) => nic.get('InterfaceType')?.startsWith('efa')).length > efaCards) {
    invalid(`This instance type supports ${efaCards} EFA interfaces`);
  }
  if (new Set(interfaces.map((nic) => zoneOf(nic.need('SubnetId')))).size > 1) {
    invalid('All network interfaces must be in one availability zone');
  }
  const kept = slots.filter((_, index) => interfaces[index]?.get('DeleteOnTermination') === 'false');
  return { subnet: primary.need('SubnetId'), kept };
}

function keptVolumes(params: Params, image: ReturnType<typeof imageOf>) {
  const kept = new Set(image.keep ? [image.root] : []);
  for (const mapping of params.items('BlockDeviceMapping')) {
    const device = mapping.need('DeviceName');
    const size = mapping.get('Ebs.VolumeSize');
    if (size && !/^\d+$/.test(size)) invalid(`Invalid volume size '${size}'`);
    if (device === image.root && Number(size) < image.gib) {
      reject('InvalidBlockDeviceMapping', `Volume of size ${size}GB is smaller than its snapshot, of ${image.gib}GB`);
    }
    if (device !== image.root && mapping.has('Ebs') && !size && !mapping.has('Ebs.SnapshotId')) {
      reject('InvalidBlockDeviceMapping', `${device} needs a size or a snapshot`);
    }
    if (mapping.has('Ebs.KmsKeyId') && mapping.get('Ebs.Encrypted') !== 'true') {
      reject('InvalidParameterDependency', 'The parameter KmsKeyId requires the parameter Encrypted to be set');
    }
    if (mapping.get('Ebs.DeleteOnTermination') === 'true') kept.delete(device);
    if (mapping.get('Ebs.DeleteOnTermination') === 'false') kept.add(device);
  }
  return [...kept];
}

export function runInstances({ model, throttle }: Account, params: Params) {
  throttle.take('launch');
  const [minCount, count] = [Number(params.need('MinCount')), Number(params.need('MaxCount'))];
  if (!(minCount >= 1 && count >= minCount)) invalid('MinCount must be from 1 to MaxCount');
  const key = params.get('ClientToken');
  if (key !== undefined && !/^[ -~]{1,64}$/.test(key)) invalid('A client token has up to 64 ASCII characters');
  const type = params.need('InstanceType');
  const info = TYPES[type] ?? invalid(`Invalid value '${type}' for InstanceType.`);
  const imageId = params.need('ImageId');
  const image = imageOf(imageId.startsWith('resolve:ssm:') ? AMI.linux : imageId);
  if (image.arch !== (info.arch ?? 'x86_64')) invalid(`The architecture of ${type} does not match the AMI's`);
  const spot = params.get('InstanceMarketOptions.MarketType') === 'spot';
  if (spot && params.has('CapacityReservationSpecification.CapacityReservationTarget')) {
    combination('Spot instances cannot be launched into a capacity reservation');
  }
  const { subnet, kept } = readNetwork(params, info.efa ?? 0);
  const zone = zoneOf(subnet);
  const tags = readTags(params, spot);
  const userData = readUserData(params);
  const reservationId = `r-0${model.random.bytes(8).toString('hex')}`;
  const data = { params, reservationId, subnet, kept: [...kept, ...keptVolumes(params, image)] };
  if (params.get('DryRun') === 'true') {
    reject('DryRunOperation', 'Request would have succeeded, but DryRun flag is set.', 412);
  }
  if ((info.onlyIn ?? zone) !== zone) reject('Unsupported', `${type} is not supported in ${zone}`);

  throttle.take('instances', count);
  const fingerprint = createHash('sha256')
    .update(JSON.stringify([...params.flat].sort()))
    .digest('hex');
  const market = spot ? 'spot' : 'on-demand';
  const order = { key, fingerprint, zone, type, market, count, minCount, tags, userData, data } as const;
  const { instances, shortfall, replayed } = model.launch(order);
  const [first] = instances;
  if (!first) {
    if (shortfall === 'mismatch') reject('IdempotentParameterMismatch', 'The token was used with other arguments');
    if (shortfall === 'quota') {
      reject(spot ? 'MaxSpotInstanceCountExceeded' : 'VcpuLimitExceeded', 'You have requested more than your limit');
    }
    reject('InsufficientInstanceCapacity', `There is not enough ${type} capacity in ${zone}`, 500);
  }
  if (replayed && instances.every(({ id, state }) => state === 'gone' && !model.find(id))) {
    reject('IdempotentInstanceTerminated', 'The token belongs to an instance that has been terminated');
  }
  const instancesSet = instances.map((instance) => instanceItem(instance, replayed ? instance.state : 'starting'));
  return { reservationId: first.data.reservationId, ownerId: ACCOUNT_ID, instancesSet };
}
