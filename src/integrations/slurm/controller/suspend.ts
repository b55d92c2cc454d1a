import type { NodeView } from '../../../client/index.js';
import { isStaying, type Standing } from '../protocol.js';
import { type Controller, deadlineOf, persist } from './controller.js';

const USUAL_LIMIT_MS = 30_000;

/** It stops trying at SuspendTimeout, after which a name may belong to a new node. */
export async function suspend(controller: Controller, names: string[], limit?: number): Promise<Standing[]> {
  const started = controller.clock.elapsed();
  const deadline = deadlineOf(started, limit ?? (await controller.scontrol.timeouts()).suspend ?? USUAL_LIMIT_MS);
  const { nodes } = await persist(controller, deadline, () => controller.ask('suspend', { names }));
  for (const { name, node, refused } of nodes) {
    if (refused) controller.fail(`${name}: ${refused}`);
    else controller.note(node ? `${name} is ${node.state}` : `${name} has no node`);
  }
  return nodes;
}

function whyLate(node: NodeView): string {
  if (node.registeredAt) return 'it booted, but its slurmd did not register within ResumeTimeout';
  return `it ${node.instanceId ? 'did not finish booting' : 'was not launched'} within ResumeTimeout`;
}

/** Slurm has already set these DOWN, and can say no more than that the time ran out. */
export async function fail(controller: Controller, names: string[], limit?: number): Promise<void> {
  const before = await controller.ask('status', { names }).catch(() => ({ nodes: [] }));
  await suspend(controller, names, limit);
  const reasons = new Map<string, string>();
  for (const { name, node } of before.nodes) {
    if (node && isStaying(node)) reasons.set(name, whyLate(node));
  }
  await controller.scontrol.setState('DOWN', reasons);
}
