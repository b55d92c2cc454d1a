import type { Machine } from '../../config/types.js';
import { failedCheck, ifAllowed, type Probes, runProbes } from '../kit/probes.js';
import { checkQuota, noDryRun } from '../ovh/check.js';
import type { Ovh } from '../ovh/client.js';
import { pick } from '../ovh/directory.js';
import { STOCK_REMEDY } from '../ovh/errors.js';
import type { Flavor } from '../ovh/flavors.js';
import type { Call, Check } from '../provider.js';
import type { MksSettings } from './definition.js';
import type { KubeFlavor } from './node-pools.js';

const MAX_NODE_POOLS = 100;

/** Managed nodes count against the quota for instances in the cluster's region. */
async function regionalFlavors(ovh: Ovh, kube: string, call: Call): Promise<Flavor[]> {
  const { region } = await ifAllowed(ovh.get<{ region: string }>(kube, call), 'kube/get');
  return ifAllowed(ovh.list<Flavor>(`/flavor?region=${encodeURIComponent(region)}`, call), 'flavor/get');
}

export function check(ovh: Ovh, kube: string, machines: Machine<MksSettings>[], call: Call): Promise<Check[]> {
  let pools = 0;
  let offered: Promise<KubeFlavor[]> | undefined;
  let regional: Promise<Flavor[]> | undefined;
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    pools = (await ovh.list(`${kube}/nodepool`, call)).length;
    return "can list the cluster's node pools";
  });
  probes.set('nodes', async () => `the cluster has ${(await ovh.list(`${kube}/node`, call)).length}`);
  probes.set('node pools', async () => {
    if (pools < MAX_NODE_POOLS) return `the cluster has room for ${MAX_NODE_POOLS - pools} more, of one node each`;
    throw failedCheck(`The cluster has all ${MAX_NODE_POOLS} that it may have`, 'Use another cluster, or delete some');
  });
  for (const { type } of machines) {
    probes.set(`type ${type}`, async () => {
      offered ??= ovh.list(`${kube}/flavors`, call);
      if (pick(await offered, 'flavor', type).state !== 'unavailable') return 'in stock';
      throw failedCheck(`${type} is out of stock`, STOCK_REMEDY);
    });
    probes.set(`quota for ${type}`, async () => {
      regional ??= regionalFlavors(ovh, kube, call);
      return checkQuota((await regional).find(({ name }) => name === type));
    });
  }
  probes.set('launching', noDryRun);
  return runProbes(probes);
}
