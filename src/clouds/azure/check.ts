import type { ResourceSku } from '@azure/arm-compute';
import { imageOf } from '../../config/images.js';
import type { Machine } from '../../config/types.js';
import { Cache } from '../kit/cache.js';
import { failedCheck, nameAmong, type Probes, runProbes, unchecked } from '../kit/probes.js';
import { readText } from '../kit/settings.js';
import type { Call, Check } from '../provider.js';
import type { Attestor } from './attest.js';
import type { AzureCatalog } from './catalog.js';
import { checkFit, checkOffer, checkQuota } from './check-size.js';
import type { Azure } from './client.js';
import { unlessMissing } from './errors.js';
import { type ImageFacts, isLicensed, readImage } from './images.js';
import { NETWORK_API, networkPath } from './instances.js';
import { searchGroup } from './parts.js';
import { subnetId } from './request.js';
import { type AzureSettings, SSH_PUBLIC_KEY } from './settings.js';

type AzureMachine = Machine<AzureSettings>;

interface Subnet {
  properties?: { natGateway?: object; routeTable?: object; defaultOutboundAccess?: boolean };
}

async function readSubnet(
  azure: Azure,
  settings: AzureSettings,
  name: string,
  call: Call,
): Promise<Subnet | undefined> {
  const path = `${encodeURI(subnetId(settings, name))}?${NETWORK_API}`;
  return (await unlessMissing(azure.request<Subnet>('get', path, call, 'read')))?.body;
}

function wayOut(subnet: Subnet | undefined): string {
  if (!subnet) throw unchecked("The subnet can't be read");
  const { natGateway, routeTable, defaultOutboundAccess } = subnet.properties ?? {};
  if (natGateway) return 'through a NAT gateway';
  if (defaultOutboundAccess !== false) return "through Azure's default outbound access";
  if (routeTable) throw unchecked('The subnet is private, and its route table decides where nodes can reach');
  throw failedCheck(
    'The subnet is private, and has no NAT gateway or route table',
    'Attach a NAT gateway to it, or set `publicAddress: true`',
  );
}

/** The service makes these calls only once it has a VM, which is too late to learn of a missing permission. */
function addListings(probes: Probes, azure: Azure, call: Call): void {
  const { resourceGroup } = azure.settings;
  probes.set('listing of power states', async () => {
    await azure.compute(call, 'list').virtualMachines.listAll({ statusOnly: 'true' }).next();
    return 'allowed';
  });
  probes.set('listing of interfaces', async () => {
    await azure.request('get', networkPath(azure, 'networkInterfaces'), call, 'list');
    return 'allowed';
  });
  probes.set("search for a deleted VM's parts", async () => {
    await searchGroup(azure, resourceGroup, call);
    return 'allowed';
  });
}

function addSettings(probes: Probes, azure: Azure, { settings, costPerHour }: AzureMachine, call: Call): void {
  const image = imageOf(settings);
  const { subnet, sshPublicKey, publicAddress, networkInterfaces = [{}] } = settings;
  for (const { subnet: name = subnet } of networkInterfaces) {
    probes.set(`subnet ${name}`, async () => {
      if (await readSubnet(azure, settings, name, call)) return 'found';
      throw failedCheck(`There is no subnet ${name}`, 'Check `subnet`; `az network vnet subnet list` shows them');
    });
  }
  const primary = networkInterfaces[0]?.subnet ?? subnet;
  if (!publicAddress) {
    probes.set(`way out of ${primary}`, async () => wayOut(await readSubnet(azure, settings, primary, call)));
  }
  if (!SSH_PUBLIC_KEY.test(readText(sshPublicKey, azure.context.secrets).trim())) {
    probes.set('sshPublicKey', async () => {
      throw failedCheck('It is not an RSA or Ed25519 public key', 'Give the one line of a .pub file');
    });
  }
  if (isLicensed(image) && costPerHour === undefined) {
    probes.set(`licence of ${image}`, async () => {
      throw unchecked('Azure bills it apart from the size, so the machine has no price', 'Set `costPerHour`');
    });
  }
}

export function check(
  azure: Azure,
  catalog: AzureCatalog,
  attestor: Attestor,
  machines: AzureMachine[],
  call: Call,
): Promise<Check[]> {
  const images = new Cache<ImageFacts | undefined>(azure.context.clock, () => Number.POSITIVE_INFINITY);
  const factsOf = (image: string): Promise<ImageFacts | undefined> =>
    images.get(image, () => readImage(azure, image, call));
  const sizeOf = async ({ type }: AzureMachine): Promise<ResourceSku> => {
    const size = await catalog.size(type, call).catch(() => undefined);
    if (!size) throw unchecked("The size can't be read");
    return size;
  };

  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    await azure.compute(call, 'list').virtualMachines.list(azure.settings.resourceGroup).next();
    return `can list the VMs of ${azure.settings.resourceGroup}`;
  });
  addListings(probes, azure, call);
  if (azure.settings.identityCertificates) {
    probes.set('identity certificates', async () => `${attestor.anchors().length} can be used`);
  }
  for (const machine of machines) {
    const { zones } = machine.settings;
    const image = imageOf(machine.settings);
    probes.set(`image ${image}`, async () => {
      if (await factsOf(image)) return 'found';
      throw failedCheck(`There is no image ${image}`, 'Check `image`; `az vm image list` shows what the region has');
    });
    addSettings(probes, azure, machine, call);
    const sold = `${machine.type} (${machine.market})`;
    probes.set(`type ${sold}${zones ? ` in zones ${zones.join(', ')}` : ''}`, async () =>
      checkOffer(await catalog.size(machine.type, call), machine),
    );
    probes.set(`fit of ${nameAmong(machines, machine)}`, async () =>
      checkFit(await sizeOf(machine), await factsOf(image).catch(() => undefined), machine),
    );
    probes.set(`quota of ${sold}`, async () => checkQuota(azure, await sizeOf(machine), machine, call));
  }
  return runProbes(probes);
}
