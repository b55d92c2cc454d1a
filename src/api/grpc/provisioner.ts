import type { DescMethodUnary, Message } from '@bufbuild/protobuf';
import type { ConnectRouter, HandlerContext } from '@connectrpc/connect';
import { MusterError } from '../../model/errors.js';
import type { Caller } from '../../service/muster.js';
import { OPERATIONS, type OperationName, WATCH_EVENTS } from '../../service/operations/index.js';
import type { ApiContext } from '../context.js';
import type { CallInfo } from '../reporter.js';
import { Provisioner } from './gen/muster/v1/provisioner_pb.js';
import { toInput } from './messages.js';
import { ADMITTED, streamOf, toStatus } from './status.js';

function admitted(call: HandlerContext): { caller: Caller; info: CallInfo } {
  const found = call.values.get(ADMITTED);
  if (!found) throw new Error(`${call.method.name} was reached without passing the guard`);
  return found;
}

/** The published policy retries every call, but only a key makes it safe to repeat one that buys nodes. */
function refuseBlindRetry(call: HandlerContext, input: Record<string, unknown>): void {
  if (input.idempotencyKey !== undefined || input.dryRun) return;
  if (Number(call.requestHeader.get('grpc-previous-rpc-attempts')) > 0) {
    const cause = 'This is a retry without an idempotencyKey, and an earlier attempt may have been granted';
    throw new MusterError('invalid_argument', `${cause}. Check the pool, and send a key with each request`);
  }
}

export function addProvisioner(router: ConnectRouter, { muster, guard, reporter, logger }: ApiContext): void {
  for (const name of Object.keys(OPERATIONS) as OperationName[]) {
    const method: DescMethodUnary = Provisioner.method[name];
    const schema = OPERATIONS[name].input;
    router.rpc(method, async (request: Message, call: HandlerContext) => {
      const { caller, info } = admitted(call);
      try {
        const input = toInput(method.input, request, schema);
        if ('idempotencyKey' in schema.shape) refuseBlindRetry(call, input);
        const output = await muster.call(name, caller, input);
        if (logger.verbose) logger.log.debug({ ...info, caller: caller.name }, 'Answered a request');
        return output as Record<string, unknown>;
      } catch (error) {
        throw toStatus(reporter.failed(error, info));
      }
    });
  }

  const { watchEvents } = Provisioner.method;
  router.rpc(watchEvents, async function* (request, call) {
    const { caller, info } = admitted(call);
    const stream = streamOf(call);
    try {
      const input = toInput(watchEvents.input, request, WATCH_EVENTS.input);
      yield* await guard.watchEvents(caller, call.requestHeader.get('authorization') ?? undefined, input, stream);
    } catch (error) {
      if (!stream.signal.aborted) throw toStatus(reporter.failed(error, info));
    } finally {
      stream.abort();
    }
    if (call.signal.aborted) throw call.signal.reason;
    throw toStatus(new MusterError('unavailable', 'The stream has ended. Call again, with `after` set to the last id'));
  });
}
