import { Packing, spaceLeft } from './packing.js';
import { fits, type Problem, type Shape } from './problem.js';
import type { Layout, Steps } from './types.js';

const NOTHING = { cpu: 0, memory: 0, disk: 0, gpu: 0 };

export function layoutOf({ problem, bins }: Packing): Layout {
  return {
    shapes: problem.shapes.map(({ key, count }) => [key, count]),
    bins: bins.map(({ kind: { offer }, nodes, items }) => ({
      pool: offer.pool,
      market: offer.market,
      nodes,
      items: items.map(({ shape, count }) => [shape.index, count]),
    })),
  };
}

function* restoreShapes(problem: Problem, layout: Layout, shapes: readonly (Shape | undefined)[]): Steps<Packing> {
  const packing = new Packing(problem);
  const existing = problem.kinds.filter(({ offer }) => offer.existing !== undefined);
  const unhoused = layout.bins.map((bin) => ({ ...bin }));
  // A node planned as spot may have been launched on demand, so a second round looks across markets.
  for (const sameMarket of [true, false]) {
    for (const bin of unhoused) {
      if (bin.nodes === 0) continue;
      const items = bin.items.flatMap(([index, count]) => {
        const shape = shapes[index];
        return shape ? [{ shape, count }] : [];
      });
      for (const kind of existing) {
        if (kind.offer.pool !== bin.pool || (kind.offer.market === bin.market) !== sameMarket) continue;
        if (!items.every(({ shape }) => shape.allowed[kind.index]) || !fits(NOTHING, spaceLeft({ kind, items })))
          continue;
        bin.nodes -= packing.addUpTo({ kind, items }, bin.nodes);
        for (const { shape } of items) if (shape.gang) packing.gangPools.set(shape, bin.pool);
      }
      problem.effort.spent += 100 + existing.length;
      if (problem.effort.pauseDue()) yield;
    }
  }
  return packing;
}

/** As much of an earlier plan as today's tasks and existing nodes bear out, and whether that is all of it. */
export function* restore(problem: Problem, layout: Layout): Steps<{ packing: Packing; intact: boolean }> {
  const byKey = new Map(problem.shapes.map((shape) => [shape.key, shape]));
  let shapes = layout.shapes.map(([key]) => byKey.get(key));
  const sameDemand =
    shapes.length === byKey.size && layout.shapes.every(([, count], index) => shapes[index]?.count === count);
  for (;;) {
    const packing = yield* restoreShapes(problem, layout, shapes);
    if (packing.gangsAreWhole()) {
      const nodesOf = (bins: readonly { nodes: number }[]): number => bins.reduce((sum, { nodes }) => sum + nodes, 0);
      return { packing, intact: sameDemand && nodesOf(packing.bins) === nodesOf(layout.bins) };
    }
    shapes = shapes.map((shape) => (shape?.gang && packing.left(shape) > 0 ? undefined : shape));
  }
}
