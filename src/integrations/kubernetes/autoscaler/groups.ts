import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type InstanceErrorInfoSchema,
  type InstanceSchema,
  type NodeGroupSchema,
  InstanceStatus_State as State,
} from '../../../api/grpc/gen/clusterautoscaler/externalgrpc_pb.js';
import type { Config, Pool } from '../../../config/types.js';
import { headroomOf } from '../../../fleet/admission.js';
import { nextProbeAt } from '../../../fleet/boot-brake.js';
import type { PoolState } from '../../../fleet/pool-state.js';
import { retire } from '../../../fleet/retire.js';
import type { Tx } from '../../../ledger/ledger.js';
import { nodesIn } from '../../../ledger/nodes.js';
import type { Node } from '../../../ledger/schema.js';
import type { Db } from '../../../ledger/sql.js';
import { MusterError } from '../../../model/errors.js';
import { serving } from '../../../model/size.js';
import type { Caller } from '../../../service/muster.js';
import { endedNodes, indexByKey, keyOf, liveNodes } from '../identity.js';
import { KEY } from '../settings.js';
import { readInstanceIds } from './directory.js';

export const AUTOSCALER: Caller = { name: 'cluster-autoscaler', role: 'scheduler', integration: KEY };

const OUT_OF_RESOURCES = 1;
const OTHER_ERROR = 99;

export function groupPools(config: Config): Pool[] {
  return [...config.pools.values()].filter((pool) => pool.owner === KEY);
}

export function groupPool(config: Config, id: string): Pool {
  const pool = config.pools.get(id);
  if (pool?.owner === KEY) return pool;
  throw new MusterError('pool_not_found', `There is no node group ${JSON.stringify(id)}`);
}

/** `maxSize` is what every cap allows now, so that the autoscaler turns to another group rather than being refused. */
export function presentGroup(state: PoolState): MessageInitShape<typeof NodeGroupSchema> {
  const { name, minNodes, maxNodes } = state.pool;
  const maxSize = Math.max(minNodes, Math.min(maxNodes, serving(state.counts) + headroomOf(state).granted));
  return { id: name, minSize: minNodes, maxSize, debug: `Muster pool ${name} (${minNodes} to ${maxNodes} nodes)` };
}

/** Why a node that is not yet launched won't be soon. Told this, the autoscaler cancels it and tries another group. */
function obstacle(
  config: Config,
  state: PoolState,
  node: Node,
  now: number,
): MessageInitShape<typeof InstanceErrorInfoSchema> | undefined {
  const other = (errorCode: string, errorMessage: string): ReturnType<typeof obstacle> => ({
    errorCode,
    errorMessage,
    instanceErrorClass: OTHER_ERROR,
  });
  if (state.pauses.covers({ pool: node.pool })) return other('paused', `The pool ${node.pool} is paused`);
  if ((nextProbeAt(state, config.timing) ?? now) > now) {
    return other('boot_failing', `Nodes keep failing to boot. ${state.row.bootFailure}`);
  }
  // A message outlasts its cause until the launch is sealed.
  const option = state.options.find(({ machine }) => machine.key === node.machine);
  if (node.message === null || (option && !option.blocked)) return undefined;
  const kind = state.benches.find((bench) => bench.machine === node.machine && bench.until > now)?.kind;
  if (kind !== 'capacity' && kind !== 'quota') return other(kind ?? 'blocked', node.message);
  return { errorCode: kind, errorMessage: node.message, instanceErrorClass: OUT_OF_RESOURCES };
}

export async function listInstances(
  db: Db,
  config: Config,
  state: PoolState,
  now: number,
): Promise<MessageInitShape<typeof InstanceSchema>[]> {
  const idOf = await readInstanceIds(db);
  return (await liveNodes(db, state.pool.name)).map((node) => {
    const going = node.bucket === 'leaving' || node.bucket === 'terminating';
    const instanceState = going ? State.DELETING : node.state === 'pending' ? State.CREATING : State.RUNNING;
    const errorInfo = node.bucket === 'waiting' ? obstacle(config, state, node, now) : undefined;
    return { id: idOf(node), status: { instanceState, errorInfo } };
  });
}

/** Refuses an id that no node of the pool has or had. It may read the whole history, so it stays out of writes. */
export async function checkMembers(db: Db, pool: Pool, providerIds: readonly string[]): Promise<void> {
  const live = indexByKey(await liveNodes(db, pool.name));
  const others = providerIds.map(keyOf).filter((key) => !live.has(key));
  const ended = await endedNodes(db, others);
  const stranger = others.find((key) => ended.get(key)?.pool !== pool.name);
  if (stranger !== undefined) {
    throw new MusterError('node_not_found', `${JSON.stringify(stranger)} is not a node of the group ${pool.name}`);
  }
}

/** A node that has already gone counts as deleted. */
export async function deleteNodes(tx: Tx, pool: Pool, providerIds: readonly string[]): Promise<void> {
  const live = indexByKey((await liveNodes(tx, pool.name)).reverse());
  const nodes = new Set(providerIds.flatMap((id) => live.get(keyOf(id)) ?? []));
  await retire(tx, pool, [...nodes], { reason: 'deleted', size: 'lower', actor: AUTOSCALER.name });
}

/** Cancels nodes that have no instance yet, and never one that has. */
export async function cancelNodes(tx: Tx, pool: Pool, count: number): Promise<void> {
  const open = (await nodesIn(tx, ['waiting', 'booting'], pool.name)).filter((node) => node.instanceId === null);
  if (open.length < count) {
    const message = `The group ${pool.name} has ${open.length} node(s) without an instance, so ${count} can't be cancelled`;
    throw new MusterError('wrong_state', message);
  }
  await retire(tx, pool, open.slice(0, count), { reason: 'resized', size: 'lower', actor: AUTOSCALER.name });
}
