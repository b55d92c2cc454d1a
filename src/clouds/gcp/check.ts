import type { Machine } from '../../config/types.js';
import { type Probes, problem, runProbes } from '../kit/probes.js';
import { type Call, type Check, TAGS } from '../provider.js';
import type { GcpApi } from './api.js';
import { getType } from './catalog.js';
import type { GcpSettings } from './definition.js';
import { listZone } from './instances.js';
import { refuseUnknownFields } from './launch.js';
import { imagePath, lastPart, subnetPath } from './request.js';

async function checkImage(api: GcpApi, path: string, call: Call): Promise<string> {
  const place = { project: path.split('/')[1] };
  const [image] = await api.send(call, 'read', (options) =>
    path.includes('/family/')
      ? api.images.getFromFamily({ ...place, family: lastPart(path) }, options)
      : api.images.get({ ...place, image: lastPart(path) }, options),
  );
  if (image.status === 'READY') return `${image.name} is ready`;
  throw problem(`${image.name} is ${image.status}`, 'Use a ready image');
}

async function checkSubnet(api: GcpApi, path: string, zone: string, call: Call): Promise<string> {
  const [, project, , region, , subnetwork] = path.split('/');
  if (!zone.startsWith(`${region}-`)) {
    throw problem(`The subnet is in ${region}, and ${zone} is not`, "List only zones of the subnet's region");
  }
  const [subnet] = await api.send(call, 'read', (options) => api.subnets.get({ project, region, subnetwork }, options));
  return `has the range ${subnet.ipCidrRange}`;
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
  for (const { key, type, settings, extra } of machines) {
    const image = imagePath(settings.image, api.project);
    probes.set(`image ${settings.image}`, () => checkImage(api, image, call));
    for (const zone of settings.zones) {
      for (const { subnet = settings.subnet } of settings.networkInterfaces ?? [{}]) {
        probes.set(`subnet ${subnet} in ${zone}`, () =>
          checkSubnet(api, subnetPath(subnet, api.project, zone), zone, call),
        );
      }
      probes.set(
        `type ${type} in ${zone}`,
        async () => `has ${(await getType(api, zone, type, call)).guestCpus} vCPUs`,
      );
    }
    if (Object.keys(extra).length === 0) continue;
    probes.set(`extra of ${key}`, async () => {
      refuseUnknownFields(extra);
      return 'names only fields of a bulk insert';
    });
  }
  return runProbes(probes);
}
