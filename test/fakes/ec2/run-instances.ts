import { createHash } from 'node:crypto';
import { ACCOUNT_ID, type Account, IMAGES, PARAMETERS, REGION, SUBNETS, TYPES } from './account.js';
import { instanceItem } from './instances.js';
import { arnOf } from './policy.js';
import { type Params, reject } from './wire.js';

const PARAMETER = 'resolve:ssm:';
const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;

const invalid = (message: string) => reject('InvalidParameterValue', message);
const combination = (message: string) => reject('InvalidParameterCombination', message);

export function zoneOf(subnet: string) {
  return SUBNETS[subnet] ?? reject('InvalidSubnetID.NotFound', `The subnet ID '${subnet}' does not exist`);
}

export function imageOf(id: string) {
  return IMAGES[id] ?? reject('InvalidAMIID.NotFound', `The image id '[${id}]' does not exist`);
}

export function reservationOf({ reservations }: Account, id: string) {
  return reservations.get(id) ?? reject('InvalidCapacityReservationId.NotFound', `${id} does not exist`);
}

function checkReservation(account: Account, params: Params, type: string, zone: string) {
  const id = params.get('CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId');
  const asBlock = params.get('InstanceMarketOptions.MarketType') === 'capacity-block';
  if (asBlock && !id) invalid('The market type capacity-block needs a capacity reservation target');
  const held = id === undefined ? undefined : account.reservations.get(id);
  if (id && asBlock) reservationOf(account, id);
  if (!held) return;
  if (asBlock !== !!held.block) invalid('The market type (purchasing) option is not valid');
  if (held.type !== type || held.zone !== zone)
    invalid("The Capacity Reservation's attributes do not match the request");
  if (held.state !== 'active') invalid(`Capacity Reservation ${id} is not active`);
}

/** Every resource that the launch uses or makes is authorised by itself. */
function authorize({ policy }: Account, params: Params, spot: boolean) {
  const given = (name: string) => [...params.flat.keys()].some((key) => key.includes(name));
  const used = {
    subnet: true,
    'security-group': true,
    'key-pair': given('KeyName'),
    'placement-group': given('Placement.Group'),
    'capacity-reservation': given('CapacityReservationId'),
  };
  policy.demand('ec2:RunInstances', `arn:aws:ec2:${REGION}::image/ami`);
  for (const [kind, isUsed] of Object.entries(used)) if (isUsed) policy.demand('ec2:RunInstances', arnOf(kind, 'any'));
  for (const kind of ['instance', 'volume', 'network-interface', ...(spot ? ['spot-instances-request'] : [])]) {
    const tags =
      params
        .items('TagSpecification')
        .find((each) => each.get('ResourceType') === kind)
        ?.items('Tag') ?? [];
    const context = Object.fromEntries(tags.map((tag) => [`aws:RequestTag/${tag.get('Key')}`, tag.get('Value')]));
    policy.demand('ec2:RunInstances', arnOf(kind, '*'), context);
    if (tags.length) policy.demand('ec2:CreateTags', arnOf(kind, '*'), { 'ec2:CreateAction': 'RunInstances' });
  }
  if (params.has('IamInstanceProfile')) policy.demand('iam:PassRole');
  if (params.need('ImageId').startsWith(PARAMETER)) policy.demand('ssm:GetParameters');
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

export function runInstances(account: Account, params: Params) {
  const { model, throttle, addresses } = account;
  throttle.take('launch');
  const [minCount, count] = [Number(params.need('MinCount')), Number(params.need('MaxCount'))];
  if (!(minCount >= 1 && count >= minCount)) invalid('MinCount must be from 1 to MaxCount');
  const key = params.get('ClientToken');
  if (key !== undefined && !/^[ -~]{1,64}$/.test(key)) invalid('A client token has up to 64 ASCII characters');
  const type = params.need('InstanceType');
  const info = TYPES[type] ?? invalid(`Invalid value '${type}' for InstanceType.`);
  const spot = params.get('InstanceMarketOptions.MarketType') === 'spot';
  if (spot && params.has('CapacityReservationSpecification.CapacityReservationTarget')) {
    combination('Spot instances cannot be launched into a capacity reservation');
  }
  const { subnet, kept } = readNetwork(params, info.efa ?? 0);
  const zone = zoneOf(subnet);
  const tags = readTags(params, spot);
  const userData = readUserData(params);
  authorize(account, params, spot);
  // A dry run promises only that the caller has the permissions.
  if (params.get('DryRun') === 'true') {
    reject('DryRunOperation', 'Request would have succeeded, but DryRun flag is set.', 412);
  }
  const named = params.need('ImageId');
  const imageId = named.startsWith(PARAMETER) ? PARAMETERS[named.slice(PARAMETER.length)] : named;
  const image = imageOf(imageId ?? reject('SsmInvalidParameter', `The following parameters are invalid: ${named}`));
  if (image.arch !== (info.arch ?? 'x86_64')) invalid(`The architecture of ${type} does not match the AMI's`);
  checkReservation(account, params, type, zone);
  const reservationId = `r-0${model.random.bytes(8).toString('hex')}`;
  const data = { params, reservationId, subnet, kept: [...kept, ...keptVolumes(params, image)] };
  if ((info.onlyIn ?? zone) !== zone) reject('Unsupported', `${type} is not supported in ${zone}`);

  const others = () => model.live().filter((other) => other.data.subnet === subnet && other.key !== key);
  if (addresses.has(subnet) && count + others().length > (addresses.get(subnet) ?? 0)) {
    const message = `There are not enough free addresses in subnet '${subnet}' to satisfy the requested number of instances.`;
    reject('InsufficientFreeAddressesInSubnet', message);
  }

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
