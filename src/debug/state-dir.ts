import type { ConfigSource } from '../config/faults.js';
import { resolvePath } from '../config/paths.js';
import { DEFAULT_DATABASE, DEFAULT_STATE_DIR, isPostgresUrl, stateDirOf } from '../config/state-files.js';

/**
 * The state folder of a configuration that has not been checked.
 * Checking is slow, and a fault elsewhere in the file must not keep an operator from the running service.
 */
export function stateDirOfSource({ document, baseDir }: ConfigSource): string {
  const database = document.database ?? DEFAULT_DATABASE;
  if (typeof database !== 'string' || isPostgresUrl(database.trim())) return resolvePath(baseDir, DEFAULT_STATE_DIR);
  return stateDirOf({ database: resolvePath(baseDir, database.trim()), baseDir });
}
