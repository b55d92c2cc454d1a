import type { Node } from '../model/node.js';
import { isSameProduct } from '../model/offering.js';
import { type PoolState, poolObstacle } from '../service/host.js';

/** Why a node that is not yet launched won't be soon. Told this, a scheduler does better to try elsewhere. */
export function launchObstacle(state: PoolState, node: Node): { code: string; message: string } | undefined {
  const option = state.options.find((each) => isSameProduct(each, node));
  // A node says why it waits only once it has failed to move, and goes on saying so until it is launched.
  const own =
    node.message !== null && (!option || option.obstacle)
      ? { code: option?.obstacle?.code ?? 'blocked', message: node.message }
      : undefined;
  return poolObstacle(state) ?? own;
}
