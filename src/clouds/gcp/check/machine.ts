import type { Machine } from '../../../config/types.js';
import { asCloudError } from '../../errors.js';
import { ifAllowed, problem, unchecked } from '../../kit/probes.js';
import type { Call } from '../../provider.js';
import type { GcpApi } from '../api.js';
import { archOf, findType } from '../catalog.js';
import type { GcpSettings } from '../definition.js';
import { NOT_FOUND } from '../errors.js';
import { imagePath, lastPart } from '../request.js';
import type { Image } from '../sdk.js';

/** The API doesn't say which disks a series boots from. The first match wins. */
const BOOT_DISKS: [RegExp, string[]][] = [
  [/^(c4[ad]?|n4[ad]?|m4|x4|h4d|a4x?|g4|a3-ultragpu)-|^c3-.*-metal$/, ['hyperdisk-balanced']],
  [/^(c3d?|m3|z3|a3)-/, ['pd-balanced', 'pd-ssd', 'hyperdisk-balanced']],
  [/^h3-/, ['pd-balanced', 'hyperdisk-balanced']],
  [/^g2-/, ['pd-balanced', 'pd-ssd']],
  [/^(e2|n1|n2d?|t2[ad]|c2d?|a2)-/, ['pd-balanced', 'pd-ssd', 'pd-standard']],
];
const LISTED_DISKS = new Set(BOOT_DISKS.flatMap(([, disks]) => disks));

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

async function getImage(api: GcpApi, name: string, call: Call): Promise<Image> {
  const path = imagePath(name, api.project);
  const project = path.split('/')[1];
  const isFamily = path.includes('/family/');
  const answer = api.send(call, 'read', (options) =>
    isFamily
      ? api.images.getFromFamily({ project, family: lastPart(path) }, options)
      : api.images.get({ project, image: lastPart(path) }, options),
  );
  return (await ifAllowed(answer, isFamily ? 'compute.images.getFromFamily' : 'compute.images.get'))[0];
}

export async function checkImage(api: GcpApi, name: string, call: Call): Promise<string> {
  const image = await getImage(api, name, call);
  const status = image.deprecated?.state?.match(/OBSOLETE|DELETED/)?.[0] ?? image.status;
  if (status === 'READY') return `${image.name} is ready`;
  throw problem(`${image.name} is ${status}`, 'Use a ready image');
}

export async function checkArchitecture(api: GcpApi, machine: Machine<GcpSettings>, call: Call): Promise<string> {
  const image = await ifFound(getImage(api, machine.settings.image, call), 'image');
  const needed = archOf(machine.type, await ifFound(findType(api, machine, call), 'type'));
  const built = { ARM64: 'arm64', X86_64: 'amd64' }[String(image.architecture)];
  if (!built) throw unchecked(`${image.name} does not say what it is built for, and ${machine.type} is ${needed}`);
  if (built === needed) return `both are ${needed}`;
  throw problem(`${image.name} is ${built}, and ${machine.type} is ${needed}`, `Give this machine an ${needed} image`);
}

export async function checkDisk(api: GcpApi, { type, settings }: Machine<GcpSettings>, call: Call): Promise<string> {
  const { size, type: disk } = settings.rootDisk ?? {};
  const taken = BOOT_DISKS.find(([series]) => series.test(type))?.[1];
  if (disk && taken && LISTED_DISKS.has(disk) && !taken.includes(disk)) {
    throw problem(`${type} can't boot from ${disk}`, `Set rootDisk.type to ${taken.join(' or ')}`);
  }
  if (size) {
    const least = Number((await ifFound(getImage(api, settings.image, call), 'image')).diskSizeGb);
    if (Math.ceil(size / 1024) < least) throw problem(`The image needs ${least}Gi`, 'Raise rootDisk.size');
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
  throw problem(`A VM takes at most ${most}`, 'Lower the count');
}
