import { isIP } from 'node:net';
import { z } from 'zod';
import type { Json } from '../../model/json.js';
import { splitHostPort } from '../addresses.js';
import { count, parsedText, stringMap, text } from '../fields.js';
import { steps } from './bootstrap.js';
import { mountKeys } from './mount.js';
import { baseUrl, cap } from './service.js';

const tagKey = text.refine((key) => !/^muster-/i.test(key), "is reserved for Muster's own tags. Choose another key");

/** What a machine adds to its provisioner's. */
export const launchKeys = {
  tags: z.record(tagKey, stringMap.valueType).optional().describe('Put on every instance.'),
  extra: z
    .record(z.string(), z.unknown() as z.ZodType<Json>)
    .optional()
    .describe("Merged into the cloud's own launch request."),
};

const metadataAddress = parsedText((value) => {
  const address = value.replace(/^http:\/\//i, '').replace(/\/$/, '');
  if (isIP(address) === 6 && !address.includes('%')) return `[${address}]`;
  return splitHostPort(address) && address;
}, 'is not an address. Write HOST or HOST:PORT');

const rateLimit = z.strictObject({ burst: count.min(1), perSecond: z.number().positive() }).partial();

/** The keys that every provisioner has besides `cloud`. */
export const provisionerSchema = z.strictObject({
  endpoint: baseUrl.optional().describe('A compatible or private API to call in place of the public one.'),
  metadataAddress: metadataAddress.optional().describe('Where its nodes find instance metadata.'),
  ...mountKeys,
  steps: steps.optional().describe("Run before the pool's steps."),
  maxNodes: cap.optional().describe('A hard cap over all pools.'),
  maxCpus: count.optional().describe('A hard cap on vCPUs over all pools.'),
  maxGpus: count.optional().describe('A hard cap on GPUs over all pools.'),
  rateLimits: z.record(z.string(), rateLimit).optional().describe("Overrides the cloud's request buckets, by name."),
  ...launchKeys,
});
