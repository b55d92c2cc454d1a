import type { Machine } from '../../config/types.js';
import { type Probes, runProbes } from '../kit/probes.js';
import type { Call, Check } from '../provider.js';
import type { Ovh } from './client.js';
import type { Directory } from './directory.js';
import { flavorInStock, namesOf } from './request.js';
import type { OvhSettings } from './settings.js';

export function check(
  ovh: Ovh,
  directory: Directory,
  region: string,
  machines: Machine<OvhSettings>[],
  call: Call,
): Promise<Check[]> {
  directory.forget();
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    await ovh.list(`/instance?region=${region}`, call);
    return `can list the instances of ${region}`;
  });
  for (const names of machines.map(namesOf)) {
    const { flavor, image, sshKey, group, networks } = names;
    probes.set(`type ${flavor}`, async () => (await flavorInStock(directory, flavor, call)).id);
    probes.set(`image ${image}`, () => directory.image(image, call));
    if (sshKey) probes.set(`SSH key ${sshKey}`, () => directory.sshKey(sshKey, call));
    if (group) probes.set(`instance group ${group}`, () => directory.group(group, call));
    for (const network of networks) probes.set(`network ${network}`, () => directory.privateNetwork(network, call));
  }
  return runProbes(probes);
}
