import { previewUserData } from '../bootstrap/render.js';
import { suggest } from '../config/suggest.js';
import { MusterError } from '../model/errors.js';
import type { Surroundings } from './source.js';
import { loadOffline } from './validate.js';

/** The user data of a pool's first machine, with its secrets masked. `warn` hears of what this machine lacks. */
export async function renderPool(
  configFile: string | undefined,
  poolName: string,
  surroundings: Surroundings,
  warn: (warning: string) => void = () => {},
): Promise<string> {
  const loaded = await loadOffline(configFile, surroundings);
  const pool = loaded.config.pools.get(poolName);
  const machine = pool?.machines[0];
  if (!pool || !machine) {
    const remedy = suggest(poolName, [...loaded.config.pools.keys()]);
    throw new MusterError('pool_not_found', `There is no pool named ${JSON.stringify(poolName)}. ${remedy}`);
  }
  if (!machine.provisioner.cloud.userData[pool.os]) {
    throw new MusterError('unsupported', `Nodes on ${machine.provisioner.name} are given no user data`);
  }
  for (const warning of loaded.warnings) warn(warning);
  return previewUserData(loaded, pool, machine, true);
}
