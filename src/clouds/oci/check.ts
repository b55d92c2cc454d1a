import type { Machine } from '../../config/types.js';
import { type Probes, problem, runProbes } from '../kit/probes.js';
import type { Call, Check } from '../provider.js';
import type { OciApi } from './api.js';
import { listShapes, sizeOf } from './catalog.js';
import type { OciSettings } from './definition.js';

async function checkImage(api: OciApi, imageId: string, call: Call): Promise<string> {
  const { image } = await api.send(call, 'read', ({ compute }) => compute.getImage({ imageId }));
  if (image.lifecycleState === 'AVAILABLE') return `${image.displayName} is available`;
  throw problem(`${image.displayName} is ${image.lifecycleState}`, 'Use an available image');
}

async function checkSubnet(api: OciApi, settings: OciSettings, call: Call): Promise<string> {
  const subnetId = settings.subnet;
  const { subnet } = await api.send(call, 'read', ({ network }) => network.getSubnet({ subnetId }));
  await api.send(call, 'read', ({ network }) => network.listPrivateIps({ subnetId, limit: 1 }));
  if (settings.publicAddress && subnet.prohibitPublicIpOnVnic) {
    throw problem('The subnet is private', 'Remove publicAddress, or use a public subnet');
  }
  if (subnet.availabilityDomain && settings.availabilityDomains.some((each) => each !== subnet.availabilityDomain)) {
    throw problem(`The subnet is only in ${subnet.availabilityDomain}`, 'Use a regional subnet');
  }
  return `has the range ${subnet.cidrBlock}`;
}

async function checkShape(
  api: OciApi,
  machine: Machine<OciSettings>,
  availabilityDomain: string,
  call: Call,
): Promise<string> {
  const shapes = await listShapes(api, { availabilityDomain, imageId: machine.settings.image }, call);
  const shape = shapes.find((each) => each.shape === machine.type);
  if (!shape) throw problem("It isn't offered here for this image", 'See: oci compute shape list --image-id IMAGE');
  const { ocpus, gib } = sizeOf(machine, shape);
  const { ocpuOptions, memoryOptions } = shape;
  const most = Math.min(memoryOptions?.maxInGBs ?? Infinity, ocpus * (memoryOptions?.maxPerOcpuInGBs ?? Infinity));
  const least = Math.max(memoryOptions?.minInGBs ?? 0, ocpus * (memoryOptions?.minPerOcpuInGBs ?? 0));
  if (ocpus > (ocpuOptions?.max ?? Infinity))
    throw problem(`It has at most ${ocpuOptions?.max} OCPUs`, 'Lower cpu or ocpus');
  if (gib < least || gib > most) throw problem(`With ${ocpus} OCPUs it takes ${least} to ${most} GB`, 'Change memory');
  return `has ${ocpus} OCPUs and ${gib} GB`;
}

export async function check(api: OciApi, machines: Machine<OciSettings>[], call: Call): Promise<Check[]> {
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    const query = { compartmentId: api.compartmentId, limit: 1 };
    await api.send(call, 'read', ({ compute }) => compute.listInstances(query));
    await api.send(call, 'read', ({ compute }) => compute.listVnicAttachments(query));
    return "can list the compartment's instances";
  });
  for (const machine of machines) {
    const { settings } = machine;
    probes.set(`image ${settings.image}`, () => checkImage(api, settings.image, call));
    probes.set(`subnet ${settings.subnet}${settings.publicAddress ? ', public' : ''}`, () =>
      checkSubnet(api, settings, call),
    );
    for (const domain of settings.availabilityDomains) {
      probes.set(`type ${machine.key} in ${domain}`, () => checkShape(api, machine, domain, call));
    }
  }
  return runProbes(probes);
}
