import type { z } from 'zod';
import { MusterError } from '../../model/errors.js';
import { parseDuration, parseSize } from '../../model/units.js';
import type { DemandTask } from '../../orders/demand/store.js';
import type { Handlers } from '../context.js';
import type { taskInput } from '../operations/planning.js';
import { setDemand } from './demand.js';

const mibOf = (size = ''): number => parseSize(size) ?? 0;

function toTasks(tasks: z.output<typeof taskInput>[]): DemandTask[] {
  const entries = new Map<string, number>();
  return tasks.map(({ count, cpu, memory, disk, gpu = 0, labels, preemptible, gang, id, duration = '' }, at) => {
    const refuse = (problem: string): MusterError => new MusterError('invalid_argument', `tasks[${at}].${problem}`);
    if (id !== undefined) {
      if (count > 1) throw refuse('count must be 1, since a task with an id is one task');
      if (entries.has(id)) throw refuse(`id is ${JSON.stringify(id)}, as is that of tasks[${entries.get(id)}]`);
      entries.set(id, at);
    }
    const needs = { cpu, memory: mibOf(memory), disk: mibOf(disk), gpu };
    return { count, ...needs, labels, preemptible, gang, id, duration: parseDuration(duration) };
  });
}

export const planningHandlers = {
  putDemand: ({ core, caller }, { source, tasks, ttl = '', dryRun }) =>
    setDemand(core, caller, {
      source,
      dryRun,
      ttl: parseDuration(ttl),
      tasks: toTasks(tasks),
    }),
} satisfies Partial<Handlers>;
