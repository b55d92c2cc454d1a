// The demands' lists as the planner takes them, and the form in which a node's row keeps its share of them.

import { sha256 } from '../../model/hash.js';
import type { Node } from '../../model/node.js';
import { ruleOf } from '../../model/planner/puzzle.js';
import type { Load, Task } from '../../model/planner/types.js';
import { toMillicpus } from '../../model/units.js';
import type { Snapshot } from './snapshot.js';
import { type DemandTask, type Seen, teamOfSource } from './store.js';

export interface ListedTask extends Task {
  actor: string;
  team: string;
  /** Its index in its source's list. */
  entry: number;
}

export interface Lists {
  /** Those that need a node, the older source first. */
  tasks: ListedTask[];
  seen: Seen[];
  /** The sources that have called since the plan in force was made. */
  called: Set<string>;
}

/** A task and its claim are one thing if they have the same caller and name. */
export function workKey(actor: string | null, name: string): string {
  return `${actor}\n${name}`;
}

/** Tasks without an id are known by what they need. A gang is also known by its count, and its turn among equals. */
function nameOf(task: DemandTask, gangs: Map<string, number>): string {
  if (task.id !== undefined) return `#${task.id}`;
  const rule = task.labels ? sha256(ruleOf(task)).slice(0, 12) : ruleOf(task);
  const needs = `${task.cpu}/${task.memory}/${task.disk}/${task.gpu}/${rule}`;
  if (!task.gang) return needs;
  const gang = `${task.count}x${needs}`;
  gangs.set(gang, (gangs.get(gang) ?? 0) + 1);
  return `${gangs.get(gang)}:${gang}`;
}

/** A task that has had its claim stays out until its source calls again, since it may have ended by now. */
export function listsOf({ demands, inForce, pools: snapshots }: Snapshot): Lists {
  const claims = snapshots.flatMap((pool) => [...pool.claims.values()].flat());
  const claimed = new Set(claims.map(({ actor, name }) => workKey(actor, name)));
  const lists: Lists = { tasks: [], seen: [], called: new Set() };
  for (const { source, actor, pools, tasks, call } of demands) {
    const before = inForce.seen?.find((seen) => seen.source === source && seen.call === call);
    const team = teamOfSource(source);
    const started = new Set(before?.started);
    const gangs = new Map<string, number>();
    for (const [entry, task] of tasks.entries()) {
      const { id, count, memory, disk = 0, gpu, duration, labels, preemptible, gang, running } = task;
      if (id !== undefined && claimed.has(workKey(actor, id))) started.add(id);
      if (id !== undefined && started.has(id)) continue;
      const cpu = toMillicpus(task.cpu);
      const key = `${source}\n${nameOf(task, gangs)}`;
      // biome-ignore format: one line for whose it is, one for what it needs, and one for where it may run
      lists.tasks.push({
        source, actor, entry, key, id,
        count, cpu, memory, disk, gpu, duration,
        labels, preemptible, gang, running, pools, team,
      });
    }
    lists.seen.push({ source, call, started: [...started] });
    if (!before) lists.called.add(source);
  }
  return lists;
}

export type Carried = [key: string, count: number][];

export function carriedBy({ tasks }: Node): Carried {
  return JSON.parse(tasks ?? '[]') as Carried;
}

/** The same text for the same tasks, so that an unchanged plan changes no row. */
export function textOf(load: Load, tasks: readonly Task[]): string {
  const counts = new Map<string, number>();
  for (const [at, count] of load) {
    const { key } = tasks[at] as Task;
    counts.set(key, (counts.get(key) ?? 0) + count);
  }
  return JSON.stringify([...counts].sort(([a], [b]) => (a < b ? -1 : 1)));
}
