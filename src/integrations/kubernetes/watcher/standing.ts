import { type Node, reasonOf, stateOf } from '../../../model/node.js';
import type { Edit, LeasedHost, Member, View } from '../../../service/host.js';
import { KEY } from '../settings.js';
import type { Pair } from './pairing.js';

type Step = 'register' | 'claim' | 'release' | 'end drain';

/** The node as it is now, unless it has moved on since the cluster was compared with it. */
export async function unmoved(view: View, seen: Member): Promise<Node | undefined> {
  const markOf = (node: Member): string => [stateOf(node), reasonOf(node), node.run?.drains, node.instance?.id].join();
  return (await view.nodesById([seen.id])).find((node) => markOf(node) === markOf(seen));
}

/**
 * A node counts as busy unless the cluster shows it empty. A draining node's claim is released only by the last check
 * of its drain.
 */
function stepsFor({ pool, node, kube, work }: Pair, claimed: boolean): Step[] {
  const registers = node.phase === 'booting' && pool.registerOn === KEY && kube?.ready === true;
  const steps: Step[] = registers ? ['register'] : [];
  if (pool.busyFrom !== KEY) return steps;
  if (registers || stateOf(node) === 'registered') {
    const busy = !kube || work.length > 0;
    if (busy !== claimed) steps.push(busy ? 'claim' : 'release');
  } else if (stateOf(node) === 'draining' && work.length > 0) {
    if (!claimed) steps.push('claim');
    // `onDrain` may have stopped its worker, so such a node only waits for its pods to end.
    if (reasonOf(node) === 'idle' && !node.run?.agent.hasOnDrain) steps.push('end drain');
  }
  return steps;
}

/** Brings registration and claims into line with the cluster. */
export async function recordStanding(
  host: LeasedHost,
  pairs: readonly Pair[],
  claimed: ReadonlySet<string>,
): Promise<void> {
  async function apply(edit: Edit, seen: Member, steps: Step[]): Promise<void> {
    let node = await unmoved(edit, seen);
    if (!node || (await edit.mayBeRelaunched(node))) return;
    for (const step of steps) {
      if (step === 'register') node = await edit.register(node, KEY);
      else if (step === 'claim') node = await edit.claim(node, KEY);
      else if (step === 'release') node = await edit.release(node, KEY);
      else node = await edit.endDrain(node, KEY);
    }
  }

  const due = pairs
    .map((pair) => ({ node: pair.node, steps: stepsFor(pair, claimed.has(pair.node.id)) }))
    .filter(({ steps }) => steps.length > 0);
  if (due.length === 0) return;
  await host.write(async (edit) => {
    for (const { node, steps } of due) await apply(edit, node, steps);
  });
}
