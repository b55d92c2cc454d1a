import { tryElsewhere } from '../kit/launch.js';
import type { Call, Outcome } from '../provider.js';
import type { GcpApi } from './api.js';
import { isNameTaken, operationError } from './errors.js';
import { describe, identify } from './instances.js';
import { type GcpRequest, regionOf } from './request.js';
import type { Operation, Vm } from './sdk.js';

function nameOf({ body }: GcpRequest): string {
  return Object.keys(body.perInstanceProperties ?? {})[0] ?? '';
}

/** Only an insert of one VM can wait for capacity. It takes paths where a bulk insert takes names. */
function toVm(project: string, request: GcpRequest): Vm {
  const { zone, body, waitSeconds } = request;
  const { resourceManagerTags, ...vm } = body.instanceProperties ?? {};
  const path = (scope: string, name: string): string =>
    name.includes('/') ? name : `projects/${project}/${scope}/${name}`;
  return {
    ...vm,
    name: nameOf(request),
    machineType: path(`zones/${zone}/machineTypes`, vm.machineType ?? ''),
    disks: vm.disks?.map(({ initializeParams: made, ...disk }) => ({
      ...disk,
      initializeParams: made && { ...made, diskType: made.diskType && path(`zones/${zone}/diskTypes`, made.diskType) },
    })),
    guestAccelerators: vm.guestAccelerators?.map((each) => ({
      ...each,
      acceleratorType: path(`zones/${zone}/acceleratorTypes`, each.acceleratorType ?? ''),
    })),
    resourcePolicies: vm.resourcePolicies?.map((name) => path(`regions/${regionOf(zone)}/resourcePolicies`, name)),
    params: { resourceManagerTags, requestValidForDuration: waitSeconds ? { seconds: waitSeconds } : undefined },
  };
}

export async function insertOne(api: GcpApi, request: GcpRequest, call: Call): Promise<Operation> {
  const { project } = api;
  const { zone, requestId, body } = request;
  const { sourceInstanceTemplate } = body;
  const insert = { project, zone, requestId, sourceInstanceTemplate, instanceResource: toVm(project, request) };
  const [started] = await api.send(call, undefined, (options) => api.instances.insert(insert, options));
  return started.latestResponse as Operation;
}

/** `finished` is the insert's operation, if it was found. The VM's name is known, and a look-up by name never lags. */
export async function accountForOne(
  api: GcpApi,
  request: GcpRequest,
  finished: Operation | undefined,
  call: Call,
): Promise<Outcome> {
  const { zone, owner } = request;
  const place = identify(api, zone, nameOf(request));
  const failure = finished && operationError(finished);
  const found = await describe(api, owner.cluster, place.ref, call);
  if (typeof found === 'object') {
    if (found.owner.launch !== owner.launch) return { kind: 'unknown', error: failure };
    return {
      kind: 'done',
      instances: [failure && !isNameTaken(failure) ? { ...found, state: 'failed', error: failure } : found],
    };
  }
  if (!finished || (failure && isNameTaken(failure))) return { kind: 'unknown', error: failure };
  if (!failure) return { kind: 'done', instances: [{ ...place, id: String(finished.targetId), owner, state: 'gone' }] };
  return { kind: 'done', instances: [], shortfall: failure.kind === 'unknown' ? tryElsewhere(failure) : failure };
}
