import type { Node } from '../ledger/schema.js';
import { draftNode, type NodePatch } from '../ledger/transition.js';
import { type Allocation, allocate, type Room, usageOf, used } from '../model/caps.js';
import { serving } from '../model/size.js';
import { type Random, serialId } from '../runtime/random.js';
import { inUserUnits } from './caps.js';
import type { Option, PoolState } from './pool-state.js';

export interface Need {
  count: number;
  /** All on one machine. */
  gang?: boolean;
  onDemandOnly?: boolean;
}

export function optionsFor(state: PoolState, onDemandOnly: boolean | undefined): Option[] {
  return onDemandOnly ? state.options.filter((option) => option.machine.market === 'on-demand') : state.options;
}

/** What the gate would grant. Every way in passes here, in the write that reserves the nodes. */
export function admit(state: PoolState, { count, gang, onDemandOnly }: Need): Allocation<Option> {
  return allocate(state.caps, state.usage, optionsFor(state, onDemandOnly), count, gang);
}

/** As the gate will see the pool once these nodes are reserved. */
export function withGranted(state: PoolState, { picks }: Allocation<Option>): PoolState {
  const added = picks.map(({ candidate, nodes }) =>
    Object.assign(usageOf(candidate, nodes), { bucket: 'waiting' as const }),
  );
  return { ...state, usage: state.usage.concat(added) };
}

export function headroomOf(state: PoolState): Allocation<Option> {
  return admit(state, { count: Number.MAX_SAFE_INTEGER });
}

/** The largest size that the caps allow, counting the slots of nodes on their way out, and the cap that sets it. */
export function ceilingOf(state: PoolState): { nodes: number; limitedBy?: string } {
  const { pool, counts } = state;
  const { granted, limit } = headroomOf(state);
  const nodes = serving(counts) + counts.leaving + counts.terminating + granted;
  return nodes >= pool.maxNodes
    ? { nodes: pool.maxNodes, limitedBy: `pools.${pool.name}.maxNodes` }
    : { nodes, limitedBy: limit?.cap?.path };
}

export function describeLimit(state: PoolState, { cap, unknown }: Room): string {
  if (!cap) return 'no machine fits';
  const subject = { nodes: 'count', cpus: 'CPU count', gpus: 'GPU count', cost: 'price' }[cap.unit];
  if (unknown) return `${cap.path} can't be kept, because the machine's ${subject} is not known`;
  const [limit, taken] = [cap.limit, used(cap, state.usage)].map((amount) => inUserUnits(cap.unit, amount));
  return `${cap.path} is ${limit}, with ${taken} in use`;
}

/** The columns that book a node's slot on a machine. */
export function booking({
  machine,
  provisioner,
  cpus,
  gpus,
  cost,
}: Option): Pick<Node, 'machine' | 'provisioner' | 'type' | 'market' | 'cpus' | 'gpus' | 'cost'> {
  return { machine: machine.key, provisioner, type: machine.type, market: machine.market, cpus, gpus, cost };
}

export function newIdentity(random: Random, pool: string): Pick<Node, 'id' | 'name'> {
  const unique = serialId(random);
  return { id: `n${unique}`, name: `${pool}-${unique.slice(-10)}` };
}

/** The nodes that the gate has granted. They hold their slots once they are inserted. */
export function draftNodes(
  random: Random,
  now: number,
  allocation: Allocation<Option>,
  { requester, names, ...common }: NodePatch & { requester: string; names?: readonly string[] },
): Node[] {
  const drafts: Node[] = [];
  for (const { candidate, nodes } of allocation.picks) {
    const { pool } = candidate;
    const shared = Object.assign(booking(candidate), { pool, requester }, common);
    const model = draftNode(now, Object.assign(shared, { id: '', name: '' }));
    for (let made = 0; made < nodes; made++) {
      const chosen = names?.[drafts.length];
      const { id, name } = newIdentity(random, pool);
      drafts.push({ ...model, id, name: chosen ?? name, named: chosen ? 1 : 0 });
    }
  }
  return drafts;
}
