import { z } from 'zod';
import { name, secrets } from '../../config/fields.js';
import { cap, period } from '../../config/schema/service.js';
import type { Config } from '../../config/types.js';

export const KEY = 'webhooks';

const common = {
  pool: name.describe('The pool that it sizes.'),
  team: name.optional().describe('The team whose nodes it orders.'),
  secret: secrets.describe('One secret or, during a rotation, a list.'),
};

const standard = z.strictObject({
  kind: z.literal('standard'),
  ...common,
  tolerance: period.prefault('5m').describe("How far a delivery's timestamp may be from this clock."),
});

const alertmanager = z.strictObject({
  kind: z.literal('alertmanager'),
  ...common,
  nodes: cap.default(1).describe('What each firing alert holds, unless it has a muster_nodes annotation.'),
  ttl: period.prefault('5h').describe('A hold ends this long after its last delivery. Keep it above repeat_interval.'),
});

export const webhooksSchema = z
  .record(
    name,
    z.discriminatedUnion('kind', [standard, alertmanager], {
      error: 'is not a kind of webhook. Write standard or alertmanager',
    }),
  )
  .describe('Callers that scale a pool through POST /v1/webhooks/NAME.');

export type StandardWebhook = z.output<typeof standard>;
export type AlertWebhook = z.output<typeof alertmanager>;
export type Webhook = StandardWebhook | AlertWebhook;

export function webhooksOf(config: Config): Map<string, Webhook> {
  return new Map(Object.entries((config.integrations.get(KEY) ?? {}) as Record<string, Webhook>));
}
