import { checkBootstrap } from '../bootstrap/check.js';
import type { Registry } from '../config/extension.js';
import { ConfigError, type ConfigSource, type Fault } from '../config/faults.js';
import { examineConfig } from '../config/parse.js';
import { gatherSecrets } from '../config/read-secrets.js';
import { startsWith, valueAt } from '../config/values.js';
import type { LoadedConfig } from './muster.js';

export interface Inspection extends LoadedConfig {
  /** In the document. With any, `config` holds only what could be read. */
  faults: Fault[];
  /** Secrets and files that this machine lacks. `secrets` holds stand-ins for them. */
  missing: Fault[];
  /** Secrets and files whose values won't do, and user data that is too long. */
  unusable: Fault[];
}

/** Moves a fault in a bootstrap key that a pool inherits to the top level, where the key is written. */
function whereWritten(fault: Fault, { document }: ConfigSource): Fault {
  const [section, , part, key] = fault.path;
  const inherited = section === 'pools' && part === 'bootstrap' && key && !valueAt(document, fault.path.slice(0, 4));
  return inherited ? { ...fault, path: fault.path.slice(2) } : fault;
}

/** Finds all that can be found offline, and throws for none of it. */
export function inspectConfig(source: ConfigSource, registry: Registry, env: NodeJS.ProcessEnv): Inspection {
  const { config, faults } = examineConfig(source, registry);
  const { secrets, missing, faults: unusable } = gatherSecrets(config, env);
  const checks = [checkBootstrap, ...registry.integrations.flatMap((extension) => extension.checkSecrets ?? [])];
  const inValues = (faults.length ? [] : checks.flatMap((check) => check(config, secrets)))
    .map((fault) => whereWritten(fault, source))
    // A stand-in is no certificate, and to say so would report one missing file twice.
    .filter((fault) => !missing.some(({ path }) => startsWith(fault.path, path)));
  return { config, secrets, faults, missing, unusable: [...unusable, ...inValues] };
}

/** Parses a configuration, reads its secrets and checks its bootstrap. Throws one ConfigError with every fault. */
export function loadConfig(source: ConfigSource, registry: Registry, env: NodeJS.ProcessEnv): LoadedConfig {
  const { config, secrets, faults, missing, unusable } = inspectConfig(source, registry, env);
  const all = [...faults, ...missing, ...unusable];
  if (all.length) throw new ConfigError(all, source);
  return { config, secrets };
}
