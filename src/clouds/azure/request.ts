import { createHmac } from 'node:crypto';
import type { ImageReference, NetworkProfile, OSDisk, OSProfile, VirtualMachine } from '@azure/arm-compute';
import { packUserData } from '../../bootstrap/user-data.js';
import { imageOf } from '../../config/images.js';
import type { Secrets } from '../../config/secret.js';
import { mergeExtra } from '../../config/values.js';
import { readText } from '../kit/settings.js';
import type { LaunchSpec, Ownership } from '../provider.js';
import { ownerTags } from '../requests.js';
import { USER_DATA } from './definition.js';
import type { AzureSettings } from './settings.js';

export interface AzureRequest {
  group: string;
  name: string;
  vm: VirtualMachine;
  /** The primary interface is accelerated if the size can be, which only Azure knows. */
  accelerate?: true;
}

type Spec = LaunchSpec<AzureSettings>;

export const NAME_PREFIX = 'muster-';

export function vmName({ pool, launch }: Ownership): string {
  return `${NAME_PREFIX}${pool}-${launch}`;
}

/** A bare name stands for a resource in the provisioner's group. */
function resourceId({ subscription, resourceGroup }: AzureSettings, type: string, name: string): string {
  if (name.startsWith('/')) return name;
  return `/subscriptions/${subscription}/resourceGroups/${resourceGroup}/providers/${type}/${name}`;
}

export function subnetId(settings: AzureSettings, subnet: string = settings.subnet): string {
  if (subnet.startsWith('/')) return subnet;
  return resourceId(settings, 'Microsoft.Network/virtualNetworks', subnet.replace('/', '/subnets/'));
}

export function imageReference(image: string): ImageReference {
  if (/^\/CommunityGalleries\//i.test(image)) return { communityGalleryImageId: image };
  if (/^\/SharedGalleries\//i.test(image)) return { sharedGalleryImageId: image };
  if (image.startsWith('/')) return { id: image };
  const [publisher, offer, sku, version] = image.split(':');
  return { publisher, offer, sku, version };
}

function osDisk({ rootDisk = {} }: AzureSettings, name: string): OSDisk {
  return {
    name: `${name}-os`,
    createOption: 'FromImage',
    deleteOption: 'Delete',
    diskSizeGB: rootDisk.size && Math.ceil(rootDisk.size / 1024),
    ...(rootDisk.type && { managedDisk: { storageAccountType: rootDisk.type } }),
    ...(rootDisk.ephemeral && { caching: 'ReadOnly', diffDiskSettings: { option: 'Local' } }),
  };
}

/** Interfaces and addresses are declared inside the VM, so that one call makes and one call deletes them all. */
function networkProfile(settings: AzureSettings, name: string, tags: Record<string, string>): NetworkProfile {
  const { securityGroups: [securityGroup] = [], publicAddress, networkInterfaces = [{}] } = settings;
  const address = { name: `${name}-ip`, deleteOption: 'Delete', publicIPAllocationMethod: 'Static', tags };
  return {
    networkApiVersion: '2022-11-01',
    networkInterfaceConfigurations: networkInterfaces.map(({ subnet, accelerated }, index) => ({
      name: `${name}-nic${index}`,
      primary: index === 0,
      deleteOption: 'Delete',
      enableAcceleratedNetworking: accelerated,
      tags,
      ...(securityGroup && {
        networkSecurityGroup: { id: resourceId(settings, 'Microsoft.Network/networkSecurityGroups', securityGroup) },
      }),
      ipConfigurations: [
        {
          name: 'primary',
          primary: true,
          subnet: { id: subnetId(settings, subnet) },
          ...(publicAddress && !index && { publicIPAddressConfiguration: { ...address, sku: { name: 'Standard' } } }),
        },
      ],
    })),
  };
}

function osProfile(spec: Spec, name: string, secrets: Secrets, seed: Buffer): OSProfile {
  const { adminUsername, adminPassword, sshPublicKey } = spec.machine.settings;
  const common = { adminUsername, customData: packUserData(spec.userData, USER_DATA[spec.os]).toString('base64') };
  if (spec.os === 'linux') {
    const key = {
      path: `/home/${adminUsername}/.ssh/authorized_keys`,
      keyData: readText(sshPublicKey, secrets).trim(),
    };
    const linuxConfiguration = { disablePasswordAuthentication: true, ssh: { publicKeys: [key] } };
    return { ...common, computerName: name, linuxConfiguration };
  }
  // The prefix supplies the classes of character that Azure demands.
  const unknowable = `Aa1!${createHmac('sha256', seed).update(spec.key).digest('base64url')}`;
  return {
    ...common,
    computerName: (spec.nodes[0]?.id ?? `m${spec.owner.launch}`).slice(0, 15),
    adminPassword: adminPassword ? secrets.get(adminPassword).reveal() : unknowable,
    windowsConfiguration: { provisionVMAgent: true },
  };
}

function options({ machine: { settings, market }, zone }: Spec): Partial<VirtualMachine> {
  const { identity, placement, reservation } = settings;
  const id = (type: string, name: string): { id: string } => ({ id: resourceId(settings, type, name) });
  const assigned = identity && id('Microsoft.ManagedIdentity/userAssignedIdentities', identity).id;
  return {
    ...(zone !== settings.region && { zones: [zone] }),
    ...(market === 'spot' && { priority: 'Spot', evictionPolicy: 'Delete', billingProfile: { maxPrice: -1 } }),
    ...(assigned && { identity: { type: 'UserAssigned', userAssignedIdentities: { [assigned]: {} } } }),
    ...(identity === 'system' && { identity: { type: 'SystemAssigned' } }),
    ...(placement && { proximityPlacementGroup: id('Microsoft.Compute/proximityPlacementGroups', placement) }),
    ...(reservation && {
      capacityReservation: { capacityReservationGroup: id('Microsoft.Compute/capacityReservationGroups', reservation) },
    }),
  };
}

/** `seed` is random and is stored nowhere, so nobody can work out a Windows password from it. */
export function prepare(spec: Spec, secrets: Secrets, seed: Buffer): AzureRequest {
  const { settings, type, extra } = spec.machine;
  const name = vmName(spec.owner);
  const tags = { ...spec.machine.tags, ...ownerTags(spec.owner) };
  const image = imageReference(imageOf(settings));
  const vm = mergeExtra<VirtualMachine>(
    {
      location: settings.region,
      tags,
      hardwareProfile: { vmSize: type },
      storageProfile: { imageReference: image, osDisk: osDisk(settings, name) },
      // Rocky Linux is a Marketplace image, which Azure boots only with its plan.
      ...(image.publisher === 'resf' && {
        plan: { publisher: image.publisher, product: image.offer, name: image.sku },
      }),
      osProfile: osProfile(spec, name, secrets, seed),
      networkProfile: networkProfile(settings, name, tags),
      diagnosticsProfile: { bootDiagnostics: { enabled: true } },
      ...options(spec),
    },
    extra,
  );
  // Azure keeps a data disk by default. One that was made for this VM goes with it; one that was attached stays.
  const dataDisks = vm.storageProfile?.dataDisks?.map((disk) =>
    /^attach$/i.test(disk.createOption) ? disk : { name: `${name}-data${disk.lun}`, ...disk, deleteOption: 'Delete' },
  );
  vm.storageProfile = { ...vm.storageProfile, dataDisks };
  const accelerate = settings.networkInterfaces?.[0]?.accelerated === undefined || undefined;
  return JSON.parse(JSON.stringify({ group: settings.resourceGroup, name, vm, accelerate }));
}
