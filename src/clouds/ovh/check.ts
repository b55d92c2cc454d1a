import type { Machine } from '../../config/types.js';
import { messageOf } from '../../model/errors.js';
import { failedCheck, ifAllowed, type Probes, runProbes, unchecked } from '../kit/probes.js';
import type { Call, Check } from '../provider.js';
import type { Ovh } from './client.js';
import type { Directory } from './directory.js';
import { QUOTA_REMEDY } from './errors.js';
import type { Flavor } from './flavors.js';
import { flavorInStock, namesOf } from './request.js';
import type { OvhSettings } from './settings.js';

interface Gateway {
  name: string;
  interfaces?: { networkId: string }[];
}

/** For a check that builds on a name whose own check already fails. */
function ifKnown<T>(answer: Promise<T>): Promise<T> {
  return answer.catch((error: unknown) => {
    throw unchecked(messageOf(error));
  });
}

export function checkQuota(flavor: Flavor | undefined): string {
  if (flavor?.quota === undefined) throw unchecked('OVHcloud reports no quota for this flavor');
  if (flavor.quota > 0) return `has room for ${flavor.quota} more`;
  throw failedCheck(`The project's quota has no room for one ${flavor.name}`, QUOTA_REMEDY);
}

export async function noDryRun(): Promise<never> {
  throw unchecked('OVHcloud has no dry run: only a launch shows the right to create and delete');
}

async function checkImage(directory: Directory, name: string, call: Call): Promise<string> {
  const { id, status = 'active' } = await directory.image(name, call);
  if (status === 'active') return id;
  throw failedCheck(`It is ${status}`, 'Use an active image');
}

async function checkFit(directory: Directory, flavorName: string, imageName: string, call: Call): Promise<string> {
  const { osType, disk } = await ifKnown(directory.flavor(flavorName, call));
  const { type, minDisk = 0 } = await ifKnown(directory.image(imageName, call));
  if (osType && type && (osType === 'windows') !== (type === 'windows')) {
    throw failedCheck(`The flavor is for ${osType}, and the image is ${type}`, 'Use a Linux image on a Linux flavor');
  }
  if (minDisk > disk)
    throw failedCheck(`The image needs ${minDisk} GB, and the flavor has ${disk}`, 'Use a larger flavor');
  return 'the image fits the flavor';
}

async function checkWayOut(ovh: Ovh, region: string, networkIds: string[], call: Call): Promise<string> {
  const gateways = await ifAllowed(ovh.list<Gateway>(`/region/${region}/gateway`, call), 'region/gateway/get');
  const gateway = gateways.find(({ interfaces }) =>
    interfaces?.some(({ networkId }) => networkIds.includes(networkId)),
  );
  if (gateway) return `through the gateway ${gateway.name}`;
  throw failedCheck(
    'Nodes get no public address, and their network has no gateway',
    'Add a gateway or set publicAddress. Ignore this if a router of your own serves the vRack',
  );
}

export function check(
  ovh: Ovh,
  directory: Directory,
  region: string,
  machines: Machine<OvhSettings>[],
  call: Call,
): Promise<Check[]> {
  directory.forget();
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    await ovh.list(`/instance?region=${region}`, call);
    return `can list the instances of ${region}`;
  });
  for (const names of machines.map(namesOf)) {
    const { flavor, image, sshKey, group, networks, publicAddress } = names;
    probes.set(`type ${flavor}`, async () => (await flavorInStock(directory, flavor, call)).id);
    probes.set(`image ${image}`, () => checkImage(directory, image, call));
    probes.set(`${image} on ${flavor}`, () => checkFit(directory, flavor, image, call));
    probes.set(`quota for ${flavor}`, async () => checkQuota(await ifKnown(directory.flavor(flavor, call))));
    if (sshKey) probes.set(`SSH key ${sshKey}`, () => directory.sshKey(sshKey, call));
    if (group) probes.set(`instance group ${group}`, () => directory.group(group, call));
    for (const network of networks) probes.set(`network ${network}`, () => directory.privateNetwork(network, call));
    if (publicAddress) continue;
    probes.set(`way out of ${networks.join(', ')}`, async () => {
      const ids = await ifKnown(Promise.all(networks.map((network) => directory.privateNetwork(network, call))));
      return checkWayOut(ovh, region, ids, call);
    });
  }
  probes.set('launching', noDryRun);
  return runProbes(probes);
}
