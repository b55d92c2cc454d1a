import type { FastifyInstance, FastifyRequest } from 'fastify';
import { MusterError } from '../../model/errors.js';
import type { Caller } from '../../service/muster.js';
import type { Operation } from '../../service/operations/declare.js';
import { OPERATIONS, type OperationName, WATCH_EVENTS } from '../../service/operations/index.js';
import { NODE_OPERATIONS, type NodeOperationName } from '../../service/operations/node-protocol.js';
import type { ApiContext } from '../context.js';
import { bind } from './binding.js';
import { streamEvents } from './events.js';
import { METRICS_TYPE, renderMetrics } from './levels.js';
import { openApiDocument } from './openapi.js';
import { toPlainText, wantsPlainText } from './plain-text.js';

declare module 'fastify' {
  interface FastifyContextConfig {
    /** The route stays open to clients without a certificate when `clientCaFile` is set. */
    withoutClientCertificate?: boolean;
  }
  interface FastifyRequest {
    /** Set on the routes that take an API token. */
    caller: Caller;
  }
}

const METHODS = ['GET', 'POST', 'PUT', 'DELETE'] as const;

export function addRoutes(app: FastifyInstance, context: ApiContext): void {
  const { muster, guard, limits } = context;
  const config = { withoutClientCertificate: true };
  app.decorateRequest('caller');

  // Before the body, so that a stranger's is never held in memory.
  const onRequest = async (request: FastifyRequest): Promise<void> => {
    request.caller = await guard.admit(request.socket, request.headers.authorization);
  };

  for (const [name, operation] of Object.entries(OPERATIONS) as [OperationName, Operation][]) {
    const { method, url, read } = bind(operation);
    app.route({
      method,
      url,
      onRequest,
      handler(request, reply) {
        reply.code(operation.status ?? 200);
        return muster.call(name, request.caller, read(request));
      },
    });
  }

  for (const [name, operation] of Object.entries(NODE_OPERATIONS) as [NodeOperationName, Omit<Operation, 'role'>][]) {
    const { method, url, read } = bind(operation);
    app.route({
      method,
      url,
      config,
      bodyLimit: limits.nodeBodyBytes,
      async handler(request, reply) {
        const output = await guard.callAsNode(name, request.socket, request.headers.authorization, read(request));
        reply.header('cache-control', 'no-store');
        return wantsPlainText(request.headers.accept) ? toPlainText(output) : output;
      },
    });
  }

  const events = bind(WATCH_EVENTS);
  app.get(events.url, { onRequest, exposeHeadRoute: false }, (request, reply) =>
    streamEvents(context, request.caller, events.read(request), request, reply),
  );

  app.get('/healthz', { config }, () => ({ status: 'ok' }));
  app.get('/readyz', { config }, () => guard.checkReady().then(() => ({ status: 'ready' })));
  app.get('/metrics', { onRequest }, (request, reply) => {
    reply.type(METRICS_TYPE);
    return renderMetrics(context, request.caller);
  });

  let openApi: string | undefined;
  app.get('/openapi.json', (request, reply) => {
    guard.limitAddress(request.socket);
    reply.type('application/json');
    openApi ??= JSON.stringify(openApiDocument(context.integrations));
    return openApi;
  });
}

export function noSuchRoute(request: FastifyRequest): MusterError {
  const [url = ''] = request.url.split('?', 1);
  const methods = METHODS.filter((method) => request.server.findRoute({ method, url }));
  const hint = methods.length ? `This path takes ${methods.join(' or ')}` : '/openapi.json lists the routes';
  return new MusterError('not_found', `There is no route ${request.method} ${url.slice(0, 200)}. ${hint}`);
}
