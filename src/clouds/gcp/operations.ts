import { collect } from '../kit/calls.js';
import type { Call } from '../provider.js';
import type { GcpApi } from './api.js';
import { isMissing } from './errors.js';
import type { Operation } from './sdk.js';

/** Undefined once GCP has forgotten it. */
export async function getOperation(
  api: GcpApi,
  zone: string,
  operation: string,
  call: Call,
): Promise<Operation | undefined> {
  const place = { project: api.project, zone, operation };
  try {
    return (await api.send(call, 'read', (options) => api.operations.get(place, options)))[0];
  } catch (error) {
    if (isMissing(error, 'operations')) return undefined;
    throw error;
  }
}

type Field = 'operationType' | 'operationGroupId' | 'clientOperationId';

export async function listOperations(
  api: GcpApi,
  zone: string,
  [field, value]: [Field, string],
  call: Call,
): Promise<Operation[]> {
  const query = { project: api.project, zone, filter: `${field} = "${value}"`, maxResults: 500 };
  const pages = api.pages(call, (pageToken, options) => api.operations.list({ ...query, pageToken }, options));
  return (await collect(pages)).filter((operation) => operation[field] === value);
}

/** Filtered listings have a quota of their own, which can't be raised. So nothing may depend on one of operations. */
export function searchOperations(...search: Parameters<typeof listOperations>): Promise<Operation[]> {
  return listOperations(...search).catch(() => []);
}
