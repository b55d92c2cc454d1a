import { dirname } from 'node:path';
import type { KubeConfig } from '@kubernetes/client-node';
import { resolvePath } from '../../../config/paths.js';
import { Secret } from '../../../config/secret.js';
import type { Active, Host } from '../../../service/host.js';
import type { Settings } from '../settings.js';

export async function loadKubeConfig(host: Host, { config, secrets }: Active, settings: Settings): Promise<KubeConfig> {
  const kubeConfig = new (await import('@kubernetes/client-node')).KubeConfig();
  const { kubeconfig, context } = settings;
  if (!kubeconfig) {
    kubeConfig.loadFromCluster();
    if (!kubeConfig.getCurrentCluster()?.server.includes('://undefined:')) return kubeConfig;
    throw new Error('kubernetes.inCluster is set, but Muster does not run in a pod');
  }
  try {
    kubeConfig.loadFromString(secrets.get(kubeconfig).reveal());
  } catch {
    // The parser's message quotes the file, credentials and all.
    throw new Error('kubernetes.kubeconfig does not hold a valid kubeconfig');
  }
  const credentials = kubeConfig.users.flatMap(({ token, password, keyData }) => [token, password, keyData]);
  host.configs.remember(credentials.flatMap((value) => (value ? [new Secret(String(value))] : [])));
  const { baseDir } = config;
  kubeConfig.makePathsAbsolute(kubeconfig.kind === 'file' ? dirname(resolvePath(baseDir, kubeconfig.from)) : baseDir);
  if (context) kubeConfig.setCurrentContext(context);
  if (kubeConfig.getCurrentCluster()) return kubeConfig;
  throw new Error(
    `kubernetes.kubeconfig has no cluster for ${context ? `the context ${context}` : 'its current context'}`,
  );
}
