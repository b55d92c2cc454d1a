import { imageOf } from '../../../config/images.js';
import type { Machine } from '../../../config/types.js';
import { messageOf } from '../../../model/errors.js';
import { nameAmong, type Probes, runProbes, unchecked } from '../../kit/probes.js';
import type { Call, Check } from '../../provider.js';
import type { OciApi } from '../api.js';
import type { Attestor } from '../attest.js';
import type { OciSettings } from '../definition.js';
import { checkDisk, checkImage, checkQuota, checkShape } from './machine.js';
import { checkSubnet, checkWayOut } from './network.js';

export async function check(
  api: OciApi,
  attestor: Attestor,
  machines: Machine<OciSettings>[],
  call: Call,
): Promise<Check[]> {
  const query = { compartmentId: api.compartmentId, limit: 1 };
  const probes: Probes = new Map();
  probes.set('credentials', async () => {
    await api.send(call, 'read', ({ compute }) => compute.listInstances(query));
    return "can list the compartment's instances";
  });
  probes.set('vnic-attachments', async () => {
    await api.send(call, 'read', ({ compute }) => compute.listVnicAttachments(query));
    return "can find nodes' addresses";
  });
  probes.set('work-requests', async () => {
    await api.send(call, 'read', ({ work }) => work.listWorkRequests(query));
    return 'can read why a launch or a deletion failed';
  });
  probes.set('signed identity', async () => {
    await attestor.roots(call).catch((error: unknown) => {
      throw unchecked(messageOf(error), 'Only `attestation: required` needs them');
    });
    return "can read OCI's root certificates";
  });
  for (const machine of machines) {
    const { settings } = machine;
    const key = nameAmong(machines, machine);
    const subnet = `${settings.subnet}${settings.publicAddress ? ', public' : ''}`;
    probes.set(`image ${imageOf(settings)}`, () => checkImage(api, imageOf(settings), call));
    if (settings.rootDisk?.size) probes.set(`root disk of ${key}`, () => checkDisk(api, settings, call));
    probes.set(`subnet ${subnet}`, () => checkSubnet(api, settings, call));
    probes.set(`way out of ${subnet}`, () => checkWayOut(api, settings, call));
    for (const domain of settings.availabilityDomains) {
      probes.set(`type ${key} in ${domain}`, () => checkShape(api, machine, domain, call));
      probes.set(`quota for ${key} in ${domain}`, () => checkQuota(api, machine, domain, call));
    }
  }
  probes.set('launching', async () => {
    throw unchecked('OCI has no dry run: only a launch shows stock, security zones and the right to create instances');
  });
  return runProbes(probes);
}
