import type { Launched, ModelInstance } from '../model.js';
import { BASE, PROJECT } from './wire.js';

export interface OperationError {
  status: number;
  code: string;
  message: string;
}

export interface Bulk {
  zone: string;
  requestId: string | null;
  names: string[];
  /** It came by `instances.insert`, and has only the VM's own operation. */
  single?: boolean;
  launched: Launched<unknown>;
  /** Replaces what the model's shortfall would say. */
  error?: OperationError;
}

function causeOf({ zone, launched, error }: Bulk): OperationError {
  if (error) return error;
  if (launched.shortfall === 'quota') {
    return { status: 403, code: 'QUOTA_EXCEEDED', message: "Quota 'CPUS' exceeded. Limit: 24.0 in us-central1." };
  }
  const message = `The zone 'projects/${PROJECT}/zones/${zone}' does not have enough resources available.`;
  return { status: 503, code: 'ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS', message };
}

function failure({ status, code, message }: OperationError, ...summary: object[]) {
  return { httpErrorStatusCode: status, error: { errors: [...summary, { code, message }] } };
}

/** A zone's log of operations. A bulk insert has one of its own, and one for each VM, all in one group. */
export class Operations {
  readonly #bulks: Bulk[] = [];
  readonly #deletions: { vm: ModelInstance; fails: boolean }[] = [];

  /** A request id that was seen in this zone gives the first operation again. */
  start(zone: string, requestId: string | null, begin: () => Omit<Bulk, 'zone' | 'requestId'>) {
    let bulk = this.#bulks.find((each) => requestId && each.requestId === requestId && each.zone === zone);
    const replayed = Boolean(bulk);
    if (!bulk) {
      bulk = { zone, requestId, ...begin() };
      this.#bulks.push(bulk);
    }
    return this.#render(bulk, !replayed)[0];
  }

  startDeletion(vm: ModelInstance, fails: boolean) {
    return {
      name: `operation-delete-${this.#deletions.push({ vm, fails }) - 1}`,
      operationType: 'delete',
      status: 'RUNNING',
    };
  }

  in(zone: string) {
    const deletions = this.#deletions.flatMap(({ vm, fails }, serial) => {
      const status = fails || vm.state === 'gone' ? 'DONE' : 'RUNNING';
      const error = fails && failure({ status: 503, code: 'INTERNAL_ERROR', message: "Internal error. Code: '-57'" });
      return vm.zone === zone
        ? [{ name: `operation-delete-${serial}`, operationType: 'delete', status, ...error }]
        : [];
    });
    return [...this.#bulks.filter((bulk) => bulk.zone === zone).flatMap((bulk) => this.#render(bulk)), ...deletions];
  }

  /** As GCP does after some days. */
  forget() {
    this.#bulks.length = 0;
    this.#deletions.length = 0;
  }

  #render(bulk: Bulk, justStarted = false) {
    const { zone, names, requestId, launched } = bulk;
    const { instances } = launched;
    const serial = this.#bulks.indexOf(bulk);
    const booting = instances.some(({ state }) => state === 'starting');
    const done = !justStarted && !booting;
    const common = {
      kind: 'compute#operation',
      zone: `${BASE}/zones/${zone}`,
      operationGroupId: `group-${serial}`,
      status: done ? 'DONE' : 'RUNNING',
    };
    const counts = {
      status: done ? 'DONE' : 'CREATING',
      targetVmCount: names.length,
      createdVmCount: instances.length,
    };
    const summary = {
      code: 'VM_MIN_COUNT_NOT_REACHED',
      message: 'Requested minimum count of VMs could not be created.',
    };
    const parent = {
      ...common,
      id: String(9_100_000_000_000_000_001n + BigInt(serial)),
      name: `operation-${serial}`,
      operationType: 'bulkInsert',
      clientOperationId: requestId ?? undefined,
      instancesBulkInsertOperationMetadata: { perLocationStatus: { [`zones/${zone}`]: counts } },
      ...(done && instances.length === 0 && failure(causeOf(bulk), summary)),
    };
    const members = names.map((name, index) => ({
      ...common,
      name: `operation-${serial}-${index}`,
      operationType: 'insert',
      targetLink: `${BASE}/zones/${zone}/instances/${name}`,
      targetId: instances[index]?.id,
      ...(done && !instances[index] && failure(causeOf(bulk))),
    }));
    if (bulk.single)
      return [{ ...members[0], operationGroupId: undefined, clientOperationId: parent.clientOperationId }];
    return [parent, ...members];
  }
}
