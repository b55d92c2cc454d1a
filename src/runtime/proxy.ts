import type { ClientRequest } from 'node:http';
import type { AgentOptions } from 'node:https';
import { isIPv6, connect as plainConnect } from 'node:net';
import type { Duplex } from 'node:stream';
import { checkServerIdentity, connect as secureConnect } from 'node:tls';
import { Agent, type AgentConnectOpts } from 'agent-base';
import { HttpProxyAgent } from 'http-proxy-agent';
import { HttpsProxyAgent } from 'https-proxy-agent';
import type { Dispatcher } from 'undici';
import { messageOf } from '../model/errors.js';
import { systemClock } from './clock.js';
import { hasProxy, proxyError, proxyFor } from './proxy-choice.js';

const TUNNEL_TIMEOUT_MS = 10_000;

type SecureOptions = Extract<AgentConnectOpts, { secureEndpoint: true }>;

function noTunnel(proxy: URL, host: string | undefined, cause: string): Error {
  return proxyError(`The proxy ${proxy.host} opened no tunnel to ${host}: ${cause}`);
}

async function tunnel(proxy: URL, request: ClientRequest, options: SecureOptions): Promise<Duplex> {
  // Node can't end a request that has no socket yet, so the tunnel has a deadline of its own.
  const ending = new AbortController();
  const cancel = systemClock.after(TUNNEL_TIMEOUT_MS, () => ending.abort());
  let status: number | undefined;
  request.once('proxyConnect', (reply: { statusCode: number }) => (status = reply.statusCode));
  try {
    const socket = await new HttpsProxyAgent(proxy, { signal: ending.signal }).connect(request, {
      // Left to itself, the library checks an IP address's certificate against the proxy's name.
      checkServerIdentity: (_, cert) => checkServerIdentity(options.servername || (options.host ?? ''), cert),
      ...options,
    });
    // The library would pass the proxy's refusal off as the server's answer.
    if (status !== 200) throw new Error(`it answered ${status}`);
    return socket;
  } catch (error) {
    const cause = ending.signal.aborted ? 'no answer in time' : messageOf(error);
    throw noTunnel(proxy, options.host, cause);
  } finally {
    cancel();
  }
}

class RoutingAgent extends Agent {
  connect(request: ClientRequest, options: AgentConnectOpts): Duplex | Agent | Promise<Duplex> {
    const { host = 'localhost', port, secureEndpoint } = options;
    const proxy = proxyFor(`${secureEndpoint ? 'https' : 'http'}://${isIPv6(host) ? `[${host}]` : host}:${port}`);
    if (options.secureEndpoint) return proxy ? tunnel(proxy, request, options) : secureConnect(options);
    return proxy ? new HttpProxyAgent(proxy) : plainConnect(options);
  }
}

/**
 * For `node:http`, `node:https` and the SDKs: an agent that sends each request through the environment's proxy, or
 * directly, as `proxyFor` says. Undefined where the environment has no proxy.
 */
export function proxyAgent(options: AgentOptions = {}): Agent | undefined {
  return hasProxy() ? new RoutingAgent(options) : undefined;
}

const dispatchers = new Map<string, Dispatcher>();

/** `fetch` through the environment's proxy. A redirect would keep that route, so pass `redirect: 'manual'`. */
export const proxiedFetch: typeof fetch = async (input, init) => {
  const proxy = proxyFor(input instanceof Request ? input.url : input);
  if (!proxy) return fetch(input, init);
  const undici = await import('undici');
  const dispatcher = dispatchers.get(proxy.href) ?? new undici.ProxyAgent({ uri: proxy.href, proxyTunnel: false });
  dispatchers.set(proxy.href, dispatcher);
  // Node's own fetch is another version of undici, whose classes and dispatchers don't mix with these.
  const request = new Request(input, init);
  const { url, method, redirect } = request;
  const signal = init?.signal ?? request.signal;
  const body = request.body && (await request.arrayBuffer());
  try {
    const options = { method, headers: [...request.headers], body, redirect, signal, dispatcher };
    return (await undici.fetch(url, options)) as unknown as Response;
  } catch (error) {
    const status = /^Proxy response \((\d+)\)/.exec(messageOf(rootCause(error)))?.[1];
    const hungUp = (error as { cause?: { code?: string } }).cause?.code === 'UND_ERR_PRX_CONN';
    if (!status && !hungUp) throw error;
    throw noTunnel(proxy, new URL(url).hostname, status ? `it answered ${status}` : 'it hung up');
  }
};

function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause ? rootCause(error.cause) : error;
}
