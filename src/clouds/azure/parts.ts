import { asCloudError, type CloudError } from '../errors.js';
import { collect, tryEachRef } from '../kit/calls.js';
import { timeSlice } from '../kit/slice.js';
import type { Call } from '../provider.js';
import { readOwner } from '../requests.js';
import type { Azure } from './client.js';
import { unlessMissing } from './errors.js';
import { NETWORK_API } from './instances.js';
import { NAME_PREFIX, vmName } from './request.js';

const DISK_API = 'api-version=2025-01-02';

/** For this long Azure keeps a failed VM's interface from being deleted. */
const RESERVED_MS = 180_000;

/** Interfaces come before addresses, which can't be deleted while an interface holds them. */
const PARTS = [
  { type: 'microsoft.compute/disks', suffix: 'os', api: DISK_API },
  { type: 'microsoft.compute/disks', suffix: 'data', api: DISK_API },
  { type: 'microsoft.network/networkinterfaces', suffix: 'nic', api: NETWORK_API },
  { type: 'microsoft.network/publicipaddresses', suffix: 'ip', api: NETWORK_API },
];

export interface Resource {
  id: string;
  name: string;
  type: string;
  tags?: Record<string, string>;
  createdTime?: string;
}

/** Azure may lengthen the names that it was given, so parts are searched for. */
export async function searchGroup(azure: Azure, group: string, call: Call): Promise<Resource[]> {
  const filter = encodeURIComponent(`substringof('${NAME_PREFIX}', name)`);
  const path = `${azure.groupPath(group)}/resources?api-version=2021-04-01&$expand=createdTime&$filter=${filter}`;
  return (await unlessMissing(collect(azure.pages<Resource>(path, call)))) ?? [];
}

/** Azure deletes a VM's parts with it, but a creation that failed half-way can leave some that were never attached. */
export class Parts {
  /** A process that has just started does not know what the last one left. */
  #sweepAt: number;

  constructor(private readonly azure: Azure) {
    this.#sweepAt = azure.context.clock.now() + RESERVED_MS;
  }

  /**
   * Deletes the parts of a VM that is gone. True once its slot need not wait for them. An interface that Azure has
   * reserved is left to `sweep`: waiting would outlast the rest of the zone that had no room, and it would be tried again.
   */
  async clear(name: string, found: Resource[], call: Call): Promise<boolean> {
    const own = found.filter((part) => part.name.startsWith(`${name}-`));
    for (const { type, suffix, api } of PARTS) {
      const parts = own.filter((part) => part.type.toLowerCase() === type && part.name.startsWith(`${name}-${suffix}`));
      let going = false;
      for (const { id } of parts) {
        if (api === NETWORK_API) await call.permit('network');
        try {
          const answer = await unlessMissing(this.azure.request('delete', `${encodeURI(id)}?${api}`, call, 'remove'));
          going ||= answer?.status === 202;
        } catch (error) {
          if (asCloudError(error).code !== 'NicReservedForAnotherVm') throw error;
          this.#sweepLater();
          return true;
        }
      }
      if (going) return false;
    }
    return true;
  }

  /** When it is due, deletes this cluster's interfaces and addresses that have outlived their VMs. It never throws. */
  async sweep(call: Call): Promise<void> {
    const { context, settings } = this.azure;
    if (context.clock.now() < this.#sweepAt) return;
    this.#sweepAt = Number.POSITIVE_INFINITY;
    const found = await searchGroup(this.azure, settings.resourceGroup, call).catch(() => undefined);
    if (!found) return this.#sweepLater();
    const isOver = timeSlice(context.clock);
    const results: Map<string, boolean | CloudError> = await tryEachRef(
      this.#vanished(found),
      async (name) => !isOver() && this.clear(name, found, call),
    );
    if ([...results.values()].includes(false)) this.#sweepAt = context.clock.now();
    else if ([...results.values()].some((result) => result !== true)) this.#sweepLater();
  }

  /** The listing can lag, but Azure refuses to delete a part that a VM holds, and a VM takes its parts at once. */
  #vanished(found: Resource[]): string[] {
    const { cluster, clock } = this.azure.context;
    const names = new Set(found.map(({ name }) => name));
    return found.flatMap(({ type, tags = {}, createdTime = '' }) => {
      const owner = type.toLowerCase().startsWith('microsoft.network/') ? readOwner(tags, cluster) : undefined;
      if (!owner || names.has(vmName(owner))) return [];
      if (!(clock.now() - Date.parse(createdTime) < RESERVED_MS)) return [vmName(owner)];
      this.#sweepLater();
      return [];
    });
  }

  #sweepLater(): void {
    this.#sweepAt = Math.min(this.#sweepAt, this.azure.context.clock.now() + RESERVED_MS);
  }
}
