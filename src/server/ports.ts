import { isIPv6 } from 'node:net';
import type { ApiContext, Certificates, Listener } from '../api/context.js';
import { createGrpcListener } from '../api/grpc/server.js';
import type { Policy } from '../api/guard.js';
import { createHttpListener, type HttpPlugin } from '../api/http/server.js';
import type { Address } from '../config/types.js';
import { messageOf } from '../model/errors.js';
import type { LoadedConfig } from '../service/muster.js';

export interface Ports {
  /** Both as a client on this machine reaches them. */
  url: string;
  grpcAddress: string;
  close(): Promise<void>;
}

const LISTEN_FAULTS: Record<string, string> = {
  EADDRINUSE: 'the port is in use. Stop what holds it, which may be another `muster serve`, or choose another',
  EACCES: 'this user may not use that port. Choose one above 1023',
  EADDRNOTAVAIL: 'this machine has no such address',
};
const LOOPBACK_FOR: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1' };
const VARIABLES = { listen: 'MUSTER_LISTEN', grpcListen: 'MUSTER_GRPC_LISTEN' };

export function policyOf({ config: { server } }: LoadedConfig): Policy {
  return {
    maxRequestsPerSecond: server.maxRequestsPerSecond,
    needsClientCertificate: server.tls?.clientCaFile !== undefined,
  };
}

function certificatesOf({ config, secrets }: LoadedConfig): Certificates | undefined {
  const { tls } = config.server;
  if (!tls) return undefined;
  return {
    cert: secrets.get(tls.certFile).bytes(),
    key: secrets.get(tls.keyFile).bytes(),
    ca: tls.clientCaFile && secrets.get(tls.clientCaFile).bytes(),
  };
}

function formatAddress({ host, port }: Address): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

/** Opens the HTTP and gRPC ports, and keeps their certificates and limits in step with the configuration. */
export async function openPorts(
  context: ApiContext,
  loaded: LoadedConfig,
  plugins: readonly HttpPlugin[],
): Promise<Ports> {
  const { muster, guard, logger } = context;
  const certificates = certificatesOf(loaded);
  const http = await createHttpListener(context, certificates, plugins);
  const grpc = createGrpcListener(context, certificates);

  async function listen(listener: Listener, key: keyof typeof VARIABLES): Promise<string> {
    const address = loaded.config.server[key];
    try {
      return formatAddress({ host: LOOPBACK_FOR[address.host] ?? address.host, port: await listener.listen(address) });
    } catch (error) {
      await close();
      const cause = LISTEN_FAULTS[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error);
      const setting = `server.${key}, or ${VARIABLES[key]} when there is no file`;
      throw new Error(`Can't listen on ${formatAddress(address)}: ${cause} (${setting})`);
    }
  }

  async function close(): Promise<void> {
    guard.close();
    await Promise.all([http.close(), grpc.close()]);
  }

  muster.onConfig((active) => {
    for (const key of ['listen', 'grpcListen'] as const) {
      const moved = formatAddress(active.config.server[key]) !== formatAddress(loaded.config.server[key]);
      if (moved) logger.log.warn({}, `A change of server.${key} takes a restart`);
    }
    const next = certificatesOf(active);
    const keepsScheme = Boolean(next) === Boolean(certificates);
    const { needsClientCertificate } = guard.policy;
    guard.policy = { ...policyOf(active), needsClientCertificate };
    if (!keepsScheme) return logger.log.warn({}, 'Turning server.tls on or off takes a restart');
    try {
      if (next) for (const listener of [http, grpc]) listener.useCertificates(next);
      guard.policy = policyOf(active);
    } catch (err) {
      logger.log.error({ err }, 'The new certificates are unusable, so the old ones stay in force');
    }
  });

  const url = `${certificates ? 'https' : 'http'}://${await listen(http, 'listen')}`;
  return { url, grpcAddress: await listen(grpc, 'grpcListen'), close };
}
