import type { Config, Pool } from '../config/types.js';
import { SYSTEM } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { countOnDemand, nodesIn } from '../ledger/nodes.js';
import { updatePool } from '../ledger/pools.js';
import type { Node } from '../ledger/schema.js';
import type { Db } from '../ledger/sql.js';
import { insertNodes } from '../ledger/transition.js';
import { type Bucket, serving } from '../model/size.js';
import type { Reason } from '../model/states.js';
import type { Random } from '../runtime/random.js';
import { admit, draftNodes } from './admission.js';
import { undrain } from './lifecycle.js';
import { type PoolState, readPoolState } from './pool-state.js';
import { isReplaceable, retire } from './retire.js';

/** The next thing that brings a pool closer to its size. */
export type Step =
  | { kind: 'take back'; nodes: Node[] }
  | { kind: 'buy'; count: number; onDemandOnly: boolean }
  | { kind: 'shed'; nodes: Node[] };

/** Whose work is lost soonest comes last. */
const SHED_ORDER: readonly Bucket[] = ['waiting', 'booting', 'cordoned', 'idle', 'busy'];
export const GIVEN_UP_FREELY: readonly (Reason | null)[] = ['idle', 'surplus', 'resized'];

async function onDemandSurplus(db: Db, pool: string, held: number): Promise<number> {
  return held ? ((await countOnDemand(db, { pool }))[0]?.nodes ?? 0) - held : Number.POSITIVE_INFINITY;
}

/** Those of the nodes that can go without leaving fewer on-demand nodes than are held. */
export async function keepingOnDemand(db: Db, pool: string, held: number, nodes: readonly Node[]): Promise<Node[]> {
  let spare = await onDemandSurplus(db, pool, held);
  return nodes.filter((node) => node.market === 'spot' || node.bucket === 'cordoned' || spare-- > 0);
}

async function growth(db: Db, state: PoolState): Promise<Step | undefined> {
  const { pool, counts, wanted } = state;
  const present = serving(counts);
  const lackingOnDemand = Math.min(
    -(await onDemandSurplus(db, pool.name, state.heldOnDemand)),
    pool.maxNodes - present,
  );
  const lacking = Math.min(wanted, pool.maxNodes) - present;
  for (const [count, onDemandOnly] of [
    [lackingOnDemand, true],
    [lacking, false],
  ] as const) {
    if (count <= 0) continue;
    // `onDrain` may have stopped the node's worker, so such a node is of no more use.
    const nodes = (counts.leaving ? await nodesIn(db, ['leaving'], pool.name) : [])
      .filter((node) => GIVEN_UP_FREELY.includes(node.reason) && !node.hasOnDrain && isReplaceable(pool, node))
      .filter((node) => !onDemandOnly || node.market === 'on-demand');
    if (nodes.length) return { kind: 'take back', nodes: nodes.slice(0, count) };
    if (admit(state, { count, onDemandOnly }).granted) return { kind: 'buy', count, onDemandOnly };
  }
  return undefined;
}

async function shedding(db: Db, state: PoolState, asked: boolean): Promise<Step | undefined> {
  const { pool, counts, wanted, pauses } = state;
  const present = serving(counts);
  const surplus = present - Math.min(wanted, pool.maxNodes);
  if (surplus <= 0) return undefined;
  // With an `idleTimeout`, a surplus that has been launched waits for it.
  const patient = !asked && pool.idleTimeout !== undefined && present <= pool.maxNodes;
  let nodes = await nodesIn(db, patient ? ['waiting'] : SHED_ORDER, pool.name);
  if (patient) nodes = nodes.filter((node) => node.requestId === null);

  // When a hold ends, the nodes that it brought go before those that a caller asked for.
  const rank = (node: Node): number =>
    (node.claims || node.busy ? 100 : 0) +
    (!asked && node.requestId !== null && present <= pool.maxNodes ? 50 : 0) +
    SHED_ORDER.indexOf(node.bucket as Bucket) * 4 +
    (node.named || node.gang ? 2 : 0) +
    (node.drifted ? 0 : 1);
  let spareIdle = counts.idle - (asked || present > pool.maxNodes ? 0 : pool.minIdle);
  nodes.sort((a, b) => rank(a) - rank(b));
  nodes = (await keepingOnDemand(db, pool.name, present > pool.maxNodes ? 0 : state.heldOnDemand, nodes))
    .slice(0, surplus)
    .filter((node) => asked || !pauses.covers(node))
    // Warm spare nodes stay until the cold ones are up.
    .filter((node) => node.bucket !== 'idle' || spareIdle-- > 0);
  return nodes.length ? { kind: 'shed', nodes } : undefined;
}

/** `asked`: a caller has just set the size, so the surplus goes at once. */
export async function nextStep(db: Db, state: PoolState, asked = false): Promise<Step | undefined> {
  return (await growth(db, state)) ?? (await shedding(db, state, asked));
}

/** Brings a pool as close to its size as its caps allow, and returns its state after that. */
export async function resize(tx: Tx, random: Random, config: Config, pool: Pool, askedBy?: string): Promise<PoolState> {
  for (;;) {
    const state = await readPoolState(tx, config, pool, tx.now);
    const step = await nextStep(tx, state, askedBy !== undefined);
    if (!step) return state;
    if (step.kind === 'take back') {
      for (const node of step.nodes) await undrain(tx, node, askedBy);
    } else if (step.kind === 'buy') {
      const kind = { requester: askedBy ?? SYSTEM, onDemandOnly: step.onDemandOnly ? 1 : 0 } as const;
      await insertNodes(tx, draftNodes(random, tx.now, admit(state, step), kind));
    } else {
      // What an owner's pool loses to a cap must not come back unasked when the cap is raised.
      if (pool.owner)
        await updatePool(tx, { name: pool.name, requested: Math.min(state.row.requested, pool.maxNodes) });
      await retire(tx, pool, step.nodes, { reason: askedBy ? 'resized' : 'surplus', size: 'keep', actor: askedBy });
    }
  }
}
