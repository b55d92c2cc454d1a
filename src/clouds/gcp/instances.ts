import { asCloudError, CloudError } from '../errors.js';
import type { Call, Instance, InstanceState, Missing } from '../provider.js';
import { readOwner } from '../requests.js';
import type { GcpApi } from './api.js';
import { isMissing, operationError } from './errors.js';
import { lastPart } from './request.js';
import type { Operation, Vm } from './sdk.js';

/** Leaves out metadata, which holds each VM's whole startup script. */
const FIELDS = 'id,name,status,labels,machineType,networkInterfaces(networkIP)';
const NOBODY = { cluster: '', ledger: '', pool: '', launch: '' };

/** TERMINATED means stopped, with the disks still billed. Any other status may yet lead to RUNNING. */
const STATES: Record<string, InstanceState> = {
  RUNNING: 'running',
  PENDING_STOP: 'going',
  STOPPING: 'going',
  DEPROVISIONING: 'going',
  STOPPED: 'stopped',
  SUSPENDING: 'stopped',
  SUSPENDED: 'stopped',
  TERMINATED: 'stopped',
};

export function locate(api: GcpApi, ref: string): { project: string; zone: string; instance: string } {
  const [, zone, instance] = /^([a-z0-9-]+)\/([a-z0-9-]+)$/.exec(ref) ?? [];
  if (!zone || !instance) throw new CloudError('invalid', 'BadRef', `${ref} is not ZONE/NAME`);
  return { project: api.project, zone, instance };
}

export function identify(api: GcpApi, zone: string, name: string): Pick<Instance, 'ref' | 'zone' | 'providerId'> {
  return { ref: `${zone}/${name}`, zone, providerId: `gce://${api.project}/${zone}/${name}` };
}

function toInstance(api: GcpApi, cluster: string, zone: string, vm: Vm): Instance {
  return {
    ...identify(api, zone, vm.name ?? ''),
    id: String(vm.id),
    state: STATES[vm.status ?? ''] ?? 'starting',
    owner: readOwner(vm.labels ?? {}, cluster) ?? NOBODY,
    type: lastPart(vm.machineType ?? ''),
    address: vm.networkInterfaces?.[0]?.networkIP || undefined,
  };
}

/** One zone at a time, because a listing across zones may leave some out. */
export async function* listZone(
  api: GcpApi,
  cluster: string,
  zone: string,
  [label, value]: [string, string],
  call: Call,
): AsyncGenerator<Instance> {
  const query = { project: api.project, zone, filter: `labels.${label} = "${value}"`, maxResults: 500 };
  const vms = api.pages(call, (pageToken, options) => api.instances.list({ ...query, pageToken }, options), FIELDS);
  for await (const vm of vms) {
    if (vm.labels?.[label] === value) yield toInstance(api, cluster, zone, vm);
  }
}

export async function describe(api: GcpApi, cluster: string, ref: string, call: Call): Promise<Instance | Missing> {
  const place = locate(api, ref);
  try {
    const [vm] = await api.send(call, 'read', (options) => api.instances.get(place, options), FIELDS);
    return toInstance(api, cluster, place.zone, vm);
  } catch (error) {
    if (isMissing(error, 'instances')) return 'gone';
    throw error;
  }
}

export async function remove(api: GcpApi, ref: string, call: Call): Promise<Missing | 'going' | CloudError> {
  try {
    const place = locate(api, ref);
    const [started] = await api.send(call, 'remove', (options) => api.instances.delete(place, options));
    const failure = operationError(started.latestResponse as Operation);
    if (failure) throw failure;
    return 'going';
  } catch (thrown) {
    if (isMissing(thrown, 'instances')) return 'gone';
    const error = asCloudError(thrown);
    // Another operation, often an earlier delete, still holds the VM.
    return /resource_?not_?ready/i.test(error.code) ? 'going' : error;
  }
}
