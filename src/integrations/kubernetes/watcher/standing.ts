import { addClaim, KUBERNETES_CLAIM, removeClaim } from '../../../fleet/busy.js';
import { register, undrain } from '../../../fleet/lifecycle.js';
import { mayBeRelaunched } from '../../../ledger/gangs.js';
import type { Tx } from '../../../ledger/ledger.js';
import { nodeById } from '../../../ledger/nodes.js';
import type { Node } from '../../../ledger/schema.js';
import type { Duty } from '../../../reconcile/duty.js';
import { KEY } from '../settings.js';
import type { Pair } from './pairing.js';

type Step = 'register' | 'claim' | 'release' | 'take back';

/** The node as it is now, unless it has moved on since the cluster was compared with it. */
export async function unmoved(tx: Tx, seen: Node): Promise<Node | undefined> {
  const node = await nodeById(tx, seen.id);
  const same = (['state', 'reason', 'drain', 'instanceId'] as const).every((key) => node?.[key] === seen[key]);
  return same ? node : undefined;
}

/** A node that the cluster says nothing certain about counts as busy. Only a drain's last look releases a draining one. */
function stepsFor({ pool, node, kube, work }: Pair, claimed: boolean): Step[] {
  const registers = node.state === 'pending' && pool.registerOn === KEY && kube?.ready === true;
  const steps: Step[] = registers ? ['register'] : [];
  if (pool.busyFrom !== KEY) return steps;
  if (registers || node.state === 'registered') {
    const busy = !kube || work.length > 0;
    if (busy !== claimed) steps.push(busy ? 'claim' : 'release');
  } else if (node.state === 'draining' && work.length > 0) {
    if (!claimed) steps.push('claim');
    // `onDrain` may have stopped its worker, so such a node only waits for its pods to end.
    if (node.reason === 'idle' && !node.hasOnDrain) steps.push('take back');
  }
  return steps;
}

/** Brings registration and claims in the ledger into line with the cluster. */
export async function recordStanding(duty: Duty, pairs: readonly Pair[], claimed: ReadonlySet<string>): Promise<void> {
  async function apply(tx: Tx, seen: Node, steps: Step[]): Promise<void> {
    let node = await unmoved(tx, seen);
    if (!node || (await mayBeRelaunched(tx, node))) return;
    for (const step of steps) {
      if (step === 'register') node = await register(duty.core, tx, node, KEY);
      else if (step === 'claim') node = await addClaim(tx, node, KUBERNETES_CLAIM, undefined, KEY);
      else if (step === 'release') node = await removeClaim(tx, node, KUBERNETES_CLAIM, KEY);
      else node = await undrain(tx, node, KEY);
    }
  }

  const due = pairs
    .map((pair) => ({ node: pair.node, steps: stepsFor(pair, claimed.has(pair.node.id)) }))
    .filter(({ steps }) => steps.length > 0);
  if (due.length === 0) return;
  await duty.write(async (tx) => {
    for (const { node, steps } of due) await apply(tx, node, steps);
  });
}
