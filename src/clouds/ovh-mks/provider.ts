import type { ProviderContext } from '../definition.js';
import { asCloudError, CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import { launchOnce } from '../kit/launch.js';
import { Ovh } from '../ovh/client.js';
import { unlessMissing } from '../ovh/errors.js';
import { memoryOf, traitsOf } from '../ovh/flavors.js';
import { lifecycle } from '../ovh/lifecycle.js';
import type { Call, Provider } from '../provider.js';
import { check } from './check.js';
import type { MksSettings } from './definition.js';
import {
  type KubeFlavor,
  type KubeNode,
  type MksRequest,
  type NodePool,
  ownerOf,
  prepare,
  presumedOwner,
  toInstance,
} from './node-pools.js';

const FLAVORS_LIFETIME_MS = 300_000;

function isAboutZones(error: unknown): error is CloudError {
  return (
    error instanceof CloudError && error.kind === 'invalid' && /availability ?zone|multi-?zone/i.test(error.message)
  );
}

/** `hints` holds what earlier launches have learned about the cluster. */
async function createPool(
  ovh: Ovh,
  path: string,
  { body }: MksRequest,
  hints: { singleZone: boolean },
  call: Call,
): Promise<NodePool> {
  const availabilityZones = hints.singleZone ? undefined : body.availabilityZones;
  try {
    return await ovh.post(path, { ...body, availabilityZones }, call);
  } catch (error) {
    if (!isAboutZones(error)) throw error;
    // A single-zone cluster refuses the field. The core repeats a throttled launch at once, under a new deadline.
    hints.singleZone = !!availabilityZones;
    if (hints.singleZone) throw new CloudError('throttled', error.code, error.message, { retryAfterMs: 0 });
    throw new CloudError('invalid', error.code, error.message, {
      remedy: 'Set `zones` to zones of the cluster, such as eu-west-par-a',
    });
  }
}

export function createMksProvider(context: ProviderContext<MksSettings>): Provider<MksRequest, MksSettings> {
  const { cluster } = context;
  const ovh = new Ovh(context);
  const kube = `/kube/${context.provisioner.settings.kubeId}`;
  const path = `${kube}/nodepool`;
  const hints = { singleZone: false };
  const cache = new Cache<KubeFlavor[]>(context.clock, () => FLAVORS_LIFETIME_MS);
  const flavors = (call: Call): Promise<KubeFlavor[]> => cache.get('', () => ovh.list(`${kube}/flavors`, call));
  return {
    traits: { maxBatch: 1, maxParallel: 4, replay: 'never' },
    prepare,
    launch: (request, call) =>
      launchOnce(call, async (watched) => {
        try {
          const pool = await createPool(ovh, path, request, hints, watched);
          return pool.id ? { kind: 'done', instances: [toInstance(pool, request.owner, [])] } : { kind: 'unknown' };
        } catch (thrown) {
          const error = asCloudError(thrown);
          // The name is this launch's alone, so if it is taken, the launch has happened.
          if (/already (exists|used)/i.test(error.message)) return { kind: 'unknown', error };
          throw error;
        }
      }),
    ...lifecycle(ovh, context.clock, {
      path,
      async list(call) {
        const pools = await ovh.list<NodePool>(path, call);
        const nodes = pools.length ? await ovh.list<KubeNode>(`${kube}/node`, call) : [];
        return pools.flatMap((pool) => {
          const owner = ownerOf(pool, cluster);
          return owner ? [toInstance(pool, owner, nodes)] : [];
        });
      },
      async get(ref, call) {
        const poolPath = `${path}/${encodeURIComponent(ref)}`;
        const pool = await unlessMissing(ovh.get<NodePool>(poolPath, call));
        if (pool) {
          const nodes = await unlessMissing(ovh.list<KubeNode>(`${poolPath}/nodes`, call));
          return toInstance(pool, presumedOwner(pool, cluster), nodes ?? []);
        }
        // A wrong `kubeId` gives the same 404, and makes this throw. And a pool is not gone until its node is.
        const nodes = await ovh.list<KubeNode>(`${kube}/node`, call);
        const going = nodes.some(({ nodePoolId, status }) => nodePoolId === ref && status === 'DELETING');
        return going ? { id: ref, ref, state: 'going', owner: presumedOwner({}, cluster) } : undefined;
      },
    }),
    async catalog(_, call) {
      const types = (await flavors(call)).map(({ name, vCPUs, ram, gpus = 0 }) => ({
        ...traitsOf(name),
        cpu: vCPUs,
        memory: memoryOf(name, ram),
        gpu: gpus,
      }));
      return { types };
    },
    check: (machines, call) => check(ovh, kube, machines, call),
  };
}
