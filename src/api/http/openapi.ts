import { createRequire } from 'node:module';
import { z } from 'zod';
import { ERRORS } from '../../model/errors.js';
import type { Operation } from '../../service/operations/declare.js';
import { OPERATIONS, WATCH_EVENTS } from '../../service/operations/index.js';
import { NODE_OPERATIONS } from '../../service/operations/node-protocol.js';
import { eventView, nodeView, orderView, orphanView, poolView, requestView } from '../../service/operations/views.js';
import type { ApiContext } from '../context.js';
import { bind, IDEMPOTENCY_HEADER } from './binding.js';
import { PROBLEM_TYPE } from './problem.js';

type Described = Omit<Operation, 'role'> & { role?: string };

const errorView = z.object({
  title: z.string(),
  status: z.int(),
  code: z.enum(Object.keys(ERRORS)).describe('Stable'),
  detail: z.string(),
  requestId: z.string(),
  limitedBy: z.string().optional().describe('With `cap_reached`: the configuration path of the cap'),
});

/** Named, so that a generated client has one type for each. */
const RESOURCES = {
  Node: nodeView,
  Pool: poolView,
  Order: orderView,
  Grant: requestView,
  Event: eventView,
  Orphan: orphanView,
  Error: errorView,
};

const TEXT = { schema: { type: 'string' } };
const reference = (name: string): object => ({ $ref: `#/components/schemas/${name}` });
const PROBLEM = { description: 'An error', content: { [PROBLEM_TYPE]: { schema: reference('Error') } } };

function resourceName(schema: unknown): string | undefined {
  return Object.entries(RESOURCES).find(([, resource]) => resource === schema)?.[0];
}

/** `own` is the resource being defined, which must not refer to itself. */
function schemaOf(schema: z.ZodType, own?: z.ZodType): Record<string, unknown> {
  const { $schema: _dialect, ...json } = z.toJSONSchema(schema, {
    // As input, an answer's schema stays open to the fields of later versions.
    io: 'input',
    override({ zodSchema, jsonSchema }) {
      // Most languages' validators don't know Unicode properties.
      if (jsonSchema.pattern?.includes('\\p{')) delete jsonSchema.pattern;
      const name = (zodSchema as unknown) === own ? undefined : resourceName(zodSchema);
      if (!name) return;
      for (const key of Object.keys(jsonSchema)) delete jsonSchema[key];
      Object.assign(jsonSchema, reference(name));
    },
  });
  return json;
}

function describe(operationId: string, operation: Described): object {
  const { input, output, role, summary, status = 200 } = operation;
  const parameters: object[] = [];
  const body: Record<string, z.ZodType> = {};
  for (const [field, place] of bind(operation).places) {
    const schema: z.ZodType = input.shape[field];
    const name = place === 'header' ? IDEMPOTENCY_HEADER : field;
    const required = !(schema instanceof z.ZodOptional);
    if (place === 'body') body[field] = schema;
    else parameters.push({ name, in: place, required, schema: schemaOf(schema) });
  }
  const bodySchema = schemaOf(z.strictObject(body));
  const streams = operation === WATCH_EVENTS;
  if (streams) parameters.push({ name: 'Last-Event-ID', in: 'header', required: false, ...TEXT });
  const content = {
    [streams ? 'text/event-stream' : 'application/json']: { schema: schemaOf(output) },
    ...(!role && { 'text/plain': TEXT }),
  };
  return {
    operationId,
    summary,
    description: role ? `Needs the role ${role}.` : 'Called by nodes, with a token of their own.',
    parameters,
    ...(Object.keys(body).length > 0 && {
      requestBody: { required: 'required' in bodySchema, content: { 'application/json': { schema: bodySchema } } },
    }),
    responses: { [status]: { description: status === 202 ? 'Accepted' : 'Done', content }, default: PROBLEM },
  };
}

function plainRoute(operationId: string, summary: string, type: string, more: object = {}): Record<string, object> {
  const responses = { 200: { description: 'Done', content: { [type]: {} } }, default: PROBLEM };
  return { get: { operationId, summary, responses, ...more } };
}

const WEBHOOK = {
  operationId: 'receiveWebhook',
  summary: 'Take a delivery for one of the configured webhooks',
  description: 'Takes no API token: `standard` is signed, and `alertmanager` sends its secret as the bearer token.',
  security: [{}, { token: [] }],
  parameters: [
    { name: 'name', in: 'path', required: true, ...TEXT },
    ...['id', 'timestamp', 'signature'].map((part) => ({ name: `webhook-${part}`, in: 'header', ...TEXT })),
  ],
  requestBody: { required: true, content: { 'application/json': { schema: { type: 'object' } } } },
  responses: {
    202: { description: 'Accepted, also when the pool is full', content: { 'application/json': {} } },
    default: PROBLEM,
  },
};

export function openApiDocument(integrations: ApiContext['integrations']): object {
  const open = { security: [] };
  const paths: Record<string, Record<string, object>> = {
    '/healthz': plainRoute('checkLive', 'Show that the process answers', 'application/json', open),
    '/readyz': plainRoute('checkReady', 'Show that this replica can serve', 'application/json', open),
    '/metrics': plainRoute('getMetrics', 'Read metrics for Prometheus', 'text/plain'),
    '/v1/webhooks/{name}': { post: WEBHOOK },
  };
  const all: Record<string, Described> = { ...OPERATIONS, watchEvents: WATCH_EVENTS, ...NODE_OPERATIONS };
  for (const { key, operations = {} } of integrations) {
    for (const [name, operation] of Object.entries(operations)) {
      all[key + name.replace(/^./, (first) => first.toUpperCase())] = operation;
    }
  }
  for (const [name, operation] of Object.entries(all)) {
    const { method, path } = bind(operation);
    paths[path] = { ...paths[path], [method.toLowerCase()]: describe(name, operation) };
  }
  const { version, description } = createRequire(import.meta.url)('../../../package.json');
  return {
    openapi: '3.1.0',
    info: { title: 'Muster', version, description },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
      schemas: Object.fromEntries(Object.entries(RESOURCES).map(([name, view]) => [name, schemaOf(view, view)])),
    },
  };
}
