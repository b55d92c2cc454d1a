import type { NodeView } from '../../../client/index.js';
import { messageOf } from '../../../model/errors.js';
import { isStaying } from '../protocol.js';
import { actOn, type Controller, setAddresses, whyGone } from './controller.js';
import { isOff, isOn, type SlurmNode } from './scontrol.js';

type Remedy = 'delete' | 'register' | 'address' | 'down' | 'drain' | 'retry';

function remedyFor(node: NodeView | undefined, slurm: SlurmNode, retryBefore: number): Remedy | undefined {
  const staying = node && isStaying(node);
  // One whose boot failed is being kept to be looked at.
  if (isOff(slurm) && (staying || (node?.state === 'draining' && node.reason !== 'boot_failed'))) return 'delete';
  if (slurm.flags.has('DOWN')) {
    const rested = slurm.markedAt !== undefined && slurm.markedAt <= retryBefore;
    return rested && !staying && !slurm.flags.has('POWERING_DOWN') ? 'retry' : undefined;
  }
  // One that is powering up belongs to its resume, which may not have reached Muster yet.
  if (!isOn(slurm)) return undefined;
  // After a restore, Slurm may run jobs on a machine that the ledger has never heard of. They must be left to end.
  const unknown = !node || (slurm.startedAt ?? 0) > Date.parse(node.endedAt ?? '');
  if (!unknown && (node.state === 'terminating' || node.state === 'terminated')) return 'down';
  if (!staying) return slurm.flags.has('DRAIN') ? undefined : 'drain';
  if (node.state === 'pending') return node.instanceId ? 'register' : undefined;
  return node.address && node.address !== slurm.address ? 'address' : undefined;
}

/** Mends what Slurm and Muster disagree about. A node that Muster set DOWN is offered again after `retryAfter`. */
export async function sync(controller: Controller, retryAfter: number): Promise<void> {
  const { ask, scontrol, clock, note } = controller;
  // Muster is read on both sides of Slurm, so that a name which changes hands meanwhile is left for the next time.
  const before = new Map((await ask('status', {})).nodes.map(({ name, node }) => [name, node?.id]));
  const seen = await scontrol.nodes();
  const { nodes } = await ask('status', {});

  const reasons = {
    down: new Map<string, string>(),
    drain: new Map<string, string>(),
    retry: new Map<string, string>(),
  };
  const moved: NodeView[] = [];
  const off: NodeView[] = [];
  for (const { name, node } of nodes) {
    const slurm = seen.get(name);
    const remedy = slurm && before.get(name) === node?.id && remedyFor(node, slurm, clock.now() - retryAfter);
    if (remedy === 'down' || remedy === 'drain') {
      reasons[remedy].set(name, whyGone(node));
      note(`${name} is ${remedy === 'down' ? 'DOWN' : 'drained'}: ${whyGone(node)}`);
    } else if (remedy === 'retry') {
      reasons.retry.set(name, '');
      note(`${name} may be tried again`);
    } else if (remedy === 'address' && node) moved.push(node);
    else if (remedy === 'delete' && node) {
      note(`${name} is deleted, since Slurm has it powered down`);
      off.push(node);
    } else if (remedy && node) {
      note(`${name} is up`);
      await actOn(controller, 'registerNode', node);
    }
  }
  if (off.length) {
    const input = { names: off.map(({ name }) => name), nodeIds: off.map(({ id }) => id) };
    await ask('suspend', input).catch((error) => controller.fail(messageOf(error)));
  }
  await setAddresses(controller, moved);
  await scontrol.setState('DOWN', reasons.down);
  await scontrol.setState('POWER_DOWN_ASAP', reasons.drain);
  await scontrol.setState('POWER_DOWN_FORCE', reasons.retry);
}
