import { randomUuid } from '../../src/runtime/random.js';
import type { FakeCloud, FakeRequest } from './http.js';
import { CloudModel, type ModelInstance, type ModelOptions, seededRandom } from './model.js';
import { checkKeys, listAll, reject, serveOvh } from './ovh/api.js';
import { documentedGrants } from './ovh/permissions.js';

const REGION = 'GRA11';
const STATUS = {
  starting: 'BUILD',
  running: 'ACTIVE',
  stopped: 'SHUTOFF',
  failed: 'ERROR',
  going: 'DELETING',
  gone: 'DELETED',
};
const OPTIONAL = ['imageId', 'userData', 'sshKeyId', 'groupId', 'networks', 'monthlyBilling', 'availabilityZone'];

export interface Creation {
  name: string;
  region: string;
  flavorId: string;
  imageId?: string;
  userData?: string;
  sshKeyId?: string;
  groupId?: string;
  availabilityZone?: string;
  networks?: { networkId: string }[];
}

function network(id: string, name: string, openstackId: string) {
  return {
    id,
    name,
    regions: [
      { region: 'SBG5', openstackId: 'elsewhere' },
      { region: REGION, openstackId },
    ],
  };
}

/** Public Cloud instances. Like the real API it has no tags, no idempotency key and no pages. */
export async function startOvh(options: ModelOptions = {}) {
  const model = new CloudModel({ newId: randomUuid, random: seededRandom('ovh'), ...options });
  const grants = documentedGrants('ovh');
  const lists = {
    flavor: [
      { id: 'flavor-1', name: 'b3-8', type: 'ovh.ssd.eg', vcpus: 2, ram: 8, disk: 50, available: true },
      { id: 'flavor-2', name: 'b2-7', type: 'ovh.ssd.eg', vcpus: 2, ram: 7000, disk: 50, available: true },
      { id: 'flavor-3', name: 'l4-180', type: 'ovh.raid-nvme.gpu', vcpus: 45, ram: 180, disk: 400, available: true },
      { id: 'flavor-4', name: 'win-b3-8', type: 'ovh.ssd.eg', vcpus: 2, ram: 8, disk: 50, available: true },
    ].map((flavor) => ({
      ...flavor,
      osType: flavor.name.startsWith('win-') ? 'windows' : 'linux',
      quota: 20,
      planCodes: { hourly: `${flavor.name}.consumption`, monthly: `${flavor.name}.monthly.postpaid` },
    })),
    image: [
      { id: 'image-1', name: 'Ubuntu 24.04' },
      { id: 'image-docker', name: 'Debian 12 - Docker' },
      { id: 'image-debian', name: 'Debian 12' },
      { id: 'image-rocky', name: 'Rocky Linux 9' },
    ].map((image) => ({ ...image, type: 'linux', status: 'active', minDisk: 0 })),
    snapshot: [{ id: 'snapshot-1', name: 'worker-v3', type: 'linux', status: 'active', minDisk: 50 }],
    sshkey: [{ id: 'key-1', name: 'ops' }],
    'instance/group': [{ id: 'group-1', name: 'spread' }],
    'network/private': [network('pn-1_0', 'backend', 'private-here')],
    'region/*/gateway': [{ id: 'gateway-1', name: 'exit', interfaces: [{ networkId: 'private-here' }] }],
    'network/public': [network('public-0', 'Ext-Net', 'public-here')],
  };
  const created = new Map<string, Creation>();
  /** Replaces what an instance's state would say. */
  const statuses = new Map<string, string>();
  /** Instances that found no host. They are in ERROR until they are deleted. */
  const unplaced = new Set<string>();

  function show(id: string, instance?: ModelInstance) {
    const { name, region, flavorId, availabilityZone = null, networks } = created.get(id) as Creation;
    const up = instance && instance.state !== 'starting';
    const ipAddresses = [
      { ip: '2001:db8::1', type: 'public', version: 6 },
      { ip: '192.0.2.10', type: 'public', version: 4 },
      ...(networks ? [{ ip: instance?.address, type: 'private', version: 4 }] : []),
    ];
    const status = statuses.get(id) ?? STATUS[instance?.state ?? 'failed'];
    return { id, name, region, availabilityZone, flavorId, status, ipAddresses: up ? ipAddresses : [] };
  }

  function detail(id: string, instance?: ModelInstance) {
    const { flavorId, ...rest } = show(id, instance);
    return { ...rest, flavor: lists.flavor.find((flavor) => flavor.id === flavorId) };
  }

  function create({ body }: FakeRequest) {
    const order: Creation = JSON.parse(body.toString());
    checkKeys(order, ['name', 'region', 'flavorId'], OPTIONAL);
    const flavor =
      lists.flavor.find(({ id }) => id === order.flavorId) ??
      reject(400, `Flavor ${order.flavorId} could not be found.`);
    const has = (items: { id: string }[], id?: string) => items.some((item) => item.id === id);
    if (order.region !== REGION) reject(400, 'Invalid region parameter');
    if (order.name.length > 255) reject(400, 'Invalid input for field/attribute name.');
    if (!has([...lists.image, ...lists.snapshot], order.imageId))
      reject(400, `Image ${order.imageId} could not be found.`);
    if (order.sshKeyId && !has(lists.sshkey, order.sshKeyId)) reject(400, 'Invalid key_name provided.');
    if (order.groupId && !has(lists['instance/group'], order.groupId)) reject(400, 'Invalid group.');
    if (order.networks?.some(({ networkId }) => !networkId.endsWith('-here')))
      reject(400, 'Network could not be found.');
    if (Buffer.from(order.userData ?? '').toString('base64').length > 65_535) reject(400, 'User data too large.');
    const zone = order.availabilityZone ?? REGION;
    const { instances, shortfall } = model.launch({
      zone,
      type: flavor.name,
      market: 'on-demand',
      tags: {},
      userData: order.userData,
      names: [order.name],
    });
    if (shortfall === 'quota') reject(403, 'Quota exceeded for cores: Requested 2, but already used 20 of 20 cores');
    const id = instances[0]?.id ?? randomUuid(model.random);
    created.set(id, order);
    if (shortfall) unplaced.add(id);
    return { ...detail(id), status: 'BUILD' };
  }

  const found = (id = '') =>
    unplaced.has(id) ? undefined : (model.find(id) ?? reject(404, `Instance ${id} not found`));
  const { account, keys, env, close } = await serveOvh(model, grants, [
    ...Object.entries(lists).map(([path, items]): [string, 'catalog', () => unknown] => [
      `GET /${path}`,
      'catalog',
      () => items,
    ]),
    ['POST /instance', 'launch', create],
    [
      'GET /instance',
      'list',
      ({ url }) =>
        [
          ...[...unplaced].map((id) => show(id)),
          ...listAll(model).map((instance) => show(instance.id, instance)),
        ].filter(({ region }) => region === (url.searchParams.get('region') ?? region)),
    ],
    ['GET /instance/*', 'describe', (_, id) => detail(id, found(id))],
    ['DELETE /instance/*', 'remove', (_, id) => void (found(id) ? model.remove(id) : unplaced.delete(id))],
  ]);
  const cloud: FakeCloud = {
    model,
    type: 'b3-8',
    provisioner: { cloud: 'ovh', ...keys, region: REGION, image: 'Ubuntu 24.04' },
    env,
    leftovers: () => [...unplaced],
    close,
  };
  return { ...cloud, account, lists, created, statuses, grants };
}
