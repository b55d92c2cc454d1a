import type { Fault } from '../../config/faults.js';
import type { IntegrationDefinition } from '../definition.js';
import { SLURM_OPERATIONS } from './operations.js';
import { KEY, slurmPools, slurmSchema } from './settings.js';

export const slurm: IntegrationDefinition = {
  key: KEY,
  poolSchema: slurmSchema,
  owns: (pool) => pool.integrations.has(KEY),

  check(config) {
    const faults: Fault[] = [];
    const pools = slurmPools(config);
    for (const [index, { pool, nodes }] of pools.entries()) {
      if (pool.minNodes > 0) {
        const remedy = 'Remove it, and keep nodes up with SuspendExcNodes in slurm.conf';
        faults.push({
          path: ['pools', pool.name, 'minNodes'],
          message: 'would buy nodes that Slurm never uses',
          remedy,
        });
      }
      if (pool.schedule.length > 0) {
        const remedy = 'Remove it, and use a reservation in Slurm';
        faults.push({
          path: ['pools', pool.name, 'schedule'],
          message: "can't be used, because Slurm sizes this pool",
          remedy,
        });
      }
      for (const { require, index: at, market, markets } of pool.machines) {
        if (!require || (require.cpu?.min && require.memory?.min) || market !== markets[0]) continue;
        faults.push({
          path: ['pools', pool.name, 'machines', at, 'require'],
          message: "leaves a node's size open, and slurm.conf must state it",
          remedy: 'Set cpu.min and memory.min',
        });
      }
      for (const other of pools.slice(0, index)) {
        const shared = [...nodes.names].find((name) => other.nodes.names.has(name));
        if (!shared) continue;
        const message = `has ${shared}, and so does the pool ${other.pool.name}`;
        faults.push({ path: ['pools', pool.name, KEY, 'nodes'], message, remedy: 'Give each pool names of its own' });
      }
    }
    return faults;
  },

  operations: SLURM_OPERATIONS,
  routes: async (app, context) => (await import('./routes.js')).addSlurmRoutes(app, context),
  async load() {
    const { releaseReconciler } = await import('./release.js');
    return { reconcilers: (host) => [releaseReconciler(host)] };
  },
};
