import { createRequire } from 'node:module';
import type { protos } from '@google-cloud/compute';
import * as gax from 'google-gax';

// The package's index loads more than a hundred clients.
export { AcceleratorTypesClient } from '@google-cloud/compute/build/src/v1/accelerator_types_client.js';
export { DiskTypesClient } from '@google-cloud/compute/build/src/v1/disk_types_client.js';
export { ImagesClient } from '@google-cloud/compute/build/src/v1/images_client.js';
export { InstancesClient } from '@google-cloud/compute/build/src/v1/instances_client.js';
export { MachineTypesClient } from '@google-cloud/compute/build/src/v1/machine_types_client.js';
export { RegionsClient } from '@google-cloud/compute/build/src/v1/regions_client.js';
export { RoutersClient } from '@google-cloud/compute/build/src/v1/routers_client.js';
export { RoutesClient } from '@google-cloud/compute/build/src/v1/routes_client.js';
export { SubnetworksClient } from '@google-cloud/compute/build/src/v1/subnetworks_client.js';
export { ZoneOperationsClient } from '@google-cloud/compute/build/src/v1/zone_operations_client.js';

export type Vm = protos.google.cloud.compute.v1.IInstance;
export type Operation = protos.google.cloud.compute.v1.IOperation;
export type BulkInsert = protos.google.cloud.compute.v1.IBulkInsertInstanceResource;
export type VmProperties = protos.google.cloud.compute.v1.IInstanceProperties;
export type Image = protos.google.cloud.compute.v1.IImage;
export type Subnet = protos.google.cloud.compute.v1.ISubnetwork;
export type MachineType = protos.google.cloud.compute.v1.IMachineType;

// GOOGLE_SDK_NODE_LOGGING would print whole requests, startup scripts included.
gax.loggingUtils.setBackend(null);

interface Definition {
  fields?: Record<string, { type: string }>;
  methods?: Record<string, { requestType: string; responseType: string }>;
}

/** Only what these services use. Building all 4,500 types would stall the process for a second. */
function loadSchema(services: string[]): gax.protobuf.Root {
  const { nested } = createRequire(import.meta.url)('@google-cloud/compute/build/protos/protos.json');
  const all: Record<string, Definition> = nested.google.nested.cloud.nested.compute.nested.v1.nested;
  const used: Record<string, Definition> = {};
  const keep = (name: string): void => {
    const definition = all[name];
    if (!definition || used[name]) return;
    used[name] = definition;
    for (const { type } of Object.values(definition.fields ?? {})) keep(type);
    for (const method of Object.values(definition.methods ?? {}))
      [method.requestType, method.responseType].forEach(keep);
  };
  services.forEach(keep);
  const root = new gax.protobuf.Root();
  root.define('google.protobuf', nested.google.nested.protobuf.nested);
  root.define('google.cloud.compute.v1', used);
  root.resolveAll();
  return root;
}

const SCHEMA = loadSchema([
  'AcceleratorTypes',
  'DiskTypes',
  'Images',
  'Instances',
  'MachineTypes',
  'Regions',
  'Routers',
  'Routes',
  'Subnetworks',
  'ZoneOperations',
]);

/** Left alone, each client serialises and hashes the 11 MB schema, which stalls the process. */
class SharedSchemaClient extends gax.fallback.GrpcClient {
  override loadProtoJSON(): gax.protobuf.Root {
    return SCHEMA;
  }
}

export const runtime = { ...gax, fallback: { ...gax.fallback, GrpcClient: SharedSchemaClient } } as typeof gax;

function* strayFields(type: gax.protobuf.Type, value: object, prefix: string): Generator<string> {
  for (const [key, inner] of Object.entries(value)) {
    const field = Object.hasOwn(type.fields, key) ? type.fields[key]?.resolve() : undefined;
    if (!field) yield prefix + key;
    if (!(field?.resolvedType instanceof gax.protobuf.Type) || field.map) continue;
    for (const item of [inner].flat()) {
      if (item && typeof item === 'object') yield* strayFields(field.resolvedType, item, `${prefix}${key}.`);
    }
  }
}

/** The paths that the SDK would drop without a word, such as a misspelt key of `extra`. */
export function unknownFields(body: object): string[] {
  return [...strayFields(SCHEMA.lookupType('google.cloud.compute.v1.BulkInsertInstanceResource'), body, '')];
}
