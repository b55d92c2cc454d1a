import { packGreedily } from './greedy.js';
import { type Bin, beats, type Packing } from './packing.js';
import type { Shape } from './problem.js';
import type { Steps } from './types.js';

const MOST_EMPTIED = 6;

/** Empties a few nodes and packs their tasks anew, over and over, keeping each result that is no worse. */
export function* improve(packing: Packing, until: number): Steps {
  const { shapes, kinds, effort } = packing.problem;
  const waiting = packing.open();
  const rounds = 20 * (shapes.length * kinds.length - 1);
  for (let round = 0; round < rounds && effort.spent < until && packing.bins.length > 0; round++) {
    const before = { waiting: packing.waiting, cost: packing.cost };
    const emptied: Bin[] = [];
    const loose = new Set<Shape>();
    for (let turns = 1 + Math.floor(effort.scatter() * MOST_EMPTIED); turns > 0; turns--) {
      const bin = effort.pick(packing.bins);
      if (!bin || bin.nodes === 0) continue;
      packing.resize(bin, -1);
      emptied.push(bin);
      for (const { shape } of bin.items) loose.add(shape);
      const other = effort.pick(waiting);
      if (other) loose.add(other);
    }
    const length = packing.bins.length;
    yield* packGreedily(packing, [...loose], 0.05 + effort.scatter() ** 2);
    if (beats(before, packing) || [...loose].some((shape) => shape.gang && packing.left(shape) > 0)) {
      packing.truncate(length);
      for (const bin of emptied) packing.resize(bin, 1);
    } else {
      packing.dropEmptyBins();
      effort.spent += length;
      waiting.push(...[...loose].filter((shape) => packing.left(shape) > 0 && !waiting.includes(shape)));
    }
    effort.spent += 100;
  }
}
