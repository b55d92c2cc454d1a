import type { Machine } from '../../config/types.js';
import { CloudError } from '../errors.js';
import type { Call, CatalogEntry } from '../provider.js';
import type { GcpApi } from './api.js';
import type { GcpSettings } from './definition.js';
import { NOT_FOUND } from './errors.js';
import type { MachineType } from './sdk.js';

export async function getType(api: GcpApi, zone: string, machineType: string, call: Call): Promise<MachineType> {
  const place = { project: api.project, zone, machineType };
  return (await api.send(call, 'read', (options) => api.machineTypes.get(place, options)))[0];
}

/** From the first zone that has it. */
export async function findType(
  api: GcpApi,
  { type, settings }: Machine<GcpSettings>,
  call: Call,
): Promise<MachineType | undefined> {
  for (const zone of settings.zones) {
    try {
      return await getType(api, zone, type, call);
    } catch (error) {
      if (!(error instanceof CloudError) || error.code !== NOT_FOUND) throw error;
    }
  }
  return undefined;
}

export function archOf(name: string, { architecture }: MachineType): 'arm64' | 'amd64' {
  return architecture === 'ARM64' || /^[a-z]\da-/.test(name) ? 'arm64' : 'amd64';
}

export async function catalog(api: GcpApi, machines: Machine<GcpSettings>[], call: Call): Promise<CatalogEntry[]> {
  const types = new Map<string, MachineType | undefined>();
  for (const machine of machines) {
    if (!types.get(machine.type)) types.set(machine.type, await findType(api, machine, call));
  }
  return machines.map(({ type: name, settings }) => {
    const type = types.get(name);
    if (!type) return {};
    const builtIn = (type.accelerators ?? []).reduce((sum, each) => sum + (each.guestAcceleratorCount ?? 0), 0);
    return {
      cpu: type.guestCpus ?? undefined,
      memory: type.memoryMb ?? undefined,
      gpu: builtIn || (settings.accelerators ?? []).reduce((sum, each) => sum + each.count, 0),
      disk: settings.rootDisk?.size,
      arch: archOf(name, type),
    };
  });
}
