import { z } from 'zod';
import { adminOperations } from './admin.js';
import { identifier, type Operation } from './declare.js';
import { moneyOperations } from './money.js';
import { nodeOperations } from './nodes.js';
import { orderOperations } from './orders.js';
import { planningOperations } from './planning.js';
import { poolOperations } from './pools.js';
import { tokenOperations } from './tokens.js';
import { eventView } from './views.js';

/** Every operation, declared once. Routes, OpenAPI, RPCs and the client's types come from here. */
export const OPERATIONS = {
  ...poolOperations,
  ...orderOperations,
  ...nodeOperations,
  ...planningOperations,
  ...moneyOperations,
  ...adminOperations,
  ...tokenOperations,
} as const;

/** The one operation that streams: `output` is each message. */
export const WATCH_EVENTS = {
  route: 'GET /v1/events',
  role: 'viewer',
  summary: 'Follow events as they are committed',
  input: z.strictObject({
    after: z
      .string()
      .regex(/^\d{1,15}$/, "must be an event's id")
      .optional()
      .describe('Resume after this id. Without it, the stream starts now'),
    pool: identifier.optional(),
  }),
  output: eventView,
} as const satisfies Operation;

export type OperationName = keyof typeof OPERATIONS;
export type Input<N extends OperationName> = z.infer<(typeof OPERATIONS)[N]['input']>;
export type Output<N extends OperationName> = z.infer<(typeof OPERATIONS)[N]['output']>;
export type WatchInput = z.infer<typeof WATCH_EVENTS.input>;
