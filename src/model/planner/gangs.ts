import { type Bin, beats, type Packing, type Score, spaceLeft, withItem } from './packing.js';
import { fits, type Kind, type Shape, timesIn } from './problem.js';
import type { Steps } from './types.js';

/** How many of a pool's partly filled nodes a gang may share with the gangs before it. */
const SHARED_BINS = 8;

/** Places as much of a gang as one pool takes, and returns how to take that back. */
function place(packing: Packing, gang: Shape, kinds: readonly Kind[], shared: readonly Bin[]): () => void {
  const length = packing.bins.length;
  const moved: [Bin, number][] = [];
  for (const bin of shared) {
    const most = kinds.includes(bin.kind) ? timesIn(gang, spaceLeft(bin)) : 0;
    while (most > 0 && bin.nodes > 0 && packing.left(gang) > 0) {
      const count = Math.min(most, packing.left(gang));
      const nodes = Math.min(bin.nodes, Math.floor(packing.left(gang) / count));
      packing.resize(bin, -nodes);
      moved.push([bin, nodes]);
      packing.add({ kind: bin.kind, items: withItem(bin.items, gang, count) }, nodes);
    }
  }
  for (const kind of kinds) {
    if (packing.left(gang) === 0) break;
    packing.addUpTo({ kind, items: [{ shape: gang, count: timesIn(gang, kind) }] }, gang.count);
  }
  return () => {
    packing.truncate(length);
    for (const [bin, nodes] of moved) packing.resize(bin, nodes);
  };
}

/** Admits each waiting gang, in the order given, to the pool that takes all of it for least. */
export function* placeGangs(packing: Packing): Steps {
  const { shapes, kinds, effort } = packing.problem;
  const kindsByPool = new Map<string, Kind[]>();
  for (const kind of kinds) kindsByPool.set(kind.offer.pool, [...(kindsByPool.get(kind.offer.pool) ?? []), kind]);
  const shared = new Map<string, Bin[]>();
  for (const gang of shapes) {
    if (!gang.gang || packing.gangPools.has(gang)) continue;
    let best: (Score & { pool: string; usable: Kind[] }) | undefined;
    for (const [pool, all] of kindsByPool) {
      const usable = all.filter((kind) => gang.allowed[kind.index] && fits(gang, kind));
      if (usable.length === 0) continue;
      const undo = place(packing, gang, usable, shared.get(pool) ?? []);
      if (packing.left(gang) === 0 && (!best || beats(packing, best))) {
        best = { waiting: packing.waiting, cost: packing.cost, pool, usable };
      }
      undo();
    }
    effort.spent += 30 * kinds.length;
    if (effort.pauseDue()) yield;
    if (!best) continue;
    const length = packing.bins.length;
    const before = shared.get(best.pool) ?? [];
    place(packing, gang, best.usable, before);
    packing.gangPools.set(gang, best.pool);
    const bins = [...before, ...packing.bins.slice(length)];
    shared.set(best.pool, bins.filter(({ nodes }) => nodes > 0).slice(-SHARED_BINS));
  }
  packing.dropEmptyBins();
}
