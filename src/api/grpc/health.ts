import { Code, ConnectError, type ConnectRouter } from '@connectrpc/connect';
import { sleep } from '../../runtime/clock.js';
import type { ApiContext } from '../context.js';
import { Health, HealthCheckResponse_ServingStatus as Status } from './gen/grpc/health/v1/health_pb.js';
import { streamOf } from './status.js';

const WATCH_EVERY_MS = 1000;

/** Standard health, which says what /readyz says, for the whole server and for each of `services`. */
export function addHealth(router: ConnectRouter, { guard, clock }: ApiContext, services: readonly string[]): void {
  async function statusOf(service: string): Promise<Status> {
    if (service && !services.includes(service)) return Status.SERVICE_UNKNOWN;
    return guard.checkReady().then(
      () => Status.SERVING,
      () => Status.NOT_SERVING,
    );
  }

  router.service(Health, {
    async check({ service }) {
      const status = await statusOf(service);
      if (status === Status.SERVICE_UNKNOWN) throw new ConnectError('There is no such service', Code.NotFound);
      return { status };
    },
    async *watch({ service }, call) {
      const stream = streamOf(call);
      try {
        guard.endOnClose(stream);
        for (let last: Status | undefined; ; await sleep(clock, WATCH_EVERY_MS, stream.signal)) {
          const status = await statusOf(service);
          if (status !== last) yield { status };
          last = status;
        }
      } catch {
        if (call.signal.aborted) throw call.signal.reason;
        yield { status: Status.NOT_SERVING };
        throw new ConnectError('Muster is shutting down', Code.Unavailable);
      } finally {
        stream.abort();
      }
    },
  });
}
