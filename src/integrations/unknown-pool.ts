import type { ConfigPath, Fault } from '../config/faults.js';
import { suggest } from '../config/suggest.js';
import type { Config } from '../config/types.js';

export function unknownPool(config: Config, path: ConfigPath, name: string): Fault {
  return { path, message: `there is no pool named ${name}`, remedy: suggest(name, [...config.pools.keys()]) };
}
