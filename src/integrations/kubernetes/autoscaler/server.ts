import type { Http2ServerRequest } from 'node:http2';
import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { ConnectError, type Interceptor } from '@connectrpc/connect';
import { connectNodeAdapter } from '@connectrpc/connect-node';
import type { ApiContext, Certificates, Listener } from '../../../api/context.js';
import { CloudProvider } from '../../../api/grpc/gen/clusterautoscaler/externalgrpc_pb.js';
import { createHttp2Listener } from '../../../api/grpc/http2.js';
import { toStatus } from '../../../api/grpc/status.js';
import { ERRORS, messageOf } from '../../../model/errors.js';
import type { LoadedConfig } from '../../../service/muster.js';
import { settingsOf } from '../settings.js';
import { Directory } from './directory.js';
import { createProvider } from './provider.js';

function certificatesOf({ config, secrets }: LoadedConfig): Certificates | undefined {
  const tls = settingsOf(config)?.autoscaler?.tls;
  if (!tls) return undefined;
  const [cert, key, ca] = [tls.certFile, tls.keyFile, tls.clientCaFile].map((ref) => secrets.get(ref).bytes());
  return { cert, key, ca } as Certificates;
}

function isTrusted(socket: Socket): boolean {
  // A resumed TLS 1.3 session counts as authorized even if it never showed a certificate.
  return (socket as TLSSocket).authorized && (socket as TLSSocket).getPeerCertificate()?.raw !== undefined;
}

/** Opens the Cluster Autoscaler's port, and keeps its certificates in step with the configuration. */
export async function serveAutoscaler(context: ApiContext): Promise<{ close(): Promise<void> } | undefined> {
  const { muster, reporter, metrics, limits } = context;
  const { log } = context.logger;
  const active = muster.host.configs.latest;
  const address = settingsOf(active.config)?.autoscaler?.listen;
  if (!address) return undefined;
  const certificates = certificatesOf(active);
  const directory = new Directory(muster.host);

  const reportFailures: Interceptor = (next) => (request) =>
    next(request).catch((error: unknown) => {
      if (error instanceof ConnectError) throw error;
      const requestId = reporter.requestId(undefined);
      const info = { transport: 'grpc', requestId, call: request.method.name, address: undefined } as const;
      throw toStatus(reporter.failed(error, info));
    });
  const answer = connectNodeAdapter({
    routes: (router) => router.service(CloudProvider, createProvider(muster, directory)),
    interceptors: [reportFailures],
    connect: false,
    grpcWeb: false,
    readMaxBytes: limits.bodyBytes,
  });

  function refuse(request: Http2ServerRequest): void {
    const message = 'This needs a client certificate signed by kubernetes.autoscaler.tls.clientCaFile';
    metrics.apiError('grpc', 'unauthenticated');
    log.info({ address: request.socket.remoteAddress, detail: message }, 'Refused a request');
    const status = { 'grpc-status': ERRORS.unauthenticated.grpc, 'grpc-message': message };
    if (request.stream.destroyed) return;
    request.stream.respond({ ':status': 200, 'content-type': 'application/grpc', ...status }, { endStream: true });
    request.stream.close();
    request.resume();
  }

  const open = async (): Promise<Listener> => {
    const opened = createHttp2Listener(context, certificates, (request, response) =>
      !certificates || isTrusted(request.socket) ? answer(request, response) : refuse(request),
    );
    const port = await opened.listen(address);
    log.info({ host: address.host, port, tls: !!certificates }, 'Serving the Cluster Autoscaler');
    return opened;
  };
  const listener = await open().catch((error: unknown) => {
    throw new Error(`Can't serve kubernetes.autoscaler, with its listen and tls: ${messageOf(error)}`);
  });

  const stopFollowing = directory.follow();
  const stopReloading = muster.onConfig((next) => {
    const listen = settingsOf(next.config)?.autoscaler?.listen;
    const renewed = certificatesOf(next);
    if (listen?.host !== address.host || listen.port !== address.port || !renewed !== !certificates) {
      log.warn({}, 'A change of kubernetes.autoscaler.listen, or turning its tls on or off, takes a restart');
    }
    try {
      if (certificates && renewed) listener.useCertificates(renewed);
    } catch (err) {
      log.error({ err }, "The autoscaler's new certificates are unusable, so the old ones stay in force");
    }
  });
  return {
    close() {
      stopFollowing();
      stopReloading();
      return listener.close();
    },
  };
}
