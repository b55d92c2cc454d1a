// A floor's nodes belong to no team. A spare, or one that is known to be idle, can become a team's, and the floor then gets another.
import { admitSpare } from '../../fleet/gate.js';
import type { PoolState } from '../../fleet/pool-state.js';
import { addUsage, type Cap, roomFor, type Usage } from '../../model/caps.js';
import { hasWork, isSpare, isUnique, type Node } from '../../model/node.js';
import { mayRunOn } from '../../model/planner/puzzle.js';
import { fits } from '../../model/planner/resources.js';
import type { Plan } from '../../model/planner/types.js';
import { isMovable } from '../../nodes/claims.js';
import type { PoolNode, PoolSupply } from './supply.js';
import type { ListedTask } from './tasks.js';

export function isTeamCap({ scope }: Cap): boolean {
  return scope.startsWith('team:');
}

function isOfFloor({ orderKind }: Node): boolean {
  return orderKind === 'floor' || orderKind === 'minIdle' || orderKind === 'warm';
}

/**
 * Whether a team may take this node of the floor. The node holds its slot already, so only the team's caps are checked.
 * It is then added to `taken`.
 */
export function admitFromFloor(state: PoolState, node: Node, team: string, taken: Usage[]): boolean {
  const { pool, caps, usage } = state;
  if (isSpare(node)) return admitSpare(state, node, taken);
  if (!isOfFloor(node) || !isMovable(pool, node, []) || hasWork(node) || isUnique(node)) return false;
  if (roomFor(caps.filter(isTeamCap), [...usage, ...taken], { ...node, team }).nodes < 1) return false;
  addUsage(taken, { ...node, team }, 1);
  addUsage(taken, node, -1);
  return true;
}

/**
 * Offers the floor's unused nodes to teams whose tasks would otherwise wait, or buy a node that costs at least as much.
 * Returns the offers by node id.
 */
export function offerFloor(
  supplies: readonly PoolSupply[],
  tasks: readonly ListedTask[],
  { loads, purchases, unplaced }: Plan,
  taken: Usage[],
): Map<string, PoolNode> {
  const waiting = [
    ...unplaced.flatMap(({ task, count }) => (tasks[task]?.gang ? [] : { task, count, price: Infinity })),
    ...purchases.flatMap(({ load, nodes, offering: { price = Infinity } }) =>
      [...load].map(([task, count]) => ({ task, count: count * nodes, price })),
    ),
  ]
    .map((each) => ({ ...each, task: tasks[each.task] as ListedTask }))
    .filter(({ task }) => task.team && !task.running);
  const offers = new Map<string, PoolNode>();
  for (const { usable, teams, moves } of waiting.length > 0 ? supplies : []) {
    const isFree = ({ id, node }: PoolNode): boolean =>
      isOfFloor(node) && !loads.has(id) && !moves.some(({ rooms }) => rooms.some(({ to }) => to === id));
    for (const each of usable.filter(isFree)) {
      const taker = waiting.find(({ task, count, price }) => {
        const state = teams.get(task.team);
        const suits = count > 0 && fits(task, each.capacity) && mayRunOn(task, { ...each, team: task.team });
        return (
          suits && (each.price ?? Infinity) <= price && state && admitFromFloor(state, each.node, task.team, taken)
        );
      });
      if (!taker) continue;
      taker.count--;
      offers.set(each.id, { ...each, team: taker.task.team });
    }
  }
  return offers;
}
