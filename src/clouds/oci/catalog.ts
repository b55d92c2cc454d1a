import type { models } from 'oci-core';
import type { Machine } from '../../config/types.js';
import type { Call, CatalogEntry } from '../provider.js';
import type { OciApi } from './api.js';
import type { OciSettings } from './definition.js';
import { shapeConfig } from './request.js';
import { isArm, vcpusPerOcpu } from './shapes.js';

export function listShapes(
  api: OciApi,
  scope: { availabilityDomain?: string; imageId?: string },
  call: Call,
): Promise<models.Shape[]> {
  return api.all(call, ({ compute }, page) => compute.listShapes({ compartmentId: api.compartmentId, ...scope, page }));
}

/** What a launch of this machine gets, in OCPUs and in OCI's GB, which are GiB. */
export function sizeOf(machine: Machine<OciSettings>, shape: models.Shape): { ocpus: number; gib: number } {
  const asked = shapeConfig(machine);
  const ocpus = asked?.ocpus ?? shape.ocpus ?? 0;
  const perOcpu = asked?.ocpus && shape.memoryOptions?.defaultPerOcpuInGBs;
  const byDefault = perOcpu ? Math.min(ocpus * perOcpu, shape.memoryOptions?.maxInGBs ?? Infinity) : shape.memoryInGBs;
  return { ocpus, gib: asked?.memoryInGBs ?? byDefault ?? 0 };
}

export function archOf({ shape, processorDescription }: models.Shape): 'arm64' | 'amd64' {
  return isArm(shape) || /Ampere/.test(processorDescription ?? '') ? 'arm64' : 'amd64';
}

export async function catalog(api: OciApi, machines: Machine<OciSettings>[], call: Call): Promise<CatalogEntry[]> {
  const shapes = await listShapes(api, {}, call);
  return machines.map((machine) => {
    const shape = shapes.find((each) => each.shape === machine.type);
    if (!shape) return {};
    const { ocpus, gib } = sizeOf(machine, shape);
    return {
      cpu: ocpus * vcpusPerOcpu(machine.type),
      memory: Math.round(gib * 1024),
      gpu: shape.gpus ?? 0,
      disk: machine.settings.rootDisk?.size,
      arch: archOf(shape),
    };
  });
}
