import type { Call, Missing } from '../provider.js';
import type { Azure } from './client.js';
import { unlessMissing } from './errors.js';
import { getVm, NETWORK_API, type Place, placeOf } from './instances.js';

const DISK_API = 'api-version=2025-01-02';

/** Interfaces come before addresses, which can't be deleted while an interface holds them. */
const PARTS = [
  { type: 'microsoft.compute/disks', suffix: 'os', api: DISK_API },
  { type: 'microsoft.compute/disks', suffix: 'data', api: DISK_API },
  { type: 'microsoft.network/networkinterfaces', suffix: 'nic', api: NETWORK_API },
  { type: 'microsoft.network/publicipaddresses', suffix: 'ip', api: NETWORK_API },
];

interface Resource {
  id: string;
  name: string;
  type: string;
}

/**
 * Azure deletes a VM's parts with it, but a creation that failed half-way can leave some that were never attached.
 * Azure may lengthen the names that it was given, so they are searched for. True once none is left.
 */
async function sweep(azure: Azure, { group, name }: Place, call: Call): Promise<boolean> {
  const filter = encodeURIComponent(`substringof('${name.replaceAll("'", "''")}', name)`);
  const path = `${azure.groupPath(group)}/resources?api-version=2021-04-01&$filter=${filter}`;
  const found: Resource[] = [];
  const search = async (): Promise<void> => {
    for await (const resource of azure.pages<Resource>(path, call)) found.push(resource);
  };
  await unlessMissing(search());
  for (const { type, suffix, api } of PARTS) {
    const parts = found.filter((part) => part.type.toLowerCase() === type && part.name.startsWith(`${name}-${suffix}`));
    let going = false;
    for (const { id } of parts) {
      const answer = await unlessMissing(azure.request('delete', `${encodeURI(id)}?${api}`, call, 'remove'));
      going ||= answer?.status === 202;
    }
    if (going) return false;
  }
  return true;
}

/** `deleted` holds the refs that this process knows Azure to be deleting: "not found" is then no lag. */
export async function removeVm(
  azure: Azure,
  ref: string,
  deleted: Set<string>,
  call: Call,
): Promise<Missing | 'going'> {
  const place = placeOf(azure, ref);
  const vm = await getVm(azure, place, call);
  if (vm) {
    if (vm.provisioningState !== 'Deleting') {
      await unlessMissing(azure.compute(call, 'remove').virtualMachines.delete(place.group, place.name).submitted());
    }
    deleted.add(ref);
    return 'going';
  }
  if (!(await sweep(azure, place, call))) return 'going';
  return deleted.delete(ref) ? 'gone' : 'absent';
}
