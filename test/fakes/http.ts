import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import type { CloudModel, Operation, Refusal } from './model.js';

/** What every `start…(options)` of a fake cloud gives. */
export interface FakeCloud<Data = unknown> {
  model: CloudModel<Data>;
  /** A provisioner as a configuration file has it, with `cloud`, `endpoint` and `auth`. */
  provisioner: Record<string, unknown>;
  /** The secrets that `provisioner` refers to. */
  env: Record<string, string>;
  /** An instance type that it sells. */
  type: string;
  /** The disks, interfaces and addresses that outlived their instances. */
  leftovers?(): string[];
  /** Rejects if the fake itself threw while answering. */
  close(): Promise<void>;
}

export interface FakeRequest {
  method: string;
  url: URL;
  /** The path and query, exactly as sent. */
  target: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export interface Reply {
  /** 200, if left out. */
  status?: number;
  headers?: Record<string, string>;
  /** Anything but a string or a Buffer is sent as JSON. */
  body?: unknown;
}

/** Throw it from a route or its `run` to answer with an error. */
export class Rejection extends Error {
  constructor(readonly reply: Reply) {
    super(`Rejected with ${reply.status}`);
  }
}

export interface Route {
  /** Without one, the call is neither logged nor struck by faults: for token and time services. */
  operation?: Operation;
  run(): Reply | Promise<Reply>;
}

export interface Wire {
  /** Says what a request is. Changes belong in `run`, which a fault may delay or leave out. */
  route(request: FakeRequest): Route;
  /** The cloud's own shape of an injected error. `Retry-After` is added where the fault has one. */
  refuse(fault: Refusal, request: FakeRequest): Reply;
  tls?: { key: string | Buffer; cert: string | Buffer };
}

/** By a fake's model: what a gateway in front of it answers to every call, in the cloud's place. */
export const gateways = new WeakMap<object, Reply>();

async function replyOf(run: Route['run']) {
  try {
    return await run();
  } catch (error) {
    if (error instanceof Rejection) return error.reply;
    throw error;
  }
}

/** Undefined when the connection is to be dropped. */
async function answer(model: Pick<CloudModel, 'call'>, wire: Wire, request: FakeRequest) {
  const { operation, run } = wire.route(request);
  if (!operation) return run();
  if (gateways.has(model)) return gateways.get(model);
  const result = await model.call(operation, () => replyOf(run), `${request.target} ${request.body}`);
  if (result.kind !== 'refused') return result.kind === 'reply' ? result.value : undefined;
  const reply = wire.refuse(result.fault, request);
  const { retryAfterMs } = result.fault;
  if (retryAfterMs === undefined) return reply;
  return { ...reply, headers: { 'retry-after': String(Math.ceil(retryAfterMs / 1000)), ...reply.headers } };
}

function send(response: ServerResponse, { status = 200, headers, body = '' }: Reply) {
  const raw = typeof body === 'string' || Buffer.isBuffer(body);
  response.writeHead(status, { ...(!raw && { 'content-type': 'application/json' }), ...headers });
  response.end(raw ? body : JSON.stringify(body));
}

/** Serves a wire layer on a free loopback port, under the model's faults. */
export async function serveFake(model: Pick<CloudModel, 'call'>, wire: Wire) {
  const scheme = wire.tls ? 'https' : 'http';
  const bugs: unknown[] = [];
  const handle = async (incoming: IncomingMessage, response: ServerResponse) => {
    const body = await buffer(incoming).catch(() => undefined);
    if (!body) return;
    const { method = 'GET', url: target = '/', headers } = incoming;
    try {
      const reply = await answer(model, wire, {
        method,
        url: new URL(`${scheme}://${headers.host}${target}`),
        target,
        headers,
        body,
      });
      if (reply) send(response, reply);
      else response.destroy();
    } catch (error) {
      if (!(error instanceof Rejection)) bugs.push(error);
      send(response, error instanceof Rejection ? error.reply : { status: 500, body: `The fake threw: ${error}` });
    }
  };
  const server = wire.tls ? createTlsServer(wire.tls, handle) : createServer(handle);
  // A connection that closed while idle would look like a fault that no test asked for.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  const url = `${scheme}://127.0.0.1:${port}`;
  return {
    url,
    port,
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
      if (bugs.length) throw bugs[0];
    },
  };
}
