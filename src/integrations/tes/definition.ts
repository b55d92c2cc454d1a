import { isPlainHttpOffLoopback } from '../../config/addresses.js';
import { unknownTeam } from '../../config/check-service.js';
import type { Fault } from '../../config/faults.js';
import type { Config } from '../../config/types.js';
import type { IntegrationDefinition } from '../definition.js';
import { unknownPool } from '../unknown-pool.js';
import { canRunTasks, KEY, poolsOf, type Server, schema, serversOf } from './settings.js';

const BUSY_REMEDY = "Set the pool's bootstrap.busyCheck, or its busyFrom to kubernetes";

function* checkServer(config: Config, name: string, server: Server): Iterable<Fault> {
  yield* unknownTeam(config, [KEY, name], server.team);
  if (server.auth && isPlainHttpOffLoopback(server.url) && !server.allowInsecureHttp) {
    const message = 'is plain http, so its auth would cross the network in clear';
    const remedy = 'Use https, or on a network that you trust, set allowInsecureHttp to true beside it';
    yield { path: [KEY, name, 'url'], message, remedy };
  }
  if (poolsOf(config, server).length === 0) {
    const message = "has no pool that can tell when a node is busy, and TES doesn't say where a task runs";
    yield { path: [KEY, name], message, remedy: BUSY_REMEDY };
  }
  for (const [index, poolName] of (server.pools ?? []).entries()) {
    const path = [KEY, name, 'pools', index];
    const pool = config.pools.get(poolName);
    if (!pool) {
      yield unknownPool(config, path, poolName);
    } else if (pool.owner) {
      yield { path, message: `${poolName} is sized by ${pool.owner} alone`, remedy: 'Give TES a pool of its own' };
    } else if (!canRunTasks(pool)) {
      yield { path, message: `${poolName} can't tell when a node is busy`, remedy: BUSY_REMEDY };
    }
  }
}

export const tes: IntegrationDefinition = {
  key: KEY,
  schema,
  check: (config) => [...serversOf(config)].flatMap(([name, server]) => [...checkServer(config, name, server)]),
  async load() {
    const { tesReconciler } = await import('./poller.js');
    return { reconcilers: (host) => [tesReconciler(host)] };
  },
};
