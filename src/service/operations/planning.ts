import { z } from 'zod';
import { cpus } from '../../config/fields.js';
import { anySpelling, durationText, identifier, LIMITS, type Operation, sizeText, stringMap } from './declare.js';
import { choiceView } from './views.js';

export const taskInput = z.strictObject({
  count: z.int().min(1).max(LIMITS.size).default(1),
  cpu: cpus(z.number().min(0).max(100_000)),
  memory: sizeText,
  disk: sizeText.optional(),
  gpu: z.int().min(0).max(1024).optional(),
  labels: stringMap.optional(),
  preemptible: z.boolean().optional(),
  gang: z.boolean().optional().describe('Place all `count` of them, in one pool, or none'),
  id: identifier.optional().describe('Makes it one task, which gets an assignment. Name its claim the same'),
  duration: durationText.optional().describe('How long it is expected to run'),
});

export const planningOperations = {
  putDemand: {
    route: 'PUT /v1/demands/{source}',
    role: 'scheduler',
    summary: "Replace a source's whole list of tasks that need a node",
    input: z.strictObject({
      source: identifier,
      tasks: z.array(anySpelling(taskInput)).max(LIMITS.taskGroups),
      ttl: durationText.optional().describe('It expires unless renewed within this; 5m unless given'),
      dryRun: z.boolean().optional(),
    }),
    output: z.object({
      plan: z.array(z.object({ pool: z.string(), nodes: z.int() })),
      costPerHour: z.number(),
      unplaced: z.array(
        z.object({ task: z.int().describe('Its index in `tasks`'), count: z.int(), reason: z.string() }),
      ),
      explanation: z.array(choiceView),
      assignments: z
        .array(z.object({ task: z.string(), node: z.string() }))
        .describe('By id: where each task should go, on a node that is registered or on its way'),
    }),
  },
} as const satisfies Record<string, Operation>;
