import { Rejection, type Reply } from '../http.js';

export const SUBSCRIPTION = '11111111-2222-3333-4444-555555555555';
export const GROUP = 'Muster-Nodes';
export const REGION = 'westeurope';
export const GROUP_ID = `/subscriptions/${SUBSCRIPTION}/resourceGroups/${GROUP}`;
export const SUBNETS = ['nodes', 'storage'].map(
  (name) => `${GROUP_ID}/providers/Microsoft.Network/virtualNetworks/hpc/subnets/${name}`,
);
export const IMAGES = [
  'Canonical:ubuntu-24_04-lts:server',
  'MicrosoftWindowsServer:WindowsServer:2022-datacenter-g2',
  'Canonical:ubuntu-24_04-lts:server-arm64',
  'RedHat:RHEL:9-lvm-gen2',
  'Debian:debian-12:12-gen2',
  'Debian:debian-12:12-arm64',
  'resf:rockylinux-x86_64:9-base',
  'resf:rockylinux-aarch64:rockylinux-aarch64-9',
];
const IMAGE_GIB = 30;

export const architectureOf = (urn: string) => (/arm64|aarch64/.test(urn) ? 'Arm64' : 'x64');

interface Named<Properties> {
  name: string;
  tags?: Record<string, string>;
  properties: Properties & { deleteOption?: string };
}

type IpConfiguration = Named<{ subnet?: { id: string }; publicIPAddressConfiguration?: Named<object> }>;

/** The body of a PUT, as far as the fake reads it. */
export interface VmBody {
  location?: string;
  zones?: string[];
  tags?: Record<string, string>;
  identity?: { userAssignedIdentities?: object };
  plan?: { publisher?: string; product?: string; name?: string };
  properties: {
    hardwareProfile?: { vmSize?: string };
    priority?: string;
    evictionPolicy?: string;
    capacityReservation?: object;
    proximityPlacementGroup?: object;
    diagnosticsProfile?: { bootDiagnostics?: { enabled?: boolean } };
    storageProfile?: {
      imageReference?: Record<string, string>;
      osDisk?: {
        name?: string;
        deleteOption?: string;
        caching?: string;
        diffDiskSettings?: object;
        diskSizeGB?: number;
        managedDisk?: { storageAccountType?: string };
      };
      dataDisks?: { name?: string; lun: number; deleteOption?: string }[];
    };
    osProfile?: {
      computerName?: string;
      adminUsername?: string;
      adminPassword?: string;
      customData?: string;
      linuxConfiguration?: { ssh?: { publicKeys?: { path: string; keyData: string }[] } };
      windowsConfiguration?: object;
    };
    networkProfile?: {
      networkApiVersion?: string;
      networkInterfaceConfigurations?: Named<{
        primary?: boolean;
        enableAcceleratedNetworking?: boolean;
        networkSecurityGroup?: object;
        ipConfigurations: IpConfiguration[];
      }>[];
    };
  };
}

export function armError(status: number, code: string, message: string): Reply {
  return { status, body: { error: { code, message } } };
}

export function reject(status: number, code: string, message: string): never {
  throw new Rejection(armError(status, code, message));
}

function sku(name: string, capabilities: Record<string, string>, restrictions: object[] = []) {
  return {
    resourceType: 'virtualMachines',
    name,
    family: name === 'Standard_D2s_v5' ? 'standardDSv5Family' : 'standardOtherFamily',
    locations: [REGION],
    locationInfo: [{ location: REGION, zones: ['1', '2', '3'] }],
    capabilities: Object.entries({
      CpuArchitectureType: 'x64',
      HyperVGenerations: 'V1,V2',
      PremiumIO: 'True',
      EphemeralOSDiskSupported: 'True',
      AcceleratedNetworkingEnabled: 'True',
      MaxNetworkInterfaces: '2',
      ...capabilities,
    }).map(([name, value]) => ({
      name,
      value,
    })),
    restrictions,
  };
}

export const SKUS = [
  { resourceType: 'disks', name: 'Premium_LRS', locations: [REGION] },
  sku('Standard_D2s_v5', { vCPUs: '2', vCPUsAvailable: '2', MemoryGB: '8', EphemeralOSDiskSupported: 'False' }),
  sku('Standard_A2_v2', { vCPUs: '2', MemoryGB: '4', PremiumIO: 'False', HyperVGenerations: 'V1' }),
  sku('Standard_B1ls', {
    vCPUs: '1',
    MemoryGB: '0.5',
    LowPriorityCapable: 'False',
    AcceleratedNetworkingEnabled: 'False',
  }),
  sku('Standard_E8-2s_v5', { vCPUs: '8', vCPUsAvailable: '2', MemoryGB: '64' }),
  sku('Standard_D4ps_v5', { vCPUs: '4', MemoryGB: '16', CpuArchitectureType: 'Arm64' }),
  sku('Standard_NC24ads_A100_v4', { vCPUs: '24', MemoryGB: '220', GPUs: '1' }, [
    { type: 'Zone', reasonCode: 'NotAvailableForSubscription', restrictionInfo: { zones: ['3'] } },
  ]),
];

export const PRICES = (
  [
    ['Virtual Machines Dsv5 Series Windows', 'Standard_D2s_v5', 0.207],
    ['Virtual Machines Dsv5 Series', 'Standard_D2s_v5 Low Priority', 0.023],
    ['Dsv5 Series Cloud Services', 'Standard_D2s_v5', 0.21],
    ['Virtual Machines Dsv5 Series Windows', 'Standard_D2s_v5 Spot', 0.04],
    ['Virtual Machines Dsv5 Series', 'Standard_D2s_v5 Spot', 0.018],
    ['Virtual Machines Dsv5 Series', 'Standard_D2s_v5', 0.115],
    ['Virtual Machines NCads A100 v4 Srs Win', 'Standard_NC24ads_A100_v4', 5.879],
    ['Virtual Machines NCads A100 v4 Series Linux', 'Standard_NC24ads_A100_v4', 4.775],
  ] as const
).map(([productName, skuName, retailPrice]) => ({
  armSkuName: skuName.split(' ')[0],
  productName,
  skuName,
  retailPrice,
  currencyCode: 'USD',
  unitOfMeasure: '1 Hour',
}));

function demand(condition: unknown, message: string, code = 'InvalidParameter'): asserts condition {
  if (!condition) reject(400, code, message);
}

function checkOs({ osProfile: os }: VmBody['properties'], windows: boolean) {
  demand(os?.adminUsername && os.computerName, "Required parameter 'osProfile' is missing (null).");
  demand(!/^(admin|root|user|administrator)$/.test(os.adminUsername), 'The Admin Username specified is not allowed.');
  demand(Buffer.from(os.customData ?? '', 'base64').length <= 65_535, 'Custom data is too long.');
  demand(
    !(windows ? os.linuxConfiguration : os.windowsConfiguration),
    'The OS configuration does not match the image.',
  );
  demand(
    os.computerName.length <= (windows ? 15 : 64) && /^(?!\d+$)[a-z0-9-]+$/i.test(os.computerName),
    'Bad computer name.',
  );
  if (windows) {
    const password = os.adminPassword ?? '';
    const classes = [/[a-z]/, /[A-Z]/, /\d/, /[\W_]/].filter((kind) => kind.test(password));
    demand(classes.length >= 3 && password.length >= 8 && password.length <= 123, 'The password is too simple.');
    return;
  }
  const [key] = os.linuxConfiguration?.ssh?.publicKeys ?? [];
  demand(/^ssh-(rsa|ed25519) \S{60}/.test(key?.keyData ?? ''), 'linuxConfiguration.ssh.publicKeys.keyData is invalid.');
  demand(
    key?.path === `/home/${os.adminUsername}/.ssh/authorized_keys`,
    'Destination path for SSH public keys is limited.',
  );
}

function checkNetwork({ networkProfile }: VmBody['properties']) {
  const interfaces = networkProfile?.networkInterfaceConfigurations ?? [];
  demand(interfaces.length, 'The VM must have at least one network interface.');
  demand(/^(2020-11-01|2022-11-01)$/.test(networkProfile?.networkApiVersion ?? ''), 'networkApiVersion is missing.');
  const primaries = interfaces.filter(({ properties }) => properties.primary);
  demand(interfaces.length === 1 || primaries.length === 1, 'One interface must be primary.');
  for (const { properties } of interfaces.flatMap((nic) => nic.properties.ipConfigurations)) {
    const id = properties.subnet?.id ?? '';
    demand(SUBNETS.includes(id), `Resource ${id} was not found.`, 'InvalidResourceReference');
  }
}

function checkSize({ hardwareProfile, storageProfile, networkProfile }: VmBody['properties'], urn: string) {
  const size = SKUS.find(({ name }) => name === hardwareProfile?.vmSize) as ReturnType<typeof sku>;
  const has = Object.fromEntries(size.capabilities.map(({ name, value }) => [name, value]));
  const { diskSizeGB = IMAGE_GIB, diffDiskSettings, managedDisk } = storageProfile?.osDisk ?? {};
  if (diskSizeGB < IMAGE_GIB) {
    const message = `The specified disk size ${diskSizeGB} GB is smaller than the size of the corresponding disk in the VM image: ${IMAGE_GIB} GB.`;
    reject(409, 'OperationNotAllowed', message);
  }
  if (diffDiskSettings && has.EphemeralOSDiskSupported === 'False') {
    reject(409, 'NotSupported', `Ephemeral OS disk is not supported for VM size ${size.name}.`);
  }
  demand(has.PremiumIO === 'True' || !managedDisk?.storageAccountType?.startsWith('Premium'), 'No premium storage.');
  demand(has.CpuArchitectureType === architectureOf(urn), `${size.name} has another architecture.`, 'BadRequest');
  const accelerated = networkProfile?.networkInterfaceConfigurations?.some(
    (nic) => nic.properties.enableAcceleratedNetworking,
  );
  demand(
    !accelerated || has.AcceleratedNetworkingEnabled === 'True',
    `${size.name} is not compatible.`,
    'VMSizeIsNotPermittedToEnableAcceleratedNetworking',
  );
}

/** Refuses what Azure refuses before it accepts a VM. */
export function checkVm(name: string, { location, zones = [], tags = {}, plan, properties }: VmBody) {
  demand(/^[a-z0-9]([\w.-]{0,62}\w)?$/i.test(name), `The entity name '${name}' is invalid.`);
  demand(location === REGION, `The location '${location}' is not available.`, 'LocationNotAvailableForResourceType');
  demand(zones.length <= 1 && zones.every((zone) => /^[123]$/.test(zone)), 'Bad zones.', 'InvalidAvailabilityZone');
  demand(Object.keys(tags).length <= 50, 'Too many tags.', 'InvalidTag');
  for (const [key, value] of Object.entries(tags)) {
    demand(
      /^[^<>%&\\?/]{1,512}$/.test(key) && value.length <= 256,
      `Tag '${key}' is invalid.`,
      'InvalidTagNameCharacters',
    );
  }
  const size = properties.hardwareProfile?.vmSize;
  demand(
    SKUS.some((known) => known.name === size),
    `The value ${size} provided for the VM size is not valid.`,
  );
  const spot = properties.priority === 'Spot';
  demand(spot || !properties.evictionPolicy, 'Eviction policy can be set only on Azure Spot Virtual Machines.');
  demand(!spot || !properties.capacityReservation, 'Spot VMs cannot use a capacity reservation.');
  const { imageReference: image = {}, osDisk } = properties.storageProfile ?? {};
  const urn = `${image.publisher}:${image.offer}:${image.sku}`;
  if (!IMAGES.includes(urn)) reject(404, 'PlatformImageNotFound', `The platform image '${urn}' is not available.`);
  demand(
    image.publisher !== 'resf' || `${plan?.publisher}:${plan?.product}:${plan?.name}` === urn,
    'Creating a virtual machine from Marketplace image requires Plan information in the request.',
    'VMMarketplaceInvalidInput',
  );
  demand(!osDisk?.diffDiskSettings || osDisk.caching === 'ReadOnly', 'An ephemeral disk needs ReadOnly caching.');
  checkSize(properties, urn);
  checkOs(properties, urn.includes('Windows'));
  checkNetwork(properties);
}
