import { once } from 'node:events';
import type { AddressInfo, Server, Socket } from 'node:net';
import type { TlsOptions, Server as TlsServer } from 'node:tls';
import type { ApiContext, Certificates, Listener } from './context.js';

const RETIRE_EVERY_MS = 25;

export function tlsOptions(certificates: Certificates, { limits }: ApiContext): TlsOptions {
  return {
    ...certificates,
    requestCert: certificates.ca !== undefined,
    // The guard decides, route by route.
    rejectUnauthorized: false,
    handshakeTimeout: limits.requestMs,
  };
}

/** The life of one port. `retire` closes those of the server's connections that have no request in flight. */
export function createListener(
  server: Server,
  certificates: Certificates | undefined,
  context: ApiContext,
  retire: () => void,
): Listener {
  const { clock, limits, logger } = context;
  const sockets = new Set<Socket>();
  let clientCa = certificates?.ca?.toString();
  server.on('connection', (socket) => {
    sockets.add(socket);
    socket.on('close', () => sockets.delete(socket));
  });

  function closePresentConnections(): void {
    const present = [...sockets];
    const attempt = (leftMs: number): void => {
      retire();
      if (leftMs <= 0) for (const socket of present) socket.destroy();
      else if (present.some((socket) => sockets.has(socket))) {
        clock.after(RETIRE_EVERY_MS, () => attempt(leftMs - RETIRE_EVERY_MS));
      }
    };
    attempt(limits.graceMs);
  }

  return {
    async listen({ host, port }) {
      // A whole launch may join in the same second.
      await once(server.listen({ host, port, backlog: 4096 }), 'listening');
      server.on('error', (err) => logger.log.warn({ err }, 'Could not accept a connection'));
      return (server.address() as AddressInfo).port;
    },
    useCertificates(next) {
      (server as TlsServer).setSecureContext(tlsOptions(next, context));
      // Node reads this member for each connection, but setSecureContext leaves it alone.
      Object.assign(server, { requestCert: next.ca !== undefined });
      if (next.ca?.toString() !== clientCa) closePresentConnections();
      clientCa = next.ca?.toString();
    },
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      closePresentConnections();
      await closed;
    },
  };
}
