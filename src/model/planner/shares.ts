import type { Packing } from './packing.js';
import type { Kind, Shape } from './problem.js';
import { whyUnplaced } from './reasons.js';
import type { Share, Steps, Task, Unplaced } from './types.js';

/** The nodes of a bin from `start` up to, but not including, `end`. */
type Span = [start: number, end: number];

function covered(spans: Span[]): number {
  let total = 0;
  let reached = 0;
  for (const [start, end] of spans.sort(([a], [b]) => a - b)) {
    total += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  return total;
}

/** Hands each shape's places to its tasks in order, and so finds each source's nodes and the tasks left over. */
export function* divide(
  packing: Packing,
  tasks: readonly Task[],
): Steps<{ shares: Map<string, Share[]>; unplaced: Unplaced[] }> {
  const { shapes, effort } = packing.problem;
  const left = tasks.map(({ count }) => count);
  const served = new Map<Shape, number>();
  const bySource = new Map<string, Map<Kind, Share>>();
  const shareFor = (source: string, kind: Kind): Share => {
    const byKind = bySource.get(source) ?? new Map<Kind, Share>();
    const share = byKind.get(kind) ?? { offer: kind.offer, tasks: 0, nodes: 0, owned: 0 };
    bySource.set(source, byKind.set(kind, share));
    return share;
  };

  for (const { kind, items, nodes } of packing.bins) {
    const spans = new Map<Share, Span[]>();
    for (const [position, { shape, count }] of items.entries()) {
      for (let given = 0; given < count * nodes; ) {
        const turn = served.get(shape) ?? 0;
        const member = shape.members[turn] as number;
        const taken = Math.min(left[member] as number, count * nodes - given);
        left[member] = (left[member] as number) - taken;
        if (left[member] === 0) served.set(shape, turn + 1);
        const share = shareFor((tasks[member] as Task).source, kind);
        const end = Math.ceil((given + taken) / count);
        share.tasks += taken;
        if (position === 0) share.owned += end - Math.ceil(given / count);
        if (!spans.has(share)) spans.set(share, []);
        spans.get(share)?.push([Math.floor(given / count), end]);
        given += taken;
        effort.spent += 50;
      }
    }
    for (const [share, list] of spans) share.nodes += covered(list);
    if (effort.pauseDue()) yield;
  }

  const unplaced: Unplaced[] = [];
  for (const shape of shapes) {
    if (packing.left(shape) === 0) continue;
    const reason = whyUnplaced(packing, shape);
    for (const task of shape.members) if (left[task]) unplaced.push({ task, count: left[task], reason });
    effort.spent += 4 * packing.problem.kinds.length;
    if (effort.pauseDue()) yield;
  }
  return {
    shares: new Map([...bySource].map(([source, byKind]) => [source, [...byKind.values()]])),
    unplaced: unplaced.sort((a, b) => a.task - b.task),
  };
}
