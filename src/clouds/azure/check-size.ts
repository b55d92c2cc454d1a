import type { ResourceSku } from '@azure/arm-compute';
import type { Machine } from '../../config/types.js';
import type { CloudError } from '../errors.js';
import { collect } from '../kit/calls.js';
import { failedCheck, ifAllowed, unchecked } from '../kit/probes.js';
import type { Call } from '../provider.js';
import type { Azure } from './client.js';
import type { ImageFacts } from './images.js';
import type { AzureSettings } from './settings.js';
import { capabilityOf, isBarred, openZones } from './sizes.js';

type AzureMachine = Machine<AzureSettings>;

export function checkOffer(size: ResourceSku | undefined, { type, market, settings }: AzureMachine): string {
  const remedy = `Choose from \`az vm list-skus --location ${settings.region} --output table\``;
  if (!size) throw failedCheck(`${settings.region} has no size ${type}`, remedy);
  if (isBarred(size)) {
    throw failedCheck(`This subscription may not use ${type} in ${settings.region}`, remedy);
  }
  const closed = settings.zones?.filter((zone) => !openZones(size).includes(zone));
  if (closed?.length) throw failedCheck(`This subscription can't have ${type} in zone ${closed.join(', ')}`, remedy);
  if (market === 'spot' && capabilityOf(size, 'LowPriorityCapable') === 'False') {
    throw failedCheck(`${type} is not sold as spot`, 'Set `market: on-demand`');
  }
  return `offered in ${settings.region}`;
}

/** Why a size can't have this disk, these interfaces, or an image of this generation. */
export function misfitOf(
  size: ResourceSku,
  settings: AzureSettings,
  hyperVGeneration?: string,
): CloudError | undefined {
  const type = size.name;
  const { rootDisk = {}, networkInterfaces = [{}] } = settings;
  const lacks = (name: string): boolean => capabilityOf(size, name) === 'False';
  if (rootDisk.ephemeral && lacks('EphemeralOSDiskSupported')) {
    return failedCheck(
      `${type} has no room for an ephemeral disk`,
      'Choose a size with a local disk, or remove `ephemeral`',
    );
  }
  if (rootDisk.type?.startsWith('Premium') && lacks('PremiumIO')) {
    return failedCheck(
      `${type} takes no ${rootDisk.type} disk`,
      'Choose a size with an `s` in its name, or StandardSSD_LRS',
    );
  }
  if (networkInterfaces.some(({ accelerated }) => accelerated) && lacks('AcceleratedNetworkingEnabled')) {
    return failedCheck(`${type} has no accelerated networking`, 'Remove `accelerated`');
  }
  const most = Number(capabilityOf(size, 'MaxNetworkInterfaces'));
  if (networkInterfaces.length > most)
    return failedCheck(`${type} takes at most ${most} interfaces`, 'Choose a larger size');

  const generations = capabilityOf(size, 'HyperVGenerations');
  if (hyperVGeneration && generations && !generations.includes(hyperVGeneration)) {
    return failedCheck(
      `The image is of generation ${hyperVGeneration}, and ${type} boots ${generations}`,
      'Give this machine an `image` of that generation',
    );
  }
  return undefined;
}

export function checkFit(size: ResourceSku, image: ImageFacts | undefined, { type, settings }: AzureMachine): string {
  const misfit = misfitOf(size, settings, image?.hyperVGeneration);
  if (misfit) throw misfit;
  if (!image) throw unchecked("The image can't be read");
  const { architecture = 'x64' } = image;
  const runs = capabilityOf(size, 'CpuArchitectureType') ?? 'x64';
  if (architecture !== runs) {
    throw failedCheck(
      `The image is for ${architecture}, and ${type} runs ${runs}`,
      'Give this machine an `image` of its own architecture',
    );
  }
  return `the image, the disk and the interfaces suit ${type}`;
}

/** A VM counts against its family's vCPUs and the region's. Spot VMs have one quota of their own instead. */
export async function checkQuota(
  azure: Azure,
  size: ResourceSku,
  { type, market }: AzureMachine,
  call: Call,
): Promise<string> {
  const listing = collect(azure.compute(call, 'list').usage.list(azure.settings.region));
  const usages = await ifAllowed(listing, 'Microsoft.Compute/locations/usages/read');
  const names = market === 'spot' ? ['lowprioritycores'] : ['cores', size.family?.toLowerCase()];
  const [tightest] = usages
    .filter(({ name }) => names.includes(name.value?.toLowerCase()))
    .map(({ name, limit, currentValue }) => ({ name: name.localizedValue, limit, free: limit - currentValue }))
    .sort((a, b) => a.free - b.free);
  const cpus = Number(capabilityOf(size, 'vCPUs'));
  if (!tightest || !cpus) throw unchecked(`Azure names no quota for ${type}`);
  const left = `"${tightest.name}" has ${tightest.free} of ${tightest.limit} free`;
  if (tightest.free < cpus)
    throw failedCheck(`${left}, and one ${type} takes ${cpus}`, 'Ask for more under Quotas in the Azure portal');
  return `${left}: ${Math.floor(tightest.free / cpus)} more of these`;
}
