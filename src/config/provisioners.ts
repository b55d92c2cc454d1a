import type { z } from 'zod';
import { isPlainHttpOffLoopback } from './addresses.js';
import type { CloudFacts, RateLimit } from './cloud.js';
import type { ConfigPath } from './faults.js';
import { anyMapping } from './fields.js';
import type { Reader } from './reader.js';
import { provisionerSchema } from './schema/provisioner.js';
import { fold, suggest } from './suggest.js';
import type { Provisioner } from './types.js';
import { isMapping, type Mapping, split, textOf } from './values.js';

/** A provisioner, with what its machines inherit. */
export interface ProvisionerEntry {
  provisioner: Provisioner;
  common: z.output<typeof provisionerSchema>;
  /** The cloud's own keys as written, to lay a machine's overrides on. */
  written: Mapping;
  /** Whether `provisioner.settings` passed the cloud's schema. */
  hasSettings: boolean;
}

/** The part of `extra` that would set or wipe the protected path. Some APIs take any case, or snake case. */
function findProtected(extra: unknown, [key, ...rest]: string[]): ConfigPath | undefined {
  if (key === undefined || !isMapping(extra)) return [];
  for (const [written, value] of Object.entries(extra)) {
    const found = fold(written) === fold(key) ? findProtected(value, rest) : undefined;
    if (found) return [written, ...found];
  }
  return undefined;
}

export function checkExtra(reader: Reader, cloud: CloudFacts, extra: Mapping | undefined, path: ConfigPath): void {
  if (!extra) return;
  for (const protectedPath of cloud.protectedExtra) {
    const found = findProtected(extra, protectedPath.split('.'));
    if (!found) continue;
    const remedy = "Remove it: extra can't change a launch's count, tags, key or user data";
    reader.fault([...path, 'extra', ...found], `would change ${protectedPath}, which Muster sets`, remedy);
  }
}

function mergeRateLimits(
  reader: Reader,
  cloud: CloudFacts,
  overrides: Record<string, Partial<RateLimit>>,
  path: ConfigPath,
): Record<string, RateLimit> {
  const buckets = Object.keys(cloud.rateLimits);
  for (const bucket of Object.keys(overrides).filter((key) => !buckets.includes(key))) {
    reader.fault([...path, 'rateLimits', bucket], `is not a bucket of ${cloud.name}`, suggest(bucket, buckets));
  }
  return Object.fromEntries(
    Object.entries(cloud.rateLimits).map(([bucket, limit]) => [bucket, { ...limit, ...overrides[bucket] }]),
  );
}

export function readProvisioner(
  reader: Reader,
  name: string,
  value: unknown,
  clouds: readonly CloudFacts[],
): ProvisionerEntry | undefined {
  const path = ['provisioners', name];
  const mapping = reader.read(anyMapping, value, path);
  if (!mapping) return undefined;
  const { cloud: cloudName, ...keys } = mapping;
  const commonKeys = Object.keys(provisionerSchema.shape);
  const [commonPart, written] = split(keys, commonKeys);
  const common = reader.readKeys(provisionerSchema, commonPart, path);

  const cloud = clouds.find((candidate) => fold(candidate.name) === fold(textOf(cloudName)));
  if (!cloud) {
    const names = clouds.map((candidate) => candidate.name);
    const message = cloudName === undefined ? 'is required' : 'is not a known cloud';
    reader.fault([...path, 'cloud'], message, suggest(textOf(cloudName), names));
    return undefined;
  }
  const settings = reader.read(cloud.schema, written, path, commonKeys);
  checkExtra(reader, cloud, common.extra, path);
  if (common.endpoint && isPlainHttpOffLoopback(common.endpoint)) {
    reader.warn([...path, 'endpoint'], 'is plain http, so others on the network can read launches', 'Use https');
  }
  const { endpoint, metadataAddress, steps = [], maxNodes, maxCpus, maxGpus } = common;
  const rateLimits = mergeRateLimits(reader, cloud, common.rateLimits ?? {}, path);
  return {
    provisioner: { name, cloud, settings, endpoint, metadataAddress, steps, maxNodes, maxCpus, maxGpus, rateLimits },
    common,
    written,
    hasSettings: settings !== undefined,
  };
}
