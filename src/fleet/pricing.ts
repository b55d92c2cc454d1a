import type { Config } from '../config/types.js';
import type { Footprint } from '../domain/caps.js';
import type { Tx } from '../ledger/ledger.js';
import { unpricedNodes } from '../ledger/nodes.js';
import { type Change, transition } from '../ledger/transition.js';
import { type Option, readPoolState } from './pool-state.js';

/** For an instance that no machine of the pool describes exactly: its type if that is listed, and else the most. */
export function estimateFootprint(options: readonly Option[], provisioner: string, type?: string): Footprint {
  const here = options.filter((option) => option.provisioner === provisioner);
  const alike = here.filter((option) => option.machine.type === type);
  const most = (unit: keyof Footprint): number | null => {
    const known = (alike.length ? alike : here).flatMap((option) => option[unit] ?? []);
    return known.length ? Math.max(...known) : null;
  };
  return { cpus: most('cpus'), gpus: most('gpus'), cost: most('cost') };
}

/** Books what has become known about nodes since they were admitted. What was booked before never changes. */
export async function bookUnknowns(tx: Tx, config: Config): Promise<void> {
  const unpriced = await unpricedNodes(tx);
  const changes: Change[] = [];
  for (const pool of config.pools.values()) {
    const nodes = unpriced.filter((node) => node.pool === pool.name);
    if (!nodes.length) continue;
    const { options } = await readPoolState(tx, config, pool, tx.now);
    for (const node of nodes) {
      const known =
        options.find((option) => option.machine.key === node.machine) ??
        estimateFootprint(options, node.provisioner, node.type);
      const patch = { cpus: node.cpus ?? known.cpus, gpus: node.gpus ?? known.gpus, cost: node.cost ?? known.cost };
      if (patch.cpus !== node.cpus || patch.gpus !== node.gpus || patch.cost !== node.cost)
        changes.push({ node, patch });
    }
  }
  await transition(tx, changes);
}
