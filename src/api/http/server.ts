import { createServer, type ServerOptions } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { type FastifyInstance, fastify } from 'fastify';
import type { ApiContext, Certificates, Listener } from '../context.js';
import { createListener, tlsOptions } from '../listener.js';
import { acceptJsonBodies } from './body.js';
import { countBodies } from './body-allowance.js';
import { refuseConnection, sendProblem } from './problem.js';
import { addRoutes, noSuchRoute } from './routes.js';

/**
 * More routes, in a Fastify scope of their own. They share the JSON parser, the limits, the problem documents and the
 * demand for a client certificate. Each checks its own callers, with `guard.admit` or `guard.limitAddress`.
 */
export type HttpPlugin = (app: FastifyInstance, context: ApiContext) => void | Promise<void>;

export async function createHttpListener(
  context: ApiContext,
  certificates: Certificates | undefined,
  plugins: readonly HttpPlugin[],
): Promise<Listener> {
  const { guard, reporter, limits, logger } = context;
  const options: ServerOptions = {
    maxHeaderSize: limits.headerBytes,
    requestTimeout: limits.requestMs,
    keepAliveTimeout: limits.idleMs,
    connectionsCheckingInterval: Math.ceil(limits.requestMs / 10),
  };
  const server = certificates
    ? createSecureServer({ ...options, ...tlsOptions(certificates, context) })
    : createServer(options);
  server.setTimeout(limits.stalledMs);

  const app = fastify({
    serverFactory: (handler) => server.on('request', handler),
    bodyLimit: limits.bodyBytes,
    routerOptions: { maxParamLength: limits.headerBytes },
    genReqId: (request) => reporter.requestId(request.headers['x-request-id']),
    frameworkErrors: (error, request, reply) => sendProblem(context, error, request, reply),
    clientErrorHandler: (error, socket) => refuseConnection(context, error, socket),
  });
  acceptJsonBodies(app, limits);
  countBodies(app, context);
  app.setErrorHandler((error, request, reply) => sendProblem(context, error, request, reply));
  app.setNotFoundHandler((request) => {
    throw noSuchRoute(request);
  });
  app.addHook('onRequest', (request, reply, done) => {
    reply.header('x-request-id', request.id);
    if (guard.policy.needsClientCertificate && !request.routeOptions.config.withoutClientCertificate) {
      guard.checkCertificate(request.socket);
    }
    if (!request.is404) return done();
    // Here rather than in the handler, so that the body of a request for nothing is never parsed.
    guard.limitAddress(request.socket);
    done(noSuchRoute(request));
  });
  if (logger.verbose) {
    app.addHook('onResponse', ({ id, method, routeOptions, caller }, { statusCode }, done) => {
      const fields = { requestId: id, call: `${method} ${routeOptions.url ?? '(no route)'}`, caller: caller?.name };
      logger.log.debug({ ...fields, status: statusCode }, 'Answered a request');
      done();
    });
  }

  addRoutes(app, context);
  for (const plugin of plugins) app.register(async (scope) => plugin(scope, context));
  await app.ready();

  const listener = createListener(server, certificates, context, () => server.closeIdleConnections());
  return {
    ...listener,
    async close() {
      await listener.close();
      await app.close();
    },
  };
}
