import type { Machine } from '../../config/types.js';
import { type Probes, problem, runProbes } from '../kit/probes.js';
import { readText } from '../kit/settings.js';
import type { Call, Check } from '../provider.js';
import type { Catalog } from './catalog.js';
import type { Azure } from './client.js';
import { unlessMissing } from './errors.js';
import { NETWORK_API } from './instances.js';
import { imageReference, subnetId } from './request.js';
import { type AzureSettings, SSH_PUBLIC_KEY } from './settings.js';

const GALLERY_API = 'api-version=2024-03-03';

async function imageExists(azure: Azure, image: string, call: Call): Promise<boolean> {
  const { subscription, region } = azure.settings;
  const { publisher, offer = '', sku = '', version, id } = imageReference(image);
  if (publisher) {
    const { virtualMachineImages } = azure.compute(call, 'read');
    const versions = await unlessMissing(virtualMachineImages.list(region, publisher, offer, sku));
    return !!versions?.some(({ name }) => version === 'latest' || name === version);
  }
  const path = id ?? `/subscriptions/${subscription}/providers/Microsoft.Compute/locations/${region}${image}`;
  const api = /galleries\//i.test(path) ? GALLERY_API : 'api-version=2024-07-01';
  const url = `${encodeURI(path.replace(/\/versions\/latest$/i, ''))}?${api}`;
  return !!(await unlessMissing(azure.request('get', url, call, 'read')));
}

async function checkType(
  catalog: Catalog,
  { type, market, settings }: Machine<AzureSettings>,
  call: Call,
): Promise<string> {
  const remedy = `Choose from \`az vm list-skus --location ${settings.region} --output table\``;
  const size = await catalog.size(type, call);
  if (!size) throw problem(`${settings.region} has no size ${type}`, remedy);
  const restrictions = size.restrictions ?? [];
  if (restrictions.some((restriction) => restriction.type === 'Location')) {
    throw problem(`This subscription may not use ${type} in ${settings.region}`, remedy);
  }
  const barred = restrictions.flatMap(({ restrictionInfo }) => restrictionInfo?.zones ?? []);
  const open = (size.locationInfo ?? []).flatMap(({ zones = [] }) => zones).filter((zone) => !barred.includes(zone));
  const closed = settings.zones?.filter((zone) => !open.includes(zone));
  if (closed?.length) throw problem(`This subscription can't have ${type} in zone ${closed.join(', ')}`, remedy);
  const noSpot = size.capabilities?.some(({ name, value }) => name === 'LowPriorityCapable' && value === 'False');
  if (market === 'spot' && noSpot) throw problem(`${type} is not sold as spot`, 'Set `market: on-demand`');
  return `offered in ${settings.region}`;
}

export function check(
  azure: Azure,
  catalog: Catalog,
  machines: Machine<AzureSettings>[],
  call: Call,
): Promise<Check[]> {
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    await azure.compute(call, 'list').virtualMachines.list(azure.settings.resourceGroup).next();
    return `can list the VMs of ${azure.settings.resourceGroup}`;
  });
  for (const machine of machines) {
    const { image, subnet, sshPublicKey, networkInterfaces = [{}] } = machine.settings;
    probes.set(`image ${image}`, async () => {
      if (await imageExists(azure, image, call)) return 'found';
      throw problem(`There is no image ${image}`, 'Check `image`; `az vm image list` shows what the region has');
    });
    for (const { subnet: name = subnet } of networkInterfaces) {
      probes.set(`subnet ${name}`, async () => {
        const path = `${encodeURI(subnetId(machine.settings, name))}?${NETWORK_API}`;
        if (await unlessMissing(azure.request('get', path, call, 'read'))) return 'found';
        throw problem(`There is no subnet ${name}`, 'Check `subnet`; `az network vnet subnet list` shows them');
      });
    }
    const key = readText(sshPublicKey, azure.context.secrets);
    if (!SSH_PUBLIC_KEY.test(key.trim())) {
      probes.set('sshPublicKey', async () => {
        throw problem('It is not an RSA or Ed25519 public key', 'Give the one line of a .pub file');
      });
    }
    const zones = machine.settings.zones ? ` in zones ${machine.settings.zones.join(', ')}` : '';
    probes.set(`type ${machine.type} (${machine.market})${zones}`, () => checkType(catalog, machine, call));
  }
  return runProbes(probes);
}
