import { imageOf } from '../../../config/images.js';
import type { Machine } from '../../../config/types.js';
import { nameAmong, type Probes, runProbes, unchecked } from '../../kit/probes.js';
import { type Call, type Check, TAGS } from '../../provider.js';
import type { GcpApi } from '../api.js';
import { getType } from '../catalog.js';
import type { GcpSettings } from '../definition.js';
import { listZone, PREEMPTED } from '../instances.js';
import { refuseUnknownFields } from '../launch.js';
import { getOperation, listOperations } from '../operations.js';
import { regionOf, subnetPath } from '../request.js';
import { checkAccelerator, checkArchitecture, checkDisk, checkImage } from './machine.js';
import { checkSubnet, checkWayOut } from './network.js';
import { checkQuota } from './quota.js';

function addMachine(probes: Probes, api: GcpApi, machine: Machine<GcpSettings>, key: string, call: Call): void {
  const { type, settings, extra } = machine;
  const image = imageOf(settings);
  const { rootDisk, accelerators = [], networkInterfaces = [{}], publicAddress } = settings;
  probes.set(`image ${image}`, () => checkImage(api, image, call));
  probes.set(`architecture of ${type} and ${image}`, () => checkArchitecture(api, machine, call));
  if (rootDisk) probes.set(`root disk of ${key}`, () => checkDisk(api, machine, call));
  for (const zone of settings.zones) {
    const subnets = networkInterfaces.map(({ subnet = settings.subnet }) => subnet);
    for (const subnet of subnets) {
      probes.set(`subnet ${subnet} in ${zone}`, () =>
        checkSubnet(api, subnetPath(subnet, api.project, zone), zone, call),
      );
    }
    const first = subnetPath(subnets[0] as string, api.project, zone);
    if (!publicAddress)
      probes.set(`way out of ${subnets[0]} in ${regionOf(zone)}`, () => checkWayOut(api, first, call));
    probes.set(`type ${type} in ${zone}`, async () => `has ${(await getType(api, zone, type, call)).guestCpus} vCPUs`);
    for (const { type: gpu, count } of accelerators) {
      probes.set(`accelerator ${count} × ${gpu} in ${zone}`, () => checkAccelerator(api, zone, gpu, count, call));
    }
    probes.set(`quota for ${key} in ${regionOf(zone)}`, () => checkQuota(api, machine, zone, call));
  }
  if (Object.keys(extra).length === 0) return;
  probes.set(`extra of ${key}`, async () => {
    refuseUnknownFields(extra);
    return 'names only fields of a bulk insert';
  });
}

export async function check(
  api: GcpApi,
  cluster: string,
  zones: string[],
  machines: Machine<GcpSettings>[],
  call: Call,
): Promise<Check[]> {
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    for (const zone of zones) await listZone(api, cluster, zone, [TAGS.cluster, cluster], call).next();
    return `can list VMs of ${api.project}`;
  });
  probes.set('operations', async () => {
    const zone = zones[0] as string;
    await getOperation(api, zone, 'operation-muster-doctor', call);
    await listOperations(api, zone, ['operationType', PREEMPTED], call);
    return 'can read how launches and deletions end';
  });
  for (const machine of machines) addMachine(probes, api, machine, nameAmong(machines, machine), call);
  probes.set('launching', async () => {
    throw unchecked('GCP has no dry run: only a launch shows stock, organization policies and the right to create VMs');
  });
  return runProbes(probes);
}
