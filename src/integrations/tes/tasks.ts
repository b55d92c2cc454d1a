import { z } from 'zod';
import { isMapping } from '../../config/values.js';
import type { DemandTask } from '../../service/host.js';
import type { Server } from './settings.js';

const ENDED = ['COMPLETE', 'EXECUTOR_ERROR', 'SYSTEM_ERROR', 'CANCELED', 'PREEMPTED'];
/** Beyond every machine, and small enough to count with exactly. */
const LARGEST = 2 ** 30;

/** Servers that are built on protobuf may answer in camel case. */
export function withSnakeKeys<T extends z.ZodType>(schema: T): z.ZodType<z.output<T>> {
  const snake = (key: string): string => key.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  return z.preprocess(
    (value) =>
      isMapping(value) ? Object.fromEntries(Object.entries(value).map(([key, item]) => [snake(key), item])) : value,
    schema,
  );
}

/** 64-bit numbers come as text. One task's nonsense counts as not given, and never fails the list. */
const amount = z
  .union([z.number(), z.string()])
  .transform((value) => (Number(value) > 0 ? Math.min(Number(value), LARGEST) : undefined))
  .optional()
  .catch(undefined);
const mapping = z.record(z.string(), z.unknown()).optional().catch(undefined);

const resources = withSnakeKeys(
  z.object({
    cpu_cores: amount,
    ram_gb: amount,
    disk_gb: amount,
    preemptible: z.boolean().catch(false),
    backend_parameters: mapping,
  }),
);
const attempt = withSnakeKeys(z.object({ start_time: z.string().nullish(), end_time: z.string().nullish() }));

export const taskSchema = z
  .object({
    id: z.string().min(1),
    state: z.string().nullish(),
    name: z.string().optional().catch(undefined),
    tags: mapping,
    resources: resources.optional().catch(undefined),
    logs: z.array(attempt).catch([]),
  })
  .transform(({ state, logs, ...task }) => {
    const started = !!logs.at(-1)?.start_time && !logs.at(-1)?.end_time;
    // A task in an unknown state neither waits nor has ended: it keeps a node, and buys none.
    const waiting = state === 'QUEUED' || (state === 'INITIALIZING' && !started);
    return { ...task, state, waiting, ended: ENDED.includes(state ?? '') };
  });

export type TesTask = z.output<typeof taskSchema>;

export interface Group {
  demand: DemandTask;
  tasks: TesTask[];
}

/** A "GB" is read as a GiB, as Cromwell means it, which is never too little. */
function needsOf({ resources, waiting }: TesTask, { defaults }: Server): Omit<DemandTask, 'count'> {
  const gpu = Object.entries(resources?.backend_parameters ?? {}).find(([key]) => /^gpus?$/i.test(key))?.[1];
  return {
    cpu: resources?.cpu_cores ?? defaults.cpu,
    memory: resources?.ram_gb ? Math.ceil(resources.ram_gb * 1024) : defaults.memory,
    disk: Math.ceil((resources?.disk_gb ?? 0) * 1024),
    gpu: Math.ceil(amount.parse(gpu) ?? 0),
    preemptible: resources?.preemptible ?? false,
    running: !waiting,
  };
}

/** Equal tasks together, in an order that doesn't depend on the server's. */
export function groupTasks(tasks: readonly TesTask[], server: Server): Group[] {
  const groups = new Map<string, Group>();
  for (const task of tasks) {
    const needs = needsOf(task, server);
    const key = JSON.stringify(needs);
    const group = groups.get(key) ?? { demand: { ...needs, count: 0 }, tasks: [] };
    group.demand.count = group.tasks.push(task);
    groups.set(key, group);
  }
  return [...groups].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, group]) => group);
}
