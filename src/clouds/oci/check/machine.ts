import type { models } from 'oci-core';
import { z } from 'zod';
import { imageOf } from '../../../config/images.js';
import type { Machine } from '../../../config/types.js';
import { asCloudError } from '../../errors.js';
import { failedCheck, ifAllowed, unchecked } from '../../kit/probes.js';
import type { Call } from '../../provider.js';
import type { OciApi } from '../api.js';
import { archOf, listShapes, sizeOf } from '../catalog.js';
import type { OciSettings } from '../definition.js';
import { QUOTA_REMEDY } from '../errors.js';

const availability = z.object({ available: z.number() });

async function getImage(api: OciApi, imageId: string, call: Call): Promise<models.Image> {
  return (await api.send(call, 'read', ({ compute }) => compute.getImage({ imageId }))).image;
}

export async function checkImage(api: OciApi, imageId: string, call: Call): Promise<string> {
  const image = await getImage(api, imageId, call);
  if (image.lifecycleState === 'AVAILABLE') return `${image.displayName} is available`;
  throw failedCheck(`${image.displayName} is ${image.lifecycleState}`, 'Use an available image');
}

export async function checkDisk(api: OciApi, settings: OciSettings, call: Call): Promise<string> {
  const { rootDisk } = settings;
  const least = Math.ceil(((await getImage(api, imageOf(settings), call)).sizeInMBs ?? 0) / 1024);
  if (Math.ceil((rootDisk?.size ?? 0) / 1024) >= least) return 'holds the image';
  throw failedCheck(`The image needs ${least}Gi`, 'Raise rootDisk.size');
}

async function findShape(
  api: OciApi,
  { type }: Machine<OciSettings>,
  scope: { availabilityDomain: string; imageId?: string },
  call: Call,
): Promise<models.Shape | undefined> {
  return (await listShapes(api, scope, call)).find(({ shape }) => shape === type);
}

export async function checkShape(
  api: OciApi,
  machine: Machine<OciSettings>,
  availabilityDomain: string,
  call: Call,
): Promise<string> {
  const shape = await findShape(api, machine, { availabilityDomain }, call);
  if (!shape) throw failedCheck("It isn't offered here", 'See: oci compute shape list');
  const { ocpus, gib } = sizeOf(machine, shape);
  const { ocpuOptions, memoryOptions } = shape;
  const most = Math.min(memoryOptions?.maxInGBs ?? Infinity, ocpus * (memoryOptions?.maxPerOcpuInGBs ?? Infinity));
  const least = Math.max(memoryOptions?.minInGBs ?? 0, ocpus * (memoryOptions?.minPerOcpuInGBs ?? 0));
  if (ocpus > (ocpuOptions?.max ?? Infinity))
    throw failedCheck(`It has at most ${ocpuOptions?.max} OCPUs`, 'Lower cpu or ocpus');
  if (gib < least || gib > most)
    throw failedCheck(`With ${ocpus} OCPUs it takes ${least} to ${most} GB`, 'Change memory');
  // An image has no architecture of its own, only a list of the shapes that it runs on.
  if (!(await findShape(api, machine, { availabilityDomain, imageId: imageOf(machine.settings) }, call))) {
    throw failedCheck(
      `The image doesn't run on this shape, whose architecture is ${archOf(shape)}`,
      `Give this machine another image. See: oci compute image list --shape ${machine.type}`,
    );
  }
  return `has ${ocpus} OCPUs and ${gib} GB, and runs the image`;
}

/** What one instance takes of a limit, by the limit's name. Undefined for one that a plain launch doesn't touch. */
function needOf(limit: string, machine: Machine<OciSettings>, shape: models.Shape): number | undefined {
  const { ocpus, gib } = sizeOf(machine, shape);
  if (/reserv|regional|dvh/.test(limit)) return undefined;
  if (limit.endsWith('-core-count')) return ocpus;
  if (limit.endsWith('-memory-count')) return gib;
  return limit.startsWith('gpu-') ? shape.gpus : 1;
}

export async function checkQuota(
  api: OciApi,
  machine: Machine<OciSettings>,
  availabilityDomain: string,
  call: Call,
): Promise<string> {
  if (machine.settings.reservation || machine.settings.placement?.startsWith('ocid1.dedicatedvmhost')) {
    throw unchecked("Muster doesn't read what is left of a reservation or a dedicated host");
  }
  const shape = await findShape(api, machine, { availabilityDomain }, call);
  const query = new URLSearchParams({ compartmentId: api.compartmentId, availabilityDomain });
  const rooms: number[] = [];
  for (const limit of shape?.quotaNames ?? []) {
    const need = shape && needOf(limit, machine, shape);
    if (!need) continue;
    const path = `/20190729/services/compute/limits/${encodeURIComponent(limit)}/resourceAvailability?${query}`;
    const reply = await ifAllowed(api.get(call, 'limits', path), 'read resource-availability').catch(
      (error: unknown) => {
        if (asCloudError(error).kind !== 'invalid') throw error;
      },
    );
    const left = availability.safeParse(reply).data?.available;
    if (left === undefined) throw unchecked(`OCI doesn't say what is left of ${limit}`);
    if (left < need) throw failedCheck(`${limit} has ${left} left, and one instance needs ${need}`, QUOTA_REMEDY);
    rooms.push(Math.floor(left / need));
  }
  if (rooms.length === 0) throw unchecked('OCI names no limit for this shape');
  return `has room for ${Math.min(...rooms)} more`;
}
