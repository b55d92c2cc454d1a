import { isLoopback } from '../../config/addresses.js';
import type { ConfigPath, Fault } from '../../config/faults.js';
import type { Config, Pool } from '../../config/types.js';
import type { IntegrationDefinition } from '../definition.js';
import { unknownPool } from '../unknown-pool.js';
import {
  isInCluster,
  KEY,
  LABEL_KEY,
  LABEL_RULE,
  LABEL_VALUE,
  poolSchema,
  poolSettingsOf,
  type Settings,
  schema,
  settingsOf,
  watchesCluster,
} from './settings.js';

const QUANTITY = /^\d+(\.\d+)?([KMGTPE]i|[mkMGTPE])?$/;

function* checkSettings(config: Config, { kubeconfig, inCluster, context, autoscaler }: Settings): Iterable<Fault> {
  const at = (...path: ConfigPath): ConfigPath => [KEY, ...path];
  if (!kubeconfig && !inCluster && !autoscaler) {
    yield { path: at(), message: 'turns nothing on', remedy: 'Set kubeconfig, inCluster or autoscaler' };
  }
  if (kubeconfig && inCluster) {
    yield { path: at('inCluster'), message: "can't be used with kubeconfig", remedy: 'Remove one of them' };
  }
  if (context && !kubeconfig) yield { path: at('context'), message: 'needs a kubeconfig', remedy: 'Name one' };
  if (!autoscaler) return;
  const { listen, tls, pools = [] } = autoscaler;
  if (!tls && !isLoopback(listen.host)) {
    const message = 'is required off loopback, because the Cluster Autoscaler can prove itself only by a certificate';
    yield { path: at('autoscaler', 'tls'), message, remedy: 'Set certFile, keyFile and clientCaFile' };
  }
  for (const key of ['listen', 'grpcListen'] as const) {
    if (listen.port === 0 || listen.port !== config.server[key].port) continue;
    yield { path: at('autoscaler', 'listen'), message: `has the port of server.${key}`, remedy: 'Give it its own' };
  }
  for (const [index, pool] of pools.entries()) {
    if (!config.pools.has(pool)) yield unknownPool(config, at('autoscaler', 'pools', index), pool);
  }
}

function* checkPool(pool: Pool, settings: Settings | undefined): Iterable<Fault> {
  const at = (...path: ConfigPath): ConfigPath => ['pools', pool.name, ...path];
  const needsWatch = (['registerOn', 'busyFrom'] as const).find((key) => pool[key] === KEY);
  if (needsWatch && !watchesCluster(settings)) {
    const remedy = 'Set kubernetes.kubeconfig, or kubernetes.inCluster';
    yield { path: at(needsWatch), message: 'is kubernetes, but no cluster is watched', remedy };
  }
  for (const [key, value] of Object.entries(pool.labels)) {
    if (LABEL_KEY.test(key) && LABEL_VALUE.test(value)) continue;
    yield { path: at('labels', key), message: "can't be a Kubernetes label", remedy: LABEL_RULE };
  }
  for (const [key, value] of Object.entries(poolSettingsOf(pool).resources)) {
    if (LABEL_KEY.test(key) && QUANTITY.test(value)) continue;
    const remedy = 'Write it as Kubernetes does, such as "amd.com/gpu: 4" or "hugepages-2Mi: 1Gi"';
    yield { path: at(KEY, 'resources', key), message: 'is not a resource with a quantity', remedy };
  }
}

export const kubernetes: IntegrationDefinition = {
  key: KEY,
  schema,
  poolSchema,
  owns(pool, settings) {
    const autoscaler = (settings as Settings | undefined)?.autoscaler;
    return autoscaler !== undefined && (autoscaler.pools?.includes(pool.name) ?? true);
  },
  check(config) {
    const settings = settingsOf(config);
    const pools = [...config.pools.values()].filter(isInCluster);
    return [
      ...(settings ? checkSettings(config, settings) : []),
      ...pools.flatMap((pool) => [...checkPool(pool, settings)]),
    ];
  },
  load: async () => (await import('./index.js')).integration,
};
