import type { Call, Instance } from '../provider.js';
import type { OciApi } from './api.js';

/** An instance's record holds no address. These are found in bulk, once, since a primary address doesn't change. */
export class Addresses {
  readonly #known = new Map<string, string>();

  constructor(private readonly api: OciApi) {}

  /** An address that can't be had is left out, and asked for next time. `check` says why. */
  async fill(instances: Instance[], call: Call): Promise<Instance[]> {
    const wanted = instances.filter(({ id, state }) => state === 'running' && !this.#known.has(id));
    if (wanted.length > 0) await this.#learn(new Set(wanted.map(({ id }) => id)), call).catch(() => undefined);
    return instances.map((instance) => ({ ...instance, address: this.#known.get(instance.id) }));
  }

  keepOnly(instances: Instance[]): void {
    const alive = new Set(instances.filter(({ state }) => state !== 'gone').map(({ id }) => id));
    for (const id of this.#known.keys()) if (!alive.has(id)) this.#known.delete(id);
  }

  async #learn(ids: Set<string>, call: Call): Promise<void> {
    const { api } = this;
    const query = {
      compartmentId: api.compartmentId,
      instanceId: ids.size === 1 ? [...ids][0] : undefined,
      limit: 1000,
    };
    const attachments = await api.all(call, ({ compute }, page) => compute.listVnicAttachments({ ...query, page }));
    // The oldest attachment is the primary one, and here it is set last.
    const primary = new Map(
      attachments
        .filter(({ instanceId, lifecycleState }) => ids.has(instanceId) && lifecycleState === 'ATTACHED')
        .sort((a, b) => new Date(b.timeCreated).getTime() - new Date(a.timeCreated).getTime())
        .map((attachment) => [attachment.instanceId, attachment]),
    );
    const owners = new Map([...primary.values()].map(({ vnicId, instanceId }) => [vnicId, instanceId]));
    const scopes =
      owners.size === 1
        ? [{ vnicId: [...owners.keys()][0] }]
        : [...new Set([...primary.values()].map(({ subnetId }) => subnetId))].map((subnetId) => ({ subnetId }));
    for (const scope of scopes) {
      const ips = await api.all(call, ({ network }, page) => network.listPrivateIps({ ...scope, limit: 1000, page }));
      for (const { vnicId, ipAddress, isPrimary } of ips) {
        const id = owners.get(vnicId);
        if (id && ipAddress && isPrimary) this.#known.set(id, ipAddress);
      }
    }
  }
}
