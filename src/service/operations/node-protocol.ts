import { z } from 'zod';
import { identifier, type Operation, plainText } from './declare.js';

const drainNumber = z
  .int()
  .min(0)
  .max(2 ** 31 - 1);

const exitCode = z
  .int()
  .min(-(2 ** 31))
  .max(2 ** 31 - 1);

const output = z.string().max(32_768);

/**
 * What nodes call, over HTTP only. The bearer token is the launch's token for `join`, and the node's own key after
 * that. With `Accept: text/plain`, a reply is one `path base64(value)` line for each value, which a shell can read.
 */
export const NODE_OPERATIONS = {
  join: {
    route: 'POST /v1/join',
    summary: "Trade a launch's token for a node's identity and credentials",
    input: z.strictObject({
      instanceId: identifier,
      key: z.string().regex(/^[\w+/=-]{32,128}$/, 'must be 32 to 128 random characters'),
      attestation: z.string().max(16_384).optional(),
    }),
    output: z.object({
      nodeId: z.string(),
      name: z.string(),
      zone: z.string(),
      setHostname: z.boolean().describe('The caller chose the name, and expects it as the host name'),
      credentials: z.record(z.string(), z.string()).describe('Each in base64'),
    }),
  },
  heartbeat: {
    route: 'POST /v1/heartbeat',
    summary: "Report a node's boot and health, and learn whether it is draining",
    input: z.strictObject({
      nodeId: identifier,
      status: z.enum(['booting', 'ready', 'failed']),
      step: plainText(255).optional().describe('The step that is starting, or that failed'),
      exitCode: exitCode.optional(),
      output: output.optional().describe("The tail of the running or failed step's output, in base64"),
      hookFailure: z
        .strictObject({ hook: plainText(64), exitCode, output: output.describe('Its tail, in base64') })
        .optional()
        .describe('A hook such as onDrain or busyCheck failed. Sent until a heartbeat with it is answered'),
      guard: z.enum(['on', 'off', 'failed']).optional(),
      busy: z.boolean().optional(),
      drainSeen: drainNumber.optional().describe('The `drain` that the node knew of before it checked `busy`'),
      drainDone: drainNumber.optional().describe('The `drain` for which `onDrain` has ended'),
      preempted: z.boolean().optional(),
    }),
    output: z.object({
      state: z.string(),
      drain: z.int().describe('0, or a number that is new for each drain'),
      intervalMs: z.int(),
    }),
  },
} as const satisfies Record<string, Omit<Operation, 'role'>>;

export type NodeOperationName = keyof typeof NODE_OPERATIONS;
export type NodeInput<N extends NodeOperationName> = z.infer<(typeof NODE_OPERATIONS)[N]['input']>;
export type NodeOutput<N extends NodeOperationName> = z.infer<(typeof NODE_OPERATIONS)[N]['output']>;
