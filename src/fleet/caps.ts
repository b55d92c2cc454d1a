import type { CatalogEntry } from '../clouds/provider.js';
import type { Config, Machine, Pool } from '../config/types.js';
import type { Cap, Footprint, Scope, Unit } from '../model/caps.js';
import { fromMicros, toMicros } from '../model/units.js';

const SCALE: Record<Unit, (amount: number) => number> = {
  nodes: (nodes) => nodes,
  cpus: (cpus) => Math.round(cpus * 1000),
  gpus: (gpus) => gpus,
  cost: toMicros,
};

/** From the gate's integers back to what the configuration says. */
export function inUserUnits(unit: Unit, amount: number): number {
  return unit === 'cost' ? fromMicros(amount) : unit === 'cpus' ? amount / 1000 : amount;
}

/** Every cap that bears on a pool. */
export function capsOf(config: Config, pool: Pool): Cap[] {
  const caps: Cap[] = [];
  const add = (path: string, scope: Scope, unit: Unit, limit: number | undefined): void => {
    if (limit !== undefined) caps.push({ path, scope, unit, limit: SCALE[unit](limit) });
  };
  add(`pools.${pool.name}.maxNodes`, `pool:${pool.name}`, 'nodes', pool.maxNodes);
  add(`pools.${pool.name}.maxCostPerHour`, `pool:${pool.name}`, 'cost', pool.maxCostPerHour);
  add('limits.maxNodes', 'all', 'nodes', config.limits.maxNodes);
  add('limits.maxCostPerHour', 'all', 'cost', config.limits.maxCostPerHour);
  for (const { name, maxNodes, maxCpus, maxGpus } of new Set(pool.machines.map((machine) => machine.provisioner))) {
    add(`provisioners.${name}.maxNodes`, `provisioner:${name}`, 'nodes', maxNodes);
    add(`provisioners.${name}.maxCpus`, `provisioner:${name}`, 'cpus', maxCpus);
    add(`provisioners.${name}.maxGpus`, `provisioner:${name}`, 'gpus', maxGpus);
  }
  return caps;
}

/** The catalog's word on a machine, with the user's overrides. */
export function offerOf(machine: Machine, listed: CatalogEntry = {}): CatalogEntry {
  return {
    ...listed,
    cpu: machine.cpu ?? listed.cpu,
    memory: machine.memory ?? listed.memory,
    gpu: machine.gpu ?? listed.gpu,
    costPerHour: machine.costPerHour ?? listed.costPerHour,
  };
}

export function footprintOf({ cpu, gpu, costPerHour }: CatalogEntry): Footprint {
  return {
    cpus: cpu === undefined ? null : SCALE.cpus(cpu),
    gpus: gpu ?? null,
    cost: costPerHour === undefined ? null : SCALE.cost(costPerHour),
  };
}
