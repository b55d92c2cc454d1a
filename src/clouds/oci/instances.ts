import type { models, requests } from 'oci-core';
import { asCloudError, type CloudError } from '../errors.js';
import { NO_OWNER } from '../kit/tags.js';
import type { Call, Instance, InstanceState, Missing } from '../provider.js';
import { readOwner } from '../requests.js';
import type { OciApi } from './api.js';
import { isNotFound } from './errors.js';

/** TERMINATED means deleted, and stays listed for hours. Any other state may yet lead to RUNNING. */
const STATES: Record<string, InstanceState> = {
  RUNNING: 'running',
  MOVING: 'running',
  CREATING_IMAGE: 'running',
  STOPPING: 'stopped',
  STOPPED: 'stopped',
  TERMINATING: 'going',
  TERMINATED: 'gone',
};

export function toInstance(vm: models.Instance, cluster: string): Instance {
  const state = STATES[vm.lifecycleState] ?? 'starting';
  return {
    id: vm.id,
    ref: vm.id,
    state,
    owner: readOwner(vm.freeformTags ?? {}, cluster) ?? NO_OWNER,
    type: vm.shape,
    zone: vm.availabilityDomain,
    providerId: vm.id,
    // Only OCI's Events service says who ended an instance.
    ...(vm.preemptibleInstanceConfig && (state === 'going' || state === 'gone') && { preempted: true }),
  };
}

/** Everyone's instances: OCI has no filter for tags. Oldest first, so that a launch doesn't shift later pages. */
export async function listCompartment(
  api: OciApi,
  cluster: string,
  call: Call,
  displayName?: string,
): Promise<Instance[]> {
  const query = {
    compartmentId: api.compartmentId,
    displayName,
    limit: 1000,
    sortBy: 'TIMECREATED' as requests.ListInstancesRequest.SortBy,
    sortOrder: 'ASC' as requests.ListInstancesRequest.SortOrder,
  };
  const vms = await api.all(call, ({ compute }, page) => compute.listInstances({ ...query, page }));
  return vms.map((vm) => toInstance(vm, cluster));
}

export type Finder = (ref: string) => Promise<Instance | 'absent'>;

/** A 404 also means a lost permission, so it is believed only beside a listing that works. A batch shares one. */
export function finder(api: OciApi, cluster: string, call: Call): Finder {
  let listing: Promise<Instance[]> | undefined;
  return async (instanceId) => {
    try {
      const { instance } = await api.send(call, 'read', ({ compute }) => compute.getInstance({ instanceId }));
      return toInstance(instance, cluster);
    } catch (error) {
      if (!isNotFound(error)) throw error;
      listing ??= listCompartment(api, cluster, call);
      return (await listing).find(({ id }) => id === instanceId) ?? 'absent';
    }
  };
}

export async function remove(
  api: OciApi,
  find: Finder,
  instanceId: string,
  call: Call,
): Promise<Missing | 'going' | CloudError> {
  try {
    const found = await find(instanceId);
    if (found !== 'absent' && (found.state === 'gone' || found.state === 'going')) return found.state;
    // Volumes made at launch are kept unless this says otherwise.
    const terminate = { instanceId, preserveBootVolume: false, preserveDataVolumesCreatedAtLaunch: false };
    return await api
      .send(call, 'remove', ({ compute }) => compute.terminateInstance(terminate))
      .then(
        () => 'going' as const,
        (error: unknown) => {
          if (found === 'absent' && isNotFound(error)) return found;
          throw error;
        },
      );
  } catch (thrown) {
    const error = asCloudError(thrown);
    // It is in the middle of another change.
    return error.code === 'IncorrectState' || error.code === 'Conflict' ? 'going' : error;
  }
}
