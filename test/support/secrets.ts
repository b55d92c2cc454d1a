import { ConfigError } from '../../src/config/faults.js';
import { gatherSecrets } from '../../src/config/read-secrets.js';
import type { Secrets } from '../../src/config/secret.js';
import type { Config } from '../../src/config/types.js';

/** Reads every secret and file that the configuration names. */
export function readSecrets(config: Config, env: NodeJS.ProcessEnv): Secrets {
  const { secrets, missing, faults } = gatherSecrets(config, env);
  if (missing.length || faults.length) throw new ConfigError([...missing, ...faults]);
  return secrets;
}
