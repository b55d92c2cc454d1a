import { mayUse, poolFor } from '../../access/scope.js';
import { parseDuration, parseSize } from '../../model/units.js';
import { type Handlers, reading } from '../context.js';
import { estimateCost, readHistory } from './cost.js';
import { setDemand } from './demand.js';

const DAY_MS = 86_400_000;

const spanOf = (since = ''): number => parseDuration(since) ?? DAY_MS;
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

  getCost: ({ core, caller }, { since }) => estimateCost(core, spanOf(since), (pool) => mayUse(caller, pool)),

  async getHistory(context, { pool, since }) {
    const { core, caller } = context;
    if (pool !== undefined) await reading(context, async (_, config) => poolFor(caller, config, pool));
    return readHistory(core, spanOf(since), (name) => name === (pool ?? name) && mayUse(caller, name));
  },
} satisfies Partial<Handlers>;
