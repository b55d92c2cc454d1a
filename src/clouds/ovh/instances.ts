import { CloudError } from '../errors.js';
import type { Instance, InstanceState, Ownership } from '../provider.js';
import { STOCK_REMEDY } from './errors.js';
import type { Flavor } from './flavors.js';

export interface Server {
  id: string;
  name: string;
  status: string;
  region: string;
  availabilityZone?: string | null;
  /** A listing has the id, and a look-up the whole flavor. */
  flavorId?: string;
  flavor?: Flavor;
  ipAddresses?: { ip: string; type: string; version: number }[];
}

function stateOf(status: string): InstanceState {
  if (status === 'DELETED') return 'gone';
  if (status === 'DELETING') return 'going';
  if (status === 'ERROR') return 'failed';
  if (/^(ACTIVE|MIGRATING|SNAPSHOTTING)$/.test(status)) return 'running';
  // The rest, such as BUILD, REBOOT, RESCUE and UNKNOWN, are neither known to be up nor to be written off.
  return /^(SHUTOFF|STOPPED|SUSPENDED|PAUSED|SHELV|SOFT_DELETED)/.test(status) ? 'stopped' : 'starting';
}

export function toInstance(server: Server, owner: Ownership, flavors: Flavor[] = []): Instance {
  const state = stateOf(server.status);
  const addresses = (server.ipAddresses ?? []).filter(({ version }) => version === 4);
  return {
    id: server.id,
    ref: server.id,
    state,
    owner,
    type: (server.flavor ?? flavors.find(({ id }) => id === server.flavorId))?.name,
    zone: server.availabilityZone ?? server.region,
    // Without a private network, the public address is the only one.
    address: (addresses.find(({ type }) => type === 'private') ?? addresses[0])?.ip,
    publicAddress: addresses.find(({ type }) => type === 'public')?.ip,
    providerId: `openstack:///${server.id}`,
    // The API hides OpenStack's reason, which for a new instance is nearly always that no host had room.
    ...(state === 'failed' && {
      error: new CloudError('capacity', 'ERROR', 'OVHcloud put the instance in ERROR', { remedy: STOCK_REMEDY }),
    }),
  };
}
