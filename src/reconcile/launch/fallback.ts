import type { CloudError } from '../../clouds/errors.js';
import { booking, optionsFor } from '../../fleet/admission.js';
import type { Option, PoolState } from '../../fleet/pool-state.js';
import { putBench } from '../../ledger/brakes.js';
import { appendEvent } from '../../ledger/events.js';
import { type Group, launchById, nodesNotSaying, waitingNodes } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesOfRequest } from '../../ledger/nodes.js';
import type { Launch, Node } from '../../ledger/schema.js';
import { type Db, EVERY_ROW } from '../../ledger/sql.js';
import { type Change, type NodePatch, transition } from '../../ledger/transition.js';
import { type Allocation, allocate, type Cap, usageOf } from '../../model/caps.js';
import { explain, type Site } from '../site.js';

/** Back to waiting, with its slot. */
export const UNLAUNCHED: NodePatch = {
  launchId: null,
  revision: null,
  zone: null,
  instanceId: null,
  ref: null,
  providerId: null,
  address: null,
  launchedAt: null,
  relaunch: 0,
  removeAt: null,
  removals: 0,
  drifted: 0,
  keyHash: null,
  boot: null,
  step: null,
};

/** Rests a machine in one zone, so that the next launch goes elsewhere. */
export async function bench(
  site: Site,
  tx: Tx,
  { pool, machine, zone }: Pick<Launch, 'pool' | 'machine' | 'zone'>,
  error: CloudError,
): Promise<void> {
  const { message, remedy } = explain(site.core, `${machine} in ${zone}`, error);
  const until = tx.now + site.active.config.timing.bench;
  await putBench(tx, { pool, machine, zone, provisioner: site.name, kind: error.kind, message, remedy, until });
  await appendEvent(tx, { type: 'launch.refused', pool, message, details: { machine, zone, kind: error.kind } });
  tx.afterCommit(() => site.core.log[error.kind === 'capacity' ? 'info' : 'warn']({ pool, kind: error.kind }, message));
  tx.wake('launch');
}

/** Has these pending nodes, and all of their gang, launched again once what they have in the cloud is deleted. */
export async function relaunch(tx: Tx, nodes: readonly Node[]): Promise<void> {
  const gangId = nodes.find((node) => node.gang)?.requestId;
  const members = gangId ? await nodesOfRequest(tx, { requestId: gangId }) : nodes;
  const changes: Change[] = [];
  for (const node of members) {
    if (node.state !== 'pending') continue;
    if (node.launchId === null) {
      changes.push({ node, patch: { zone: null } });
      continue;
    }
    // An open launch must keep its members; settling it sets the rest in motion.
    const settled = (await launchById(tx, node.launchId))?.settledAt !== null;
    const message = `${node.name} will be launched again, since ${gangId ? 'its gang is not whole' : 'it did not start'}`;
    const event = node.relaunch ? undefined : { type: 'node.relaunching', message };
    changes.push({ node, patch: { relaunch: 1, removeAt: settled ? tx.now : null }, event });
  }
  await transition(tx, changes);
}

/** The gate's answer for moving as many of these nodes as can move. */
function allocateMoves(state: PoolState, open: readonly Option[], nodes: readonly Node[]): Allocation<Option> {
  const freed = nodes.map((node) => usageOf(node, -1));
  const allocation = allocate(state.caps, [...state.usage, ...freed], open, nodes.length, nodes[0]?.gang === 1);
  const { granted } = allocation;
  // Those that stay keep their slots, so only the slots of those that move may be counted as free.
  return granted === 0 || granted === nodes.length ? allocation : allocateMoves(state, open, nodes.slice(0, granted));
}

/**
 * Moves a group's nodes, through the gate, to other machines that can be launched. If none can move, they say why.
 * `full` is the cap that holds them back, where it is not their machine that does.
 */
export async function planFallback(db: Db, state: PoolState, group: Group, full?: Cap): Promise<Change[]> {
  // One node shows whether any can move, which spares reading thousands on each pass of a stockout.
  const sample = await waitingNodes(db, { ...group, limit: group.gangId ? EVERY_ROW : 1 });
  const options = optionsFor(state, sample[0]?.onDemandOnly === 1);
  const own = options.find((option) => option.machine.key === group.machine);
  const open = options.filter((option) => option !== own && !option.blocked);
  const cause = full
    ? `${full.path} leaves no room for ${group.machine}`
    : (own?.blocked ?? `${group.machine} is no longer in the pool`);

  const { granted, limit } = allocateMoves(state, open, sample);
  if (!granted) {
    const cap = limit?.cap === full ? undefined : limit?.cap;
    const message = cap ? `${cause}; ${cap.path} leaves no room on the other machines` : cause;
    return (await nodesNotSaying(db, { ...group, message })).map((node) => ({
      node,
      patch: { message },
      event: { type: 'node.waiting', message: `${node.name} is waiting: ${message}` },
    }));
  }

  const nodes = await waitingNodes(db, { ...group, limit: EVERY_ROW });
  let moved = 0;
  return allocateMoves(state, open, nodes).picks.flatMap(({ candidate, nodes: count }) => {
    moved += count;
    return nodes.slice(moved - count, moved).map((node) => ({
      node,
      patch: { ...booking(candidate), zone: null, message: null },
      event: { type: 'node.rebooked', message: `${node.name} moves to ${candidate.machine.key}: ${cause}` },
    }));
  });
}
