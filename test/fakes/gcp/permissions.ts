import { Grants, quoted, readPermissions } from '../model/grants.js';
import type { VmProperties } from './bulk-insert.js';

export function documentedGrants() {
  const { code, rows } = readPermissions('gcp');
  const extras = Object.fromEntries(rows.map(([label, cell]) => [label, quoted(cell)]));
  return new Grants(code.match(/compute\.\w+\.\w+/g) ?? [], extras);
}

/** What the API's reference asks for, field by field, of a request that creates VMs. */
export function neededToCreate(vm: VmProperties) {
  const hasAccount = Boolean(vm.serviceAccounts?.length);
  const hasLabels = (labels = {}) => Object.keys(labels).length > 0;
  return [
    'compute.instances.create',
    'compute.subnetworks.use',
    ...vm.disks.flatMap(({ source, mode, initializeParams: made }) => [
      made && 'compute.disks.create',
      made?.sourceImage && 'compute.images.useReadOnly',
      hasLabels(made?.labels) && 'compute.disks.setLabels',
      source && (mode === 'READ_ONLY' ? 'compute.disks.useReadOnly' : 'compute.disks.use'),
    ]),
    hasLabels(vm.labels) && 'compute.instances.setLabels',
    vm.metadata.items.length > 0 && 'compute.instances.setMetadata',
    vm.networkInterfaces.some((nic) => nic.accessConfigs?.length) && 'compute.subnetworks.useExternalIp',
    Boolean(vm.tags?.items?.length) && 'compute.instances.setTags',
    hasAccount && 'compute.instances.setServiceAccount',
    hasAccount && 'iam.serviceAccounts.actAs',
    Boolean(vm.resourcePolicies?.length) && 'compute.resourcePolicies.use',
  ];
}
