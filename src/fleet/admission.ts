import { type Allocation, allocate, type Room, used } from '../domain/caps.js';
import { serving } from '../domain/size.js';
import type { Tx } from '../ledger/ledger.js';
import type { Node } from '../ledger/schema.js';
import { insertNodes, type NewNode, type NodePatch } from '../ledger/transition.js';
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

export function reserve(
  tx: Tx,
  random: Random,
  allocation: Allocation<Option>,
  { requester, names, ...common }: NodePatch & { requester: string; names?: readonly string[] },
): Promise<Node[]> {
  const fresh: NewNode[] = [];
  for (const { candidate, nodes } of allocation.picks) {
    const booked = booking(candidate);
    for (let made = 0; made < nodes; made++) {
      const chosen = names?.[fresh.length];
      const { id, name } = newIdentity(random, candidate.pool);
      const own = { id, name: chosen ?? name, named: chosen ? 1 : 0, pool: candidate.pool, requester } as const;
      // Spreading several objects into one is many times slower.
      fresh.push(Object.assign({}, own, booked, common));
    }
  }
  return insertNodes(tx, fresh, requester);
}
