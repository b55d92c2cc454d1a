import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type RequestListener, type ServerResponse } from 'node:http';
import { createServer as createTlsServer, type ServerOptions } from 'node:https';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import type { Clock } from '../../src/runtime/clock.js';
import { systemClock } from '../../src/runtime/clock.js';
import type { EventView, NodeView, PoolView, RequestView } from '../../src/service/operations/views.js';

export interface Seen {
  method: string;
  path: string;
  query: Record<string, string>;
  headers: IncomingHttpHeaders;
  body: Record<string, unknown> | undefined;
}

/** Returns a JSON answer, or nothing after dealing with `response` itself. `count` starts at 1 for each route. */
type Handler = (request: Seen, response: ServerResponse, count: number) => unknown;

/** A scripted HTTP API, for answers and faults that the real service gives only rarely. It ends with the test. */
export async function mockApi(routes: Record<string, Handler | object>, tls?: ServerOptions) {
  const seen: Seen[] = [];
  const listener: RequestListener = async (incoming, response) => {
    const { pathname: path, searchParams } = new URL(incoming.url ?? '', 'http://mock');
    const { method = '', headers } = incoming;
    const raw = await text(incoming);
    const request = {
      method,
      path,
      query: Object.fromEntries(searchParams),
      headers,
      body: raw ? JSON.parse(raw) : undefined,
    };
    seen.push(request);
    const route = routes[`${method} ${path}`];
    if (!route) return refuse(response, 404, 'not_found', `No route ${method} ${path}`);
    const count = seen.filter((other) => other.method === method && other.path === path).length;
    const answer = typeof route === 'function' ? route(request, response, count) : route;
    if (answer && !response.headersSent) response.end(JSON.stringify(answer));
  };
  const server = (tls ? createTlsServer(tls, listener) : createServer(listener)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const close = () => {
    server.closeAllConnections();
    return new Promise<void>((resolve) => server.close(() => resolve()));
  };
  onTestFinished(close);
  return {
    url: `${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`,
    seen,
    server,
    close,
  };
}

export function refuse(response: ServerResponse, status: number, code: string, detail: string, more = {}) {
  response.writeHead(status, { 'content-type': 'application/problem+json' });
  response.end(JSON.stringify({ status, code, detail, ...more }));
}

export function hangUp(response: ServerResponse) {
  response.destroy();
}

export function openStream(response: ServerResponse) {
  return response.writeHead(200, { 'content-type': 'text/event-stream' });
}

/** Skips the pauses between attempts, and leaves the longer time limits alone. */
export const hastyClock: Clock = {
  now: systemClock.now,
  after: (ms, task) => systemClock.after(ms < 5000 ? 0 : ms * 10, task),
};

const createdAt = '2030-01-01T00:00:00.000Z';

export function aNode(name: string, more: Partial<NodeView> = {}): NodeView {
  return { id: `id-${name}`, name, pool: 'cpu', state: 'pending', createdAt, ...more };
}

export function aRequest(nodes: NodeView[], more: Partial<RequestView> = {}): RequestView {
  return {
    id: 'r1',
    pool: 'cpu',
    state: 'pending',
    requested: nodes.length,
    granted: nodes.length,
    nodes,
    createdAt,
    ...more,
  };
}

export function aPool(more: Partial<PoolView> = {}): PoolView {
  const counts = { pending: 0, registered: 0, draining: 0, terminating: 0 };
  const sizes = { minNodes: 0, maxNodes: 5, desired: 0, headroom: 5, requested: 0, held: 0, orphans: 0 };
  return {
    name: 'cpu',
    ...sizes,
    counts,
    problems: [],
    paused: false,
    costPerHour: 0,
    caps: [],
    machines: [],
    orders: [],
    ...more,
  };
}

export function anEvent(id: number, more: Partial<EventView> = {}): EventView {
  return { id: String(id), time: createdAt, type: 'scale.granted', actor: 'batch', message: `event ${id}`, ...more };
}
