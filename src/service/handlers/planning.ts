import { parseDuration, parseSize } from '../../model/units.js';
import type { Handlers } from '../context.js';
import { setDemand } from './demand.js';

const mibOf = (size = ''): number => parseSize(size) ?? 0;

export const planningHandlers = {
  putDemand: ({ core, caller }, { source, tasks, ttl = '', dryRun }) =>
    setDemand(core, caller, {
      source,
      dryRun,
      ttl: parseDuration(ttl),
      tasks: tasks.map(({ count, cpu, memory, disk, gpu = 0, labels, preemptible, gang }) => ({
        count,
        cpu,
        memory: mibOf(memory),
        disk: mibOf(disk),
        gpu,
        labels,
        preemptible,
        gang,
      })),
    }),
} satisfies Partial<Handlers>;
