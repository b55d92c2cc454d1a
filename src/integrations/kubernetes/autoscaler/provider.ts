import { durationFromMs, durationMs } from '@bufbuild/protobuf/wkt';
import type { ServiceImpl } from '@connectrpc/connect';
import type { CloudProvider } from '../../../api/grpc/gen/clusterautoscaler/externalgrpc_pb.js';
import type { Config, Pool } from '../../../config/types.js';
import { type PoolState, readPoolState } from '../../../fleet/pool-state.js';
import type { Tx } from '../../../ledger/ledger.js';
import type { Db } from '../../../ledger/sql.js';
import { MusterError } from '../../../model/errors.js';
import { serving } from '../../../model/size.js';
import { fromMicros } from '../../../model/units.js';
import type { Muster } from '../../../service/muster.js';
import { POOL_LABEL } from '../labels.js';
import { KEY, settingsOf } from '../settings.js';
import type { Directory } from './directory.js';
import {
  AUTOSCALER,
  cancelNodes,
  checkMembers,
  deleteNodes,
  groupPool,
  groupPools,
  listInstances,
  presentGroup,
} from './groups.js';
import { hoursOf, machinePrice, podPrice } from './prices.js';
import { templateOf } from './template.js';

/** Every answer comes from the ledger, since the autoscaler waits only 5 s. */
export function createProvider(muster: Muster, directory: Directory): ServiceImpl<typeof CloudProvider> {
  const { ledger, configs, clock } = muster.core;

  const reading = <T>(fn: (config: Config, db: Db) => T | Promise<T>): Promise<T> =>
    ledger.read(async (db) => fn((await configs.current(db)).config, db));

  const withGroup = <T>(id: string, fn: (state: PoolState, config: Config, db: Db) => T | Promise<T>): Promise<T> =>
    reading(async (config, db) => fn(await readPoolState(db, config, groupPool(config, id), clock.now()), config, db));

  const allGroups = (): Promise<PoolState[]> =>
    reading(async (config, db) => {
      const states: PoolState[] = [];
      for (const pool of groupPools(config)) states.push(await readPoolState(db, config, pool, clock.now()));
      return states;
    });

  const gpuLabel = (): Promise<string> => reading((config) => settingsOf(config)?.autoscaler?.gpuLabel ?? '');

  async function changeGroup(id: string, change: (tx: Tx, pool: Pool) => Promise<void>): Promise<object> {
    await ledger.write(async (tx) => change(tx, groupPool((await configs.current(tx)).config, id)));
    return {};
  }

  return {
    nodeGroups: async () => ({ nodeGroups: (await allGroups()).map(presentGroup) }),

    async nodeGroupForNode({ node: { providerId = '', name = '' } = {} }) {
      const node = await directory.find(providerId);
      if (!node || configs.latest.config.pools.get(node.pool)?.owner !== KEY) return { nodeGroup: {} };
      // For an instance that has no Node, the autoscaler makes one up, and names it by the instance's id.
      if (name !== providerId) await directory.learn(node, providerId);
      return { nodeGroup: await withGroup(node.pool, presentGroup) };
    },

    async pricingNodePrice(request) {
      const hours = hoursOf(request);
      const { providerId = '', labels = {} } = request.node ?? {};
      const node = await directory.find(providerId);
      if (node && node.cost !== null) return { price: fromMicros(node.cost) * hours };
      const group = node?.pool ?? labels[POOL_LABEL];
      if (group === undefined) throw new MusterError('node_not_found', "The node is not one of Muster's");
      return { price: (await withGroup(group, ({ options }) => machinePrice(options, labels))) * hours };
    },

    async pricingPodPrice(request) {
      const options = (await allGroups()).flatMap((state) => state.options);
      return { price: hoursOf(request) * podPrice(options, request.pod ?? request.oldPod) };
    },

    gPULabel: async () => ({ label: await gpuLabel() }),

    async getAvailableGPUTypes() {
      const label = await gpuLabel();
      const withGpus = (await allGroups()).filter(({ options }) => options.some(({ offer }) => offer.gpu));
      return { gpuTypes: Object.fromEntries(withGpus.map(({ pool }) => [pool.labels[label] ?? 'true', {}])) };
    },

    cleanup: () => ({}),

    async refresh() {
      directory.forget();
      await muster.checkReady();
      return {};
    },

    nodeGroupTargetSize: ({ id }) => withGroup(id, ({ counts }) => ({ targetSize: serving(counts) })),

    async nodeGroupIncreaseSize({ id, delta }) {
      if (delta <= 0) throw new MusterError('invalid_argument', `delta must be positive, and is ${delta}`);
      await reading((config) => groupPool(config, id));
      await muster.call('scale', AUTOSCALER, { pool: id, count: delta, allOrNothing: true });
      return {};
    },

    async nodeGroupDeleteNodes({ id, nodes }) {
      const providerIds = nodes.map((node) => node.providerId);
      await reading((config, db) => checkMembers(db, groupPool(config, id), providerIds));
      return changeGroup(id, (tx, pool) => deleteNodes(tx, pool, providerIds));
    },

    nodeGroupDecreaseTargetSize({ id, delta }) {
      if (delta >= 0) throw new MusterError('invalid_argument', `delta must be negative, and is ${delta}`);
      return changeGroup(id, (tx, pool) => cancelNodes(tx, pool, -delta));
    },

    nodeGroupNodes: ({ id }) =>
      withGroup(id, async (state, config, db) => ({ instances: await listInstances(db, config, state, clock.now()) })),

    async nodeGroupTemplateNodeInfo({ id }) {
      const node = await withGroup(id, (state, config) => templateOf(config, state));
      return { node, oldNode: node };
    },

    /** The autoscaler's own defaults, except that it must not give up on a node before Muster does. */
    async nodeGroupGetOptions({ id, defaults: options }) {
      const { registrationTimeout } = await reading((config) => groupPool(config, id));
      if (!options) throw new MusterError('unsupported', 'There are no options but the defaults');
      const { maxNodeProvision: limit, oldMaxNodeProvision: oldLimit } = options;
      if (limit) options.maxNodeProvision = durationFromMs(Math.max(durationMs(limit), registrationTimeout));
      const nanoseconds = BigInt(registrationTimeout) * 1_000_000n;
      if (oldLimit && oldLimit.nanoseconds < nanoseconds) oldLimit.nanoseconds = nanoseconds;
      return { options };
    },
  };
}
