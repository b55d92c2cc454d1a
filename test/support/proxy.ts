import { once } from 'node:events';
import { createServer, type IncomingMessage, request } from 'node:http';
import { type AddressInfo, connect, type Socket } from 'node:net';
import { onTestFinished, vi } from 'vitest';

/**
 * A forward proxy on loopback, named by the environment for the length of the current test. It takes every name to
 * 127.0.0.1, so a call to a name under `.test` gets through only by way of it. `ports` maps a `host:port` to another port.
 */
export async function useProxy({ login = '', ports = {} as Record<string, number> } = {}) {
  const proxy = {
    url: '',
    /** The `host:port` of each tunnel and plain request. */
    seen: [] as string[],
    /** The status with which it refuses everything. Zero hangs up without one. */
    refusal: undefined as number | undefined,
  };
  const refusalOf = ({ headers }: IncomingMessage) =>
    login && headers['proxy-authorization'] !== `Basic ${btoa(login)}` ? 407 : proxy.refusal;
  const portOf = (target: string) => ports[target] ?? Number(target.split(':').at(-1));

  const server = createServer((incoming, response) => {
    const { host, pathname, search } = new URL(incoming.url ?? '');
    proxy.seen.push(host);
    const refusal = refusalOf(incoming);
    if (refusal) return response.writeHead(refusal).end();
    const { method, headers } = incoming;
    const onward = request({ host: '127.0.0.1', port: portOf(host), path: pathname + search, method, headers });
    onward.on('response', (reply) => reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers)));
    incoming.pipe(onward.on('error', () => response.destroy()));
  });
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => socket.destroy())));
  server.on('connect', (incoming, socket) => {
    proxy.seen.push(incoming.url ?? '');
    const refusal = refusalOf(incoming);
    if (refusal !== undefined) return socket.end(refusal ? `HTTP/1.1 ${refusal} Refused\r\n\r\n` : '');
    const onward = connect(portOf(incoming.url ?? ''), '127.0.0.1', () => {
      socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
      socket.pipe(onward).pipe(socket);
    });
    sockets.add(onward.on('error', () => socket.end('HTTP/1.1 502 Bad Gateway\r\n\r\n')));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const credentials = login && `${login.split(':').map(encodeURIComponent).join(':')}@`;
  proxy.url = `http://${credentials}127.0.0.1:${(server.address() as AddressInfo).port}`;
  for (const name of ['https_proxy', 'http_proxy', 'no_proxy', 'NO_PROXY']) vi.stubEnv(name, '');
  for (const name of ['HTTPS_PROXY', 'HTTP_PROXY']) vi.stubEnv(name, proxy.url);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return proxy;
}

/** A loopback address under a name that only the proxy can reach. */
export const behindProxy = (url: string) => url.replace('127.0.0.1', 'cloud.test');
