import { CLOUDS } from '../clouds/registry.js';
import { defaultSource } from '../config/default-source.js';
import type { Registry } from '../config/extension.js';
import type { ConfigSource } from '../config/faults.js';
import { readConfigFile } from '../config/read-file.js';
import { INTEGRATIONS } from '../integrations/registry.js';

export const REGISTRY: Registry = { clouds: CLOUDS, integrations: INTEGRATIONS };

export interface Surroundings {
  cwd: string;
  env: NodeJS.ProcessEnv;
}

/** The file, or without one the set-up that `muster serve` would use. */
export async function sourceOf(configFile: string | undefined, { cwd, env }: Surroundings): Promise<ConfigSource> {
  return configFile === undefined ? defaultSource(cwd, env) : readConfigFile(configFile);
}
