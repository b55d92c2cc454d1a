import { checkBootstrap } from '../bootstrap/check.js';
import type { Registry } from '../config/extension.js';
import { ConfigError, type ConfigSource, type Fault } from '../config/faults.js';
import { examineConfig } from '../config/parse.js';
import { gatherSecrets } from '../config/read-secrets.js';
import type { LoadedConfig } from './muster.js';

export interface Inspection extends LoadedConfig {
  /** Faults that the file has on any machine. */
  faults: Fault[];
  /** Secrets and files that this machine lacks. `secrets` holds stand-ins for them. */
  missing: Fault[];
}

/** Finds all that can be found offline, and throws for none of it. */
export function inspectConfig(source: ConfigSource, registry: Registry, env: NodeJS.ProcessEnv): Inspection {
  const { config, faults } = examineConfig(source, registry);
  const { secrets, missing, faults: unusable } = gatherSecrets(config, env);
  // A stand-in is no certificate, and to say so would report one missing file twice.
  const absent = new Set(missing.map(({ path }) => path.at(-1)));
  const bootstrap = faults.length ? [] : checkBootstrap(config, secrets).filter(({ path }) => !absent.has(path.at(-1)));
  return { config, secrets, missing, faults: [...faults, ...unusable, ...bootstrap] };
}

/** Parses a configuration, reads its secrets and checks its bootstrap. Throws one ConfigError with every fault. */
export function loadConfig(source: ConfigSource, registry: Registry, env: NodeJS.ProcessEnv): LoadedConfig {
  const { config, secrets, faults, missing } = inspectConfig(source, registry, env);
  if (faults.length || missing.length) throw new ConfigError([...faults, ...missing], source);
  return { config, secrets };
}
