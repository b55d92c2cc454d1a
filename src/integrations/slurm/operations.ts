import { z } from 'zod';
import { identifier, nothing, type Operation } from '../../service/operations/declare.js';
import { nodeView } from '../../service/operations/views.js';
import { MAX_NAMES } from './hostlist.js';

const names = z.array(identifier).max(MAX_NAMES);

/** Where one of Slurm's names stands. */
export const standing = z.object({
  name: z.string(),
  node: nodeView.optional().describe('The newest node of that name'),
  needsRegistering: z.boolean().optional().describe('Its pool leaves it to Slurm to say that the node is up'),
  passing: z.boolean().optional().describe("What its node waits for will pass, such as a provisioner's first listing"),
  refused: z.string().optional().describe('Why nothing was done for it'),
  retry: z.boolean().optional().describe('It has no slot yet, but will once the nodes that are going have gone'),
});

export const poolLayout = z
  .object({
    name: z.string(),
    hostlist: z.string(),
    names: z.int(),
    maxNodes: z.int(),
    registrationTimeoutMs: z.number(),
    cpus: z.int().optional(),
    memoryMib: z.int().optional(),
    gpus: z.number().optional(),
  })
  .describe("Sizes are what every one of the pool's machines has, less `reserved`");

const standings = z.object({ nodes: z.array(standing) });

export const SLURM_OPERATIONS = {
  resume: {
    route: 'POST /v1/slurm/resume',
    role: 'scheduler',
    summary: "Reserve a node for each of Slurm's names that has none",
    input: z.strictObject({
      names,
      jobs: z.array(names).max(MAX_NAMES).optional().describe('The names that each job waits for'),
    }),
    output: standings,
  },
  suspend: {
    route: 'POST /v1/slurm/suspend',
    role: 'scheduler',
    summary: "Delete the nodes of Slurm's names, on which it has no job",
    input: z.strictObject({
      names,
      nodeIds: names.optional().describe('Only these nodes, so that a later node of the same name is left alone'),
    }),
    output: standings,
  },
  status: {
    route: 'POST /v1/slurm/status',
    role: 'viewer',
    summary: "Show where Slurm's names stand",
    input: z.strictObject({ names: names.optional().describe('Every name that the caller may use, unless given') }),
    output: standings,
  },
  layout: {
    route: 'POST /v1/slurm/layout',
    role: 'viewer',
    summary: 'Show what slurm.conf needs to know of each pool',
    input: nothing,
    output: z.object({ pools: z.array(poolLayout) }),
  },
} as const satisfies Record<string, Operation>;
