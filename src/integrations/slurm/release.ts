// Slurm's word that a node has no job overrules its `busyCheck`, which may be unable to reach the controller.
// It says nothing of claims or of `onDrain`, so those are still waited for.
import type { Pool } from '../../config/types.js';
import type { Node } from '../../model/node.js';
import { BATCH } from '../../model/states.js';
import { NEVER, type Reconciler } from '../../runtime/loop.js';
import { type Edit, type LeasedHost, notes, type View } from '../../service/host.js';
import { KEY } from './settings.js';

const LOOK_AGAIN_MS = 5000;

/** By node id: who gave it back, and during which of its drains. */
const jobless = notes<{ actor: string; drain: number }>('slurm-jobless');

function awaitsOnDrain(node: Node): boolean {
  if (!node.run?.agent.hasOnDrain || node.run.agent.boot === null || node.run.agent.boot === 'failed') return false;
  return !('drain' in node && node.drain.done);
}

/** Deletes nodes on which Slurm has no job. */
export async function release(edit: Edit, pool: Pool, nodes: readonly Node[], actor: string): Promise<void> {
  const isFree = (node: Node): boolean => !node.run?.claims && !awaitsOnDrain(node);
  const others = nodes.filter((node) => !isFree(node));
  await edit.deleteNodes(pool, nodes.filter(isFree), actor, true);
  await edit.deleteNodes(pool, others, actor);
  for (const node of await edit.nodesById(others.map(({ id }) => id))) {
    if (node.phase === 'leaving') await jobless.put(edit, node.id, { actor, drain: node.run.drains });
  }
}

interface Remainder {
  /** Nothing but their `busyCheck` holds them. */
  free: { node: Node; pool: Pool; actor: string }[];
  /** The ids of those that have gone, or that were put back in service. */
  over: string[];
  waiting: boolean;
}

async function readRemainder(view: View): Promise<Remainder> {
  const records = await jobless.list(view);
  const nodes = new Map((await view.nodesById(records.map(({ key }) => key))).map((node) => [node.id, node]));
  const remainder: Remainder = { free: [], over: [], waiting: records.length > 0 };
  for (const { key, value } of records) {
    if (remainder.free.length + remainder.over.length >= BATCH) break;
    const node = nodes.get(key);
    const pool = node && view.config.pools.get(node.pool);
    if (!pool || node.phase !== 'leaving' || node.run.drains !== value.drain) remainder.over.push(key);
    else if (!node.run.claims && (!awaitsOnDrain(node) || (await isSilent(view, pool, node))))
      remainder.free.push({ node, pool, actor: value.actor });
  }
  return remainder;
}

/** It will never run its `onDrain`. */
async function isSilent(view: View, pool: Pool, node: Node): Promise<boolean> {
  const heardAt = Date.parse((await view.present([node]))[0]?.heartbeatAt ?? '') || 0;
  return Math.max(heardAt, node.since ?? 0) + pool.unhealthyAfter <= view.now;
}

/** Ends the nodes that `release` had to leave draining. */
export function releaseReconciler(host: LeasedHost): Reconciler {
  async function pass(): Promise<number> {
    const { free, over, waiting } = await host.read(readRemainder);
    if (free.length || over.length) {
      await host.write(async (edit) => {
        const remainder = await readRemainder(edit);
        for (const { node, pool, actor } of remainder.free) await edit.deleteNodes(pool, [node], actor, true);
        for (const id of remainder.over) await jobless.delete(edit, id);
      });
    }
    return waiting ? host.clock.now() + LOOK_AGAIN_MS : NEVER;
  }
  return { name: KEY, topics: [KEY, 'events'], background: true, pass };
}
