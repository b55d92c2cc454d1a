import type { Json } from '../../model/json.js';
import { CloudError } from '../errors.js';
import { collect } from '../kit/calls.js';
import { tryElsewhere } from '../kit/launch.js';
import { type Call, type Instance, type Outcome, TAGS } from '../provider.js';
import type { GcpApi } from './api.js';
import { isMissing, operationError } from './errors.js';
import { describe, identify, listOperations, listZone } from './instances.js';
import { type GcpRequest, lastPart } from './request.js';
import { type Operation, unknownFields } from './sdk.js';

export function refuseUnknownFields(body: object): void {
  const stray = unknownFields(body);
  if (stray.length === 0) return;
  throw new CloudError('invalid', 'UnknownField', `A bulk insert has no field ${stray.join(', ')}`, {
    remedy: "Correct `extra`: a VM's own settings go under instanceProperties",
  });
}

function working({ name, status }: Operation): Outcome {
  return { kind: 'working', handle: { operation: name ?? '' }, ...(status === 'DONE' && { retryAfterMs: 0 }) };
}

export async function launch(api: GcpApi, { zone, requestId, body }: GcpRequest, call: Call): Promise<Outcome> {
  refuseUnknownFields(body);
  const insert = { project: api.project, zone, requestId, bulkInsertInstanceResourceResource: body };
  const [started] = await api.send(call, undefined, (options) => api.instances.bulkInsert(insert, options));
  return working(started.latestResponse as Operation);
}

async function findOperation(
  api: GcpApi,
  { zone, requestId }: GcpRequest,
  handle: Json | undefined,
  call: Call,
): Promise<Operation | undefined> {
  const name = (handle as { operation?: string } | undefined)?.operation;
  if (!name) {
    const found = await listOperations(api, zone, `clientOperationId = "${requestId}"`, call);
    return found.find((each) => each.clientOperationId === requestId && each.operationType === 'bulkInsert');
  }
  const place = { project: api.project, zone, operation: name };
  try {
    return (await api.send(call, 'read', (options) => api.operations.get(place, options)))[0];
  } catch (error) {
    // GCP forgets operations after a while.
    if (isMissing(error, 'operations')) return undefined;
    throw error;
  }
}

/** How many VMs a finished operation left standing, if it says. */
function survivors({ instancesBulkInsertOperationMetadata: metadata }: Operation): number | undefined {
  const zones = Object.values(metadata?.perLocationStatus ?? {});
  if (zones.length === 0) return undefined;
  return zones.reduce((sum, zone) => sum + (zone.createdVmCount ?? 0) - (zone.deletedVmCount ?? 0), 0);
}

/** Each VM has an operation of its own. It names a VM that a listing lacks, or says why there is none. */
async function account(
  api: GcpApi,
  { zone, owner, body }: GcpRequest,
  bulk: Operation,
  listed: Instance[],
  call: Call,
): Promise<Outcome> {
  const failure = operationError(bulk);
  const group = bulk.operationGroupId;
  const members = group ? await listOperations(api, zone, `operationGroupId = "${group}"`, call) : [];
  const inserts = members.filter((each) => each.operationGroupId === group && each.operationType === 'insert');
  const made = failure ? [] : inserts.filter((each) => each.status === 'DONE' && !operationError(each));
  const instances = new Map<string, Instance>();
  for (const instance of listed) {
    // After a rollback, a listing may still show what was deleted.
    if (!failure || (await describe(api, owner.cluster, instance.ref, call)) !== 'gone')
      instances.set(instance.id, instance);
  }
  for (const { targetId, targetLink } of made) {
    const id = String(targetId);
    if (instances.has(id)) continue;
    const place = identify(api, zone, lastPart(targetLink ?? ''));
    const current = await describe(api, owner.cluster, place.ref, call);
    instances.set(id, typeof current === 'object' ? current : { ...place, id, owner, state: 'gone' });
  }

  const found = [...instances.values()];
  const wanted = Number(body.count);
  if (found.length >= wanted) return { kind: 'done', instances: found };
  const memberErrors = inserts.flatMap((each) => operationError(each) ?? []);
  const cause = failure && failure.code !== 'VM_MIN_COUNT_NOT_REACHED' ? failure : (memberErrors[0] ?? failure);
  const expected = survivors(bulk) ?? (failure ? 0 : wanted - memberErrors.length);
  // An error of no known class is final only where GCP has counted what is left. A taken name may be this launch's.
  const doubted = cause?.kind === 'unknown' && (survivors(bulk) === undefined || /already_?exists/i.test(cause.code));
  if (found.length < expected || doubted) return { kind: 'unknown', instances: found, error: cause };
  const short = new CloudError('capacity', 'PartialBulkInsert', `GCP made only ${found.length} of ${wanted} VMs`);
  return {
    kind: 'done',
    instances: found,
    shortfall: cause?.kind === 'unknown' ? tryElsewhere(cause) : (cause ?? short),
  };
}

export async function follow(api: GcpApi, request: GcpRequest, handle: Json | undefined, call: Call): Promise<Outcome> {
  const { zone, owner, body } = request;
  const bulk = await findOperation(api, request, handle, call);
  if (bulk && bulk.status !== 'DONE') return working(bulk);
  const instances = await collect(listZone(api, owner.cluster, zone, [TAGS.launch, owner.launch], call));
  if (instances.length >= Number(body.count) && !(bulk && operationError(bulk))) return { kind: 'done', instances };
  return bulk ? account(api, request, bulk, instances, call) : { kind: 'unknown', instances };
}
