import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  type InstanceErrorInfoSchema,
  type InstanceSchema,
  type NodeGroupSchema,
  InstanceStatus_State as State,
} from '../../../api/grpc/gen/clusterautoscaler/externalgrpc_pb.js';
import type { Config, Pool } from '../../../config/types.js';
import { MusterError } from '../../../model/errors.js';
import { isServing, serving, stateOf } from '../../../model/node.js';
import { type Edit, headroomOf, type Member, type PoolState, type View } from '../../../service/host.js';
import type { Caller } from '../../../service/muster.js';
import { launchObstacle } from '../../launch-obstacle.js';
import { endedNodes, indexByKey, keyOf } from '../identity.js';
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

function errorOf(state: PoolState, node: Member): MessageInitShape<typeof InstanceErrorInfoSchema> | undefined {
  const { code, message } = launchObstacle(state, node) ?? {};
  const instanceErrorClass = code === 'capacity' || code === 'quota' ? OUT_OF_RESOURCES : OTHER_ERROR;
  return code ? { errorCode: code, errorMessage: message, instanceErrorClass } : undefined;
}

export async function listInstances(view: View, state: PoolState): Promise<MessageInitShape<typeof InstanceSchema>[]> {
  const idOf = await readInstanceIds(view);
  // The autoscaler deletes each instance that has an error, and one that `minNodes` holds would only be made again.
  let deletable = serving(state.counts) - state.pool.minNodes;
  return (await view.liveNodes([state.pool.name])).map((node) => {
    const instanceState = !isServing(node)
      ? State.DELETING
      : stateOf(node) === 'pending'
        ? State.CREATING
        : State.RUNNING;
    const errorInfo = node.phase === 'waiting' && deletable > 0 ? errorOf(state, node) : undefined;
    if (errorInfo) deletable--;
    return { id: idOf(node), status: { instanceState, errorInfo } };
  });
}

/** A node that has already gone counts as deleted. An id that no node of the pool has or had is refused. */
export async function deleteNodes(edit: Edit, pool: Pool, providerIds: readonly string[]): Promise<void> {
  const live = indexByKey(await edit.liveNodes([pool.name]));
  const keys = providerIds.map(keyOf);
  const others = keys.filter((key) => !live.has(key));
  const ended = await endedNodes(edit, others);
  const stranger = others.find((key) => ended.get(key)?.pool !== pool.name);
  if (stranger !== undefined) {
    throw new MusterError('node_not_found', `${JSON.stringify(stranger)} is not a node of the group ${pool.name}`);
  }
  await edit.deleteNodes(pool, [...new Set(keys.flatMap((key) => live.get(key) ?? []))], AUTOSCALER.name);
}

/** Cancels nodes that have no instance yet, and never one that has. */
export async function cancelNodes(edit: Edit, pool: Pool, count: number): Promise<void> {
  const open = (await edit.liveNodes([pool.name])).filter((node) => stateOf(node) === 'pending' && !node.instance);
  if (open.length < count) {
    const message = `The group ${pool.name} has ${open.length} node(s) without an instance, so ${count} can't be cancelled`;
    throw new MusterError('wrong_state', message);
  }
  open.sort((a, b) => Number(a.phase !== 'waiting') - Number(b.phase !== 'waiting'));
  await edit.shrinkBy(pool, open.slice(0, count), AUTOSCALER.name);
}
