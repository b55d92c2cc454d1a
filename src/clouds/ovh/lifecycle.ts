import { eachRef, rethrow, tryEachRef } from '../kit/calls.js';
import type { Call, Instance, Missing, Ownership, Provider } from '../provider.js';
import type { Ovh } from './client.js';
import { unlessMissing } from './errors.js';

/** Instances, or node pools: things at `path` that have no idempotency key. */
export interface Collection {
  path: string;
  list(call: Call): Promise<Instance[]>;
  /** Undefined when it is not found. */
  get(ref: string, call: Call): Promise<Instance | undefined>;
}

/** All but `launch`, which both of OVHcloud's adapters do alike. */
export function lifecycle(
  ovh: Ovh,
  collection: Collection,
): Pick<Provider<{ owner: Ownership }>, 'follow' | 'list' | 'describe' | 'remove'> {
  // Of one that this process knows OVHcloud to be deleting, "not found" is no lag.
  const deleted = new Set<string>();
  const list = (call: Call): Promise<Instance[]> => collection.list(call).catch(rethrow);

  async function remove(ref: string, call: Call): Promise<Missing | 'going'> {
    const instance = await collection.get(ref, call);
    if (!instance || instance.state === 'gone') return deleted.delete(ref) || instance ? 'gone' : 'absent';
    if (instance.state !== 'going')
      await unlessMissing(ovh.delete(`${collection.path}/${encodeURIComponent(ref)}`, call));
    deleted.add(ref);
    return 'going';
  }

  return {
    async follow({ owner: { ledger, launch } }, _handle, call) {
      const instances = (await list(call)).filter(({ owner }) => owner.ledger === ledger && owner.launch === launch);
      return instances.length ? { kind: 'done', instances } : { kind: 'unknown' };
    },
    async *list(call) {
      yield* await list(call);
    },
    describe: (refs, call) =>
      eachRef<Instance | Missing>(refs, async (ref) => {
        const instance = (await collection.get(ref, call)) ?? 'absent';
        return instance !== 'absent' && instance.state === 'gone' ? 'gone' : instance;
      }),
    remove: (refs, call) => tryEachRef(refs, (ref) => remove(ref, call)),
  };
}
