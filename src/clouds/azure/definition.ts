import type { Fault } from '../../config/faults.js';
import type { Machine } from '../../config/types.js';
import type { CloudDefinition } from '../definition.js';
import { TAGS } from '../provider.js';
import { type AzureSettings, schema } from './settings.js';

const MAX_USER_TAGS = 50 - Object.keys(TAGS).length;

export const USER_DATA = {
  linux: { format: 'cloud-config', maxBytes: 65_535, gzip: true },
  windows: { format: 'powershell', maxBytes: 65_535, gzip: false },
} as const;

function checkMachine({ tags, market, settings }: Machine<AzureSettings>): Fault[] {
  const faults: Fault[] = [];
  const seen = new Set<string>(Object.values(TAGS));
  for (const [key, value] of Object.entries(tags)) {
    const path = ['tags', key];
    if (!/^[^<>%&\\?/]{1,512}$/.test(key) || value.length > 256) {
      faults.push({ path, message: 'Azure takes a name of up to 512 characters without <>%&\\?/, and a value of 256' });
    }
    if (seen.has(key.toLowerCase())) faults.push({ path, message: 'repeats another tag, since Azure ignores case' });
    seen.add(key.toLowerCase());
  }
  if (Object.keys(tags).length > MAX_USER_TAGS) {
    faults.push({ path: ['tags'], message: `Azure leaves room for ${MAX_USER_TAGS} tags beside Muster's own` });
  }
  if (market === 'spot' && settings.reservation) {
    faults.push({
      path: ['reservation'],
      message: "a spot VM can't use a capacity reservation",
      remedy: 'Set `reservation` only on the on-demand machines',
    });
  }
  return faults;
}

export const azure: CloudDefinition<AzureSettings> = {
  name: 'azure',
  schema,
  machineKeys: [
    'image',
    'zones',
    'subnet',
    'sshPublicKey',
    'adminUsername',
    'rootDisk',
    'securityGroup',
    'identity',
    'publicAddress',
    'placement',
    'reservation',
    'accelerators',
    'networkInterfaces',
  ],
  locationKeys: ['subscription', 'resourceGroup', 'region'],
  hasPrices: true,
  hasSpot: true,
  protectedExtra: [
    'name',
    'location',
    'zones',
    'tags',
    'userData',
    'osProfile.customData',
    'osProfile.adminPassword',
    // Caps are counted by type and market, and the rest would let something outlive its slot.
    'hardwareProfile.vmSize',
    'priority',
    'evictionPolicy',
    'storageProfile.osDisk.name',
    'storageProfile.osDisk.deleteOption',
    'networkProfile.networkInterfaces',
    'networkProfile.networkInterfaceConfigurations',
  ],
  userData: USER_DATA,
  // A launch also writes an interface, and Network allows 1,000 writes in five minutes.
  rateLimits: {
    launch: { burst: 200, perSecond: 3 },
    read: { burst: 250, perSecond: 20 },
    list: { burst: 100, perSecond: 4 },
    delete: { burst: 200, perSecond: 3 },
  },
  starter: {
    type: 'Standard_D2s_v5',
    provisioner: `subscription: 00000000-0000-0000-0000-000000000000  # az account show --query id
resourceGroup: muster  # it must exist
region: westeurope
image: Canonical:ubuntu-24_04-lts:server:latest
subnet: muster-vnet/nodes  # NETWORK/SUBNET in that group, or a resource id
sshPublicKey: ssh-ed25519 AAAA  # paste yours, or write { file: id_ed25519.pub }
# Without auth, Muster signs in as the Azure SDK does: environment, managed identity, then az login.
# auth: { tenantId: …, clientId: …, clientSecret: { env: AZURE_CLIENT_SECRET } }
`,
  },
  zones: (settings) => settings.zones ?? [settings.region],
  checkMachine,
  load: async (context) => (await import('./provider.js')).createAzureProvider(context),
};
