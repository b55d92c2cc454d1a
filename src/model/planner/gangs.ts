import { groupBy, sumOf } from '../lists.js';
import { join } from './join.js';
import { accepts, allowedBy, type Bin, type Packing, takeRoom } from './packing.js';
import { type Buyable, preferred, type Shape } from './puzzle.js';
import { timesIn } from './resources.js';
import type { Steps } from './types.js';

/** How many of the latest new nodes a gang may share with the gangs before it. */
const SHARED = 16;

interface Lot {
  buyable: Buyable;
  nodes: number;
  each: number;
}

/** The nodes to buy for so many of a gang's tasks, if the caps allow them all. */
function lotsFor(
  packing: Packing,
  gang: Shape,
  tasks: number,
  usable: readonly Buyable[],
  fewest: boolean,
): Lot[] | undefined {
  const room = { ...packing.room };
  const lots: Lot[] = [];
  for (let left = tasks; left > 0; ) {
    const allowed = usable.filter((buyable) => allowedBy(room, buyable) > 0);
    const working = allowed.filter(({ offering }) => !offering.stalled);
    const candidates = (fewest ? allowed : preferred(working.length > 0 ? working : allowed)).map((buyable) => ({
      buyable,
      each: Math.min(left, timesIn(gang, buyable.offering.capacity)),
    }));
    packing.puzzle.effort.spend(10 * usable.length);
    if (candidates.length === 0) return undefined;
    const outlay = ({ buyable, each }: Omit<Lot, 'nodes'>): number => (fewest ? 1 : buyable.cost) / each;
    const { buyable, each } = candidates.reduce((a, b) => (outlay(b) < outlay(a) * (1 - 1e-6) ? b : a));
    const nodes = Math.min(Math.floor(left / each), allowedBy(room, buyable));
    takeRoom(room, buyable, nodes);
    lots.push({ buyable, nodes, each });
    left -= nodes * each;
  }
  return lots;
}

/** Admits each waiting gang, in the order given, to the pool that takes all of it for least. */
export function* placeGangs(packing: Packing, gangs: readonly Shape[]): Steps {
  const { effort } = packing.puzzle;
  for (const gang of gangs.filter((each) => packing.left(each) > 0)) {
    const nearby = [...packing.existing, ...packing.bought.slice(-SHARED)];
    const bins = groupBy(
      nearby.filter((bin) => accepts(bin, gang)),
      ({ supply }) => supply.pool,
    );
    const buyables = groupBy(gang.usable, ({ offering }) => offering.pool);
    // Where some of it has started, the rest must follow.
    const begun = packing.existing.find(({ load }) => load.has(gang.members[0] as number))?.supply.pool;
    let best: { bins: Bin[]; lots: Lot[]; stalled: number; cost: number } | undefined;
    for (const pool of begun ? [begun] : new Set([...bins.keys(), ...buyables.keys()])) {
      const [own, usable] = [bins.get(pool) ?? [], buyables.get(pool) ?? []];
      const lacking = packing.left(gang) - sumOf(own, ({ free, nodes }) => nodes * timesIn(gang, free));
      const lots = lotsFor(packing, gang, lacking, usable, false) ?? lotsFor(packing, gang, lacking, usable, true);
      if (!lots) continue;
      const stalled = Number(lots.some(({ buyable }) => buyable.offering.stalled));
      const cost = sumOf(lots, ({ buyable, nodes }) => buyable.cost * nodes);
      if (!best || (stalled - best.stalled || cost - best.cost) < 0) best = { bins: own, lots, stalled, cost };
    }
    for (const { buyable, nodes, each } of best?.lots ?? [])
      packing.buy(buyable, [{ shape: gang, count: each }], nodes);
    join(packing, gang, best?.bins ?? [], true);
    effort.spend(2 * nearby.length);
    if (effort.pauseDue()) yield;
  }
}
