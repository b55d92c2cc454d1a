import type { Machine } from '../../config/types.js';
import type { Json } from '../../domain/json.js';
import type { ProviderContext } from '../definition.js';
import { asCloudError, CloudError } from '../errors.js';
import { launchOnce } from '../kit/launch.js';
import { type Probes, runProbes } from '../kit/probes.js';
import { NO_OWNER } from '../kit/tags.js';
import type { Call, LaunchSpec, Outcome, Ownership, Provider } from '../provider.js';
import { mergeExtra } from '../requests.js';
import { Ovh } from './client.js';
import { Directory } from './directory.js';
import { STOCK_REMEDY, unlessMissing } from './errors.js';
import { type Flavor, offerOf } from './flavors.js';
import { type Server, toInstance } from './instances.js';
import { lifecycle } from './lifecycle.js';
import { instanceName, readName } from './names.js';
import type { OvhSettings } from './settings.js';

/** What is given by name, and looked up when the launch is sent. */
interface Names {
  flavor: string;
  image: string;
  sshKey?: string;
  group?: string;
  networks: string[];
  publicAddress: boolean;
}

export interface OvhRequest {
  owner: Ownership;
  names: Names;
  body: { name: string; region: string; availabilityZone?: string; userData: string; monthlyBilling: boolean };
  extra: Record<string, Json>;
}

function namesOf({ type, settings }: Machine<OvhSettings>): Names {
  const { image, sshKey, placement, publicAddress, networkInterfaces = [] } = settings;
  return {
    flavor: type,
    image,
    ...(sshKey && { sshKey }),
    ...(placement && { group: placement }),
    networks: networkInterfaces.map(({ network }) => network),
    publicAddress,
  };
}

function prepare({ owner, machine, zone, userData }: LaunchSpec<OvhSettings>): OvhRequest {
  const { region } = machine.settings;
  const place = { region, ...(zone !== region && { availabilityZone: zone }) };
  const body = { name: instanceName(owner), ...place, userData, monthlyBilling: false };
  return { owner, names: namesOf(machine), body, extra: machine.extra };
}

async function flavorInStock(directory: Directory, name: string, call: Call): Promise<Flavor> {
  const flavor = await directory.flavor(name, call);
  if (flavor.available) return flavor;
  throw new CloudError('capacity', 'FlavorUnavailable', `${name} is out of stock`, { remedy: STOCK_REMEDY });
}

/** Naming any network takes the public one away, unless it is named too. */
async function networkIds(directory: Directory, { networks, publicAddress }: Names, call: Call): Promise<string[]> {
  return Promise.all([
    ...(networks.length && publicAddress ? [directory.publicNetwork(call)] : []),
    ...networks.map((name) => directory.privateNetwork(name, call)),
  ]);
}

async function resolve(directory: Directory, { names, body, extra }: OvhRequest, call: Call): Promise<object> {
  const networks = await networkIds(directory, names, call);
  const ids = {
    flavorId: (await flavorInStock(directory, names.flavor, call)).id,
    imageId: await directory.image(names.image, call),
    sshKeyId: names.sshKey && (await directory.sshKey(names.sshKey, call)),
    groupId: names.group && (await directory.group(names.group, call)),
    networks: networks.length ? networks.map((networkId) => ({ networkId })) : undefined,
  };
  return mergeExtra({ ...body, ...ids }, extra);
}

async function launch(ovh: Ovh, directory: Directory, request: OvhRequest, call: Call): Promise<Outcome> {
  try {
    const body = await resolve(directory, request, call);
    const server = await ovh.post<Server>('/instance', body, call);
    return server.id ? { kind: 'done', instances: [toInstance(server, request.owner)] } : { kind: 'unknown' };
  } catch (thrown) {
    const error = asCloudError(thrown);
    // Stock comes back, and an image gets a new id with each update.
    if (error.kind === 'capacity' || error.kind === 'invalid') directory.forget();
    throw error;
  }
}

function probes(ovh: Ovh, directory: Directory, region: string, machines: Machine<OvhSettings>[], call: Call): Probes {
  const all: Probes = new Map();
  all.set('credentials', async () => {
    await ovh.list(`/instance?region=${region}`, call);
    return `can list the instances of ${region}`;
  });
  for (const names of machines.map(namesOf)) {
    const { flavor, image, sshKey, group, networks } = names;
    all.set(`type ${flavor}`, async () => (await flavorInStock(directory, flavor, call)).id);
    all.set(`image ${image}`, () => directory.image(image, call));
    if (sshKey) all.set(`SSH key ${sshKey}`, () => directory.sshKey(sshKey, call));
    if (group) all.set(`instance group ${group}`, () => directory.group(group, call));
    for (const network of networks) all.set(`network ${network}`, () => directory.privateNetwork(network, call));
  }
  return all;
}

export function createOvhProvider(context: ProviderContext<OvhSettings>): Provider<OvhRequest, OvhSettings> {
  const { cluster, clock } = context;
  const { region } = context.provisioner.settings;
  const ovh = new Ovh(context);
  const directory = new Directory(ovh, region, clock);
  return {
    traits: { maxBatch: 1, maxParallel: 8, replay: 'never' },
    prepare,
    launch: (request, call) => launchOnce(call, (watched) => launch(ovh, directory, request, watched)),
    ...lifecycle(ovh, {
      path: '/instance',
      async list(call) {
        const servers = await ovh.list<Server>(`/instance?region=${region}`, call);
        // A flavor's name is only for show, so a failing catalog must not stop a listing.
        const flavors = servers.length ? await directory.flavors(call).catch(() => []) : [];
        return servers.flatMap((server) => {
          const owner = readName(server.name, cluster);
          return owner ? [toInstance(server, owner, flavors)] : [];
        });
      },
      async get(ref, call) {
        const server = await unlessMissing(ovh.get<Server>(`/instance/${encodeURIComponent(ref)}`, call));
        // An instance that somebody renamed still exists.
        return server && toInstance(server, readName(server.name, cluster) ?? NO_OWNER);
      },
    }),
    async catalog(machines, call) {
      const flavors = await directory.flavors(call);
      return machines.map(({ type }) => {
        const flavor = flavors.find(({ id, name }) => name === type || id === type);
        return flavor ? offerOf(flavor) : {};
      });
    },
    check(machines, call) {
      directory.forget();
      return runProbes(probes(ovh, directory, region, machines, call));
    },
  };
}
