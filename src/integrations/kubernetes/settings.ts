import { z } from 'zod';
import { parseListen } from '../../config/addresses.js';
import { choice, count, file, flag, name, parsedText, stringMap, text } from '../../config/fields.js';
import type { Config, Pool } from '../../config/types.js';

export const KEY = 'kubernetes';

const NAME = '[A-Za-z0-9]([\\w.-]{0,61}[A-Za-z0-9])?';
const DNS_LABEL = '[a-z0-9]([a-z0-9-]*[a-z0-9])?';
export const LABEL_KEY = new RegExp(`^((?=[^/]{1,253}/)${DNS_LABEL}(\\.${DNS_LABEL})*/)?${NAME}$`);
export const LABEL_VALUE = new RegExp(`^(${NAME})?$`);
export const LABEL_RULE = 'Use up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end';

const labelKey = z.string().regex(LABEL_KEY, `is not a Kubernetes name. ${LABEL_RULE}, after an optional domain/`);

const autoscaler = z.strictObject({
  listen: parsedText(parseListen, 'is not an address. Write HOST:PORT, such as 0.0.0.0:8086'),
  tls: z
    .strictObject({
      certFile: file,
      keyFile: file,
      clientCaFile: file.describe("The CA that signs the Cluster Autoscaler's certificate, and no other."),
    })
    .optional()
    .describe('Mutual TLS. Required unless it listens on loopback.'),
  pools: z.array(name).min(1).optional().describe('The pools that are node groups. Default: all.'),
  gpuLabel: labelKey.default('muster-gpu').describe('The label that marks nodes with GPUs.'),
});

export const schema = z.strictObject({
  kubeconfig: file.optional().describe('Watch the Nodes of this cluster.'),
  context: text.optional().describe("One of the kubeconfig's contexts. Default: its current one."),
  inCluster: flag.default(false).describe("Watch the cluster that Muster runs in, as its pod's service account."),
  autoscaler: autoscaler.optional().describe("Serve the Cluster Autoscaler's externalgrpc protocol."),
});

const taint = z.strictObject({
  key: labelKey,
  value: z.string().regex(LABEL_VALUE, `is not a taint's value. ${LABEL_RULE}`).default(''),
  effect: choice(['NoSchedule', 'PreferNoSchedule', 'NoExecute']),
});

export const poolSchema = z.strictObject({
  evict: choice(['asked', 'always'])
    .default('asked')
    .describe('Which drains evict pods: those that a caller asked for, or also those that Muster starts.'),
  taints: z.array(taint).prefault([]).describe('For the Cluster Autoscaler: the taints that nodes register with.'),
  maxPods: count.min(1).default(110).describe("For the Cluster Autoscaler: the kubelet's limit."),
  resources: stringMap.prefault({}).describe('For the Cluster Autoscaler: more capacity, such as amd.com/gpu.'),
});

export type Settings = z.output<typeof schema>;
export type PoolSettings = z.output<typeof poolSchema>;

const POOL_DEFAULTS = poolSchema.parse({});

export function settingsOf(config: Config): Settings | undefined {
  return config.integrations.get(KEY) as Settings | undefined;
}

export function poolSettingsOf(pool: Pool): PoolSettings {
  return (pool.integrations.get(KEY) as PoolSettings | undefined) ?? POOL_DEFAULTS;
}

export function watchesCluster(settings: Settings | undefined): settings is Settings {
  return settings !== undefined && (settings.kubeconfig !== undefined || settings.inCluster);
}

/** Whether all of the pool's nodes are meant to join the cluster. */
export function isInCluster(pool: Pool): boolean {
  return [pool.owner, pool.registerOn, pool.busyFrom].includes(KEY) || pool.integrations.has(KEY);
}
