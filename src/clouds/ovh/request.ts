import { imageOf } from '../../config/images.js';
import type { Machine } from '../../config/types.js';
import { mergeExtra } from '../../config/values.js';
import type { Json } from '../../model/json.js';
import { CloudError } from '../errors.js';
import type { Call, LaunchSpec, Ownership } from '../provider.js';
import type { Directory } from './directory.js';
import { STOCK_REMEDY } from './errors.js';
import type { Flavor } from './flavors.js';
import { instanceName } from './names.js';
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

export function namesOf({ type, settings }: Machine<OvhSettings>): Names {
  const { sshKey, placement, publicAddress, networkInterfaces = [] } = settings;
  return {
    flavor: type,
    image: imageOf(settings),
    ...(sshKey && { sshKey }),
    ...(placement && { group: placement }),
    networks: networkInterfaces.map(({ network }) => network),
    publicAddress,
  };
}

export function prepare({ owner, machine, zone, userData }: LaunchSpec<OvhSettings>): OvhRequest {
  const { region } = machine.settings;
  const place = { region, ...(zone !== region && { availabilityZone: zone }) };
  const body = { name: instanceName(owner), ...place, userData, monthlyBilling: false };
  return { owner, names: namesOf(machine), body, extra: machine.extra };
}

export async function flavorInStock(directory: Directory, name: string, call: Call): Promise<Flavor> {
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

export async function resolve(directory: Directory, { names, body, extra }: OvhRequest, call: Call): Promise<object> {
  const networks = await networkIds(directory, names, call);
  const ids = {
    flavorId: (await flavorInStock(directory, names.flavor, call)).id,
    imageId: (await directory.image(names.image, call)).id,
    sshKeyId: names.sshKey && (await directory.sshKey(names.sshKey, call)),
    groupId: names.group && (await directory.group(names.group, call)),
    networks: networks.length ? networks.map((networkId) => ({ networkId })) : undefined,
  };
  return mergeExtra({ ...body, ...ids }, extra);
}
