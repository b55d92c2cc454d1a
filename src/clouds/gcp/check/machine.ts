import { imageOf } from '../../../config/images.js';
import type { Machine } from '../../../config/types.js';
import { asCloudError } from '../../errors.js';
import { failedCheck, ifAllowed, unchecked } from '../../kit/probes.js';
import type { Call } from '../../provider.js';
import type { GcpApi } from '../api.js';
import { archOf, findType } from '../catalog.js';
import type { GcpSettings } from '../definition.js';
import { bootDisksOf, LISTED_DISKS } from '../disks.js';
import { NOT_FOUND } from '../errors.js';
import { archOfImage, readImage } from '../images.js';
import type { Image } from '../sdk.js';

/** For a check that builds on something whose own check already fails. */
export function ifFound<T>(answer: Promise<T | undefined>, what: string): Promise<T> {
  const missing = (): never => {
    throw unchecked(`There is no such ${what}`);
  };
  return answer.then(
    (found) => found ?? missing(),
    (error: unknown) => (asCloudError(error).code === NOT_FOUND ? missing() : Promise.reject(error)),
  );
}

function getImage(api: GcpApi, name: string, call: Call): Promise<Image> {
  const isFamily = /(^|\/)family\//.test(name);
  return ifAllowed(readImage(api, name, call), isFamily ? 'compute.images.getFromFamily' : 'compute.images.get');
}

export async function checkImage(api: GcpApi, name: string, call: Call): Promise<string> {
  const image = await getImage(api, name, call);
  const status = image.deprecated?.state?.match(/OBSOLETE|DELETED/)?.[0] ?? image.status;
  if (status === 'READY') return `${image.name} is ready`;
  throw failedCheck(`${image.name} is ${status}`, 'Use a ready image');
}

export async function checkArchitecture(api: GcpApi, machine: Machine<GcpSettings>, call: Call): Promise<string> {
  const image = await ifFound(getImage(api, imageOf(machine.settings), call), 'image');
  const needed = archOf(machine.type, await ifFound(findType(api, machine, call), 'type'));
  const built = archOfImage(image);
  if (!built) throw unchecked(`${image.name} does not say what it is built for, and ${machine.type} is ${needed}`);
  if (built === needed) return `both are ${needed}`;
  throw failedCheck(
    `${image.name} is ${built}, and ${machine.type} is ${needed}`,
    `Give this machine an ${needed} image`,
  );
}

export async function checkDisk(api: GcpApi, { type, settings }: Machine<GcpSettings>, call: Call): Promise<string> {
  const { size, type: disk } = settings.rootDisk ?? {};
  const taken = bootDisksOf(type);
  if (disk && taken && LISTED_DISKS.has(disk) && !taken.includes(disk)) {
    throw failedCheck(`${type} can't boot from ${disk}`, `Set rootDisk.type to ${taken.join(' or ')}`);
  }
  if (size) {
    const least = Number((await ifFound(getImage(api, imageOf(settings), call), 'image')).diskSizeGb);
    if (Math.ceil(size / 1024) < least) throw failedCheck(`The image needs ${least}Gi`, 'Raise rootDisk.size');
  }
  if (!disk || taken?.includes(disk)) return 'suits the type and the image';
  for (const zone of settings.zones) {
    const place = { project: api.project, zone, diskType: disk };
    await ifAllowed(
      api.send(call, 'read', (options) => api.diskTypes.get(place, options)),
      'compute.diskTypes.get',
    );
  }
  throw unchecked(`${disk} exists, but Muster doesn't know whether ${type} boots from it`);
}

export async function checkAccelerator(
  api: GcpApi,
  zone: string,
  acceleratorType: string,
  count: number,
  call: Call,
): Promise<string> {
  const place = { project: api.project, zone, acceleratorType };
  const answer = api.send(call, 'read', (options) => api.acceleratorTypes.get(place, options));
  const most = (await ifAllowed(answer, 'compute.acceleratorTypes.get'))[0].maximumCardsPerInstance ?? count;
  if (count <= most) return 'is offered';
  throw failedCheck(`A VM takes at most ${most}`, 'Lower the count');
}
