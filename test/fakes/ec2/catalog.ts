import type { FakeRequest, Reply } from '../http.js';
import { type Account, LICENCES, PARAMETERS, PUBLIC_IMAGES, REGION, SUBNET_TAGS, SUBNETS, TYPES } from './account.js';
import { imageOf, reservationOf, zoneOf } from './run-instances.js';
import { type Params, reject } from './wire.js';

/** Of the on-demand price, zone by zone. */
const SPOT_SHARES = [0.35, 0.4, 0.3];

function typesNamed(names = Object.keys(TYPES)) {
  return Object.entries(TYPES).filter(([name]) => names.includes(name));
}

function page<T>({ model }: Account, params: Params, items: T[], most: number) {
  const start = Number(params.get('NextToken') ?? 0);
  const end = start + Math.min(params.maxResults(most), model.behaviour.pageSize);
  return [items.slice(start, end), end < items.length ? String(end) : undefined] as const;
}

export function describeInstanceTypes(account: Account, params: Params) {
  const named = params.values('InstanceType');
  const unknown = named.filter((name) => !TYPES[name]);
  if (unknown.length) reject('InvalidInstanceType', `These instance types do not exist: [${unknown}]`);
  const types = typesNamed(named.length ? named : params.filters(/^instance-type$/).get('instance-type'));
  const items = types.map(([instanceType, { cpu, gib, gpu, model, xen, efa, arch = 'x86_64' }]) => ({
    instanceType,
    currentGeneration: !xen,
    burstablePerformanceSupported: instanceType.startsWith('t'),
    bareMetal: instanceType.endsWith('.metal'),
    supportedUsageClasses: ['on-demand', 'spot'],
    networkInfo: { efaSupported: !!efa },
    processorInfo: { supportedArchitectures: [arch] },
    vCpuInfo: { defaultVCpus: cpu },
    memoryInfo: { sizeInMiB: gib * 1024 },
    gpuInfo: gpu && { gpus: [{ manufacturer: 'NVIDIA', name: model, count: gpu }] },
  }));
  const [instanceTypeSet, nextToken] = page(account, params, items, 100);
  return { instanceTypeSet, nextToken };
}

export function describeInstanceTypeOfferings(account: Account, params: Params) {
  const locationType = params.get('LocationType') ?? 'region';
  const items = typesNamed(params.filters(/^instance-type$/).get('instance-type')).flatMap(
    ([instanceType, { onlyIn }]) => {
      const zones = onlyIn ? [onlyIn] : Object.values(SUBNETS);
      return (locationType === 'region' ? [REGION] : zones).map((location) => ({
        instanceType,
        locationType,
        location,
      }));
    },
  );
  const [instanceTypeOfferingSet, nextToken] = page(account, params, items, 1000);
  return { instanceTypeOfferingSet, nextToken };
}

export function describeSpotPriceHistory(account: Account, params: Params) {
  const [productDescription = 'Linux/UNIX'] = params.values('ProductDescription');
  const licence = Object.values(LICENCES).find(({ spot }) => spot === productDescription);
  if (!licence) return { spotPriceHistorySet: [] };
  const named = params.values('InstanceType');
  const items = typesNamed(named.length ? named : undefined).flatMap(([instanceType, { price, cpu }]) =>
    Object.values(SUBNETS).flatMap((availabilityZone, index) => {
      const now = price * (SPOT_SHARES[index] ?? 1) + cpu * licence.perCpu;
      // Without a start, the history reaches back to a dearer time.
      const prices = params.get('StartTime') ? [now] : [now, now * 2];
      return prices.map((usd) => ({ instanceType, productDescription, availabilityZone, spotPrice: usd.toFixed(6) }));
    }),
  );
  const [spotPriceHistorySet, nextToken = ''] = page(account, params, items, 1000);
  return { spotPriceHistorySet, nextToken };
}

function searchImages({ withdrawn }: Account, params: Params) {
  const [owners, filters] = [params.values('Owner'), params.filters(/^(name|architecture|state)$/)];
  const passes = (filter: string, value: string) =>
    filters.get(filter)?.some((pattern) => new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(value)) ?? true;
  return PUBLIC_IMAGES.filter(({ owner }) => !owners.length || owners.includes(owner))
    .filter(({ name }) => !withdrawn.some((word) => name.toLowerCase().includes(word)))
    .filter(({ name, imageId }) => passes('name', name) && passes('architecture', imageOf(imageId).arch))
    .map(({ imageId }) => imageId);
}

export function describeImages(account: Account, params: Params) {
  const named = params.values('ImageId');
  const imagesSet = (named.length ? named : searchImages(account, params)).map((imageId) => {
    const date = PUBLIC_IMAGES.find((image) => image.imageId === imageId)?.date ?? '2024-01-01';
    const { arch, root, gib, keep, os = 'Linux' } = imageOf(imageId);
    return {
      imageId,
      creationDate: `${date}T00:00:00.000Z`,
      imageState: 'available',
      architecture: arch,
      platform: os === 'Windows' ? 'windows' : undefined,
      usageOperation: LICENCES[os]?.operation,
      rootDeviceName: root,
      blockDeviceMapping: [
        { deviceName: root, ebs: { volumeSize: gib, volumeType: 'gp3', deleteOnTermination: !keep } },
      ],
    };
  });
  return { imagesSet };
}

export function describeSubnets({ addresses }: Account, params: Params) {
  const describe = (subnetId: string) => ({
    subnetId,
    availabilityZone: zoneOf(subnetId),
    vpcId: 'vpc-01',
    mapPublicIpOnLaunch: false,
    availableIpAddressCount: addresses.get(subnetId) ?? 65_000,
  });
  const filters = [...params.filters(/^(subnet-id|default-for-az|tag:.+)$/)];
  const attributeOf = (id: string, filter: string) =>
    ({ 'subnet-id': id, 'default-for-az': String(id !== 'subnet-0c') })[filter] ?? SUBNET_TAGS[id]?.[filter.slice(4)];
  const named = params.values('SubnetId');
  const ids = named.length ? named : Object.keys(SUBNETS).reverse();
  const passes = (id: string) => filters.every(([filter, values]) => values.includes(attributeOf(id, filter)));
  return { subnetSet: ids.filter(passes).map(describe) };
}

export function describeRouteTables({ routes }: Account, params: Params) {
  const filters = params.filters(/^(vpc-id|association\.(subnet-id|main))$/);
  const [name = ''] = filters.get('association.subnet-id') ?? (filters.has('association.main') ? ['main'] : []);
  const own = routes.get(name);
  const local = { destinationCidrBlock: '10.0.0.0/16', gatewayId: 'local', state: 'active' };
  return { routeTableSet: own ? [{ routeTableId: 'rtb-01', routeSet: [local, ...own] }] : [] };
}

export function describeCapacityReservations(account: Account, params: Params) {
  const capacityReservationSet = params.values('CapacityReservationId').map((capacityReservationId) => {
    const { type, zone, state, block } = reservationOf(account, capacityReservationId);
    const reservationType = block ? 'capacity-block' : 'default';
    return {
      capacityReservationId,
      instanceType: type,
      availabilityZone: zone,
      state,
      reservationType,
      availableInstanceCount: 4,
    };
  });
  return { capacityReservationSet };
}

export function getParameters({ body }: FakeRequest) {
  const names: string[] = JSON.parse(body.toString()).Names;
  return jsonReply(200, {
    Parameters: names.filter((name) => PARAMETERS[name]).map((Name) => ({ Name, Value: PARAMETERS[Name] })),
    InvalidParameters: names.filter((name) => !PARAMETERS[name]),
  });
}

export function getServiceQuota({ body }: FakeRequest, { quotas }: Account) {
  const { ServiceCode, QuotaCode } = JSON.parse(body.toString());
  const Value = ServiceCode === 'ec2' ? quotas.get(QuotaCode) : undefined;
  if (Value === undefined) return jsonReply(400, { __type: 'NoSuchResourceException', Message: 'No such quota' });
  return jsonReply(200, { Quota: { QuotaCode, QuotaName: `Quota ${QuotaCode}`, Value } });
}

export function jsonReply(status: number, body: object): Reply {
  return { status, headers: { 'content-type': 'application/x-amz-json-1.1' }, body: JSON.stringify(body) };
}

/** Beside each ordinary product stand the variants that a loose filter would let through. */
const VARIANTS = [
  [{}, 1],
  [{ tenancy: 'Dedicated' }, 1.1],
  [{ preInstalledSw: 'SQL Std', operation: 'RunInstances:0004' }, 6],
  [{ capacitystatus: 'AllocatedCapacityReservation' }, 0],
  [{ regionCode: 'sa-east-1' }, 1.5],
] as const;

export function getProducts({ body }: FakeRequest, { model }: Account) {
  const { ServiceCode, Filters = [], MaxResults = 100, NextToken = 0 } = JSON.parse(body.toString());
  if (ServiceCode !== 'AmazonEC2') return jsonReply(400, { __type: 'NotFoundException', Message: 'No such service' });
  const products = typesNamed().flatMap(([instanceType, { price, cpu }]) =>
    Object.entries(LICENCES).flatMap(([operatingSystem, { operation, perCpu }]) =>
      VARIANTS.map(([variant, factor]) => {
        const attributes: Record<string, string> = {
          instanceType,
          operatingSystem,
          operation,
          regionCode: REGION,
          tenancy: 'Shared',
          preInstalledSw: 'NA',
          capacitystatus: 'Used',
          marketoption: 'OnDemand',
          licenseModel: 'No License required',
          ...variant,
        };
        const USD = (factor * (price + cpu * perCpu)).toFixed(10);
        const priceDimensions = { 'SKU.TERM.RATE': { unit: 'Hrs', pricePerUnit: { USD } } };
        return { product: { attributes }, terms: { OnDemand: { 'SKU.TERM': { priceDimensions } } } };
      }),
    ),
  );
  const PriceList = products
    .filter(({ product }) =>
      Filters.every((f: { Field: string; Value: string }) => product.attributes[f.Field] === f.Value),
    )
    .map((product) => JSON.stringify(product));
  if (MaxResults > 100) return jsonReply(400, { __type: 'InvalidParameterException', Message: 'At most 100 results' });
  const end = Number(NextToken) + Math.min(MaxResults, model.behaviour.pageSize);
  const next = end < PriceList.length ? String(end) : undefined;
  return jsonReply(200, {
    FormatVersion: 'aws_v1',
    PriceList: PriceList.slice(Number(NextToken), end),
    NextToken: next,
  });
}
