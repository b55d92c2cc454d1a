import type { CloudError } from '../../clouds/errors.js';
import { allocate, usageOf } from '../../domain/caps.js';
import { booking, describeLimit, optionsFor } from '../../fleet/admission.js';
import type { PoolState } from '../../fleet/pool-state.js';
import { putBench } from '../../ledger/brakes.js';
import { appendEvent } from '../../ledger/events.js';
import { launchById } from '../../ledger/launches.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesOfRequest } from '../../ledger/nodes.js';
import type { Launch, Node } from '../../ledger/schema.js';
import { type Change, type NodePatch, transition } from '../../ledger/transition.js';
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

/** Moves waiting nodes of one group to machines that can be launched, through the gate; the rest say why they wait. */
export function planFallback(state: PoolState, nodes: readonly Node[]): Change[] {
  const [first] = nodes;
  if (!first) return [];
  const options = optionsFor(state, first.onDemandOnly === 1);
  const open = options.filter((option) => !option.blocked);
  // Those that stay keep their slots, so each round frees only the slots of those that it tries to move.
  let count = nodes.length;
  const tryMoving = (): ReturnType<typeof allocate<(typeof open)[number]>> => {
    const freed = nodes.slice(0, count).map((node) => usageOf(node, -1));
    return allocate(state.caps, [...state.usage, ...freed], open, count, first.gang === 1);
  };
  let allocation = tryMoving();
  const { limit } = allocation;
  while (allocation.granted < count) {
    count = allocation.granted;
    allocation = tryMoving();
  }

  const targets = allocation.picks.flatMap((pick) => Array.from({ length: pick.nodes }, () => pick.candidate));
  const cause =
    options.find((option) => option.machine.key === first.machine)?.blocked ??
    `${first.machine} is no longer in the pool`;
  const message = limit ? `${cause}; for the other machines, ${describeLimit(state, limit)}` : cause;
  return nodes.flatMap((node, index): Change[] => {
    const target = targets[index];
    if (!target)
      return node.message === message
        ? []
        : [
            {
              node,
              patch: { message },
              event: { type: 'node.waiting', message: `${node.name} is waiting: ${message}` },
            },
          ];
    const event = { type: 'node.rebooked', message: `${node.name} moves to ${target.machine.key}: ${cause}` };
    return [{ node, patch: { ...booking(target), zone: null, message: null }, event }];
  });
}
