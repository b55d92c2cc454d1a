import { arrangeFaults, ConfigError, formatFault } from '../config/faults.js';
import { inspectConfig } from '../service/load-config.js';
import type { LoadedConfig } from '../service/muster.js';
import { REGISTRY, type Surroundings, sourceOf } from './source.js';

/** Loads a file on a machine that may lack its secrets. Each of those is a warning, and has a stand-in. */
export async function loadOffline(
  configFile: string | undefined,
  surroundings: Surroundings,
): Promise<LoadedConfig & { warnings: string[] }> {
  const source = await sourceOf(configFile, surroundings);
  const { config, secrets, faults, missing, unusable } = inspectConfig(source, REGISTRY, surroundings.env);
  if (faults.length || unusable.length) throw new ConfigError([...faults, ...unusable], source);
  const warnings = arrangeFaults([...config.warnings, ...missing], source).map((fault) => formatFault(fault));
  return { config, secrets, warnings };
}

/** Throws a ConfigError with every fault. It calls no cloud and no service. */
export async function validateFile(
  configFile: string | undefined,
  surroundings: Surroundings,
): Promise<{ warnings: string[] }> {
  const { warnings } = await loadOffline(configFile, surroundings);
  return { warnings };
}
