import { MASK } from '../../config/secret.js';
import { asCloudError, CloudError } from '../errors.js';
import type { Call, Outcome } from '../provider.js';

const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ProxyFailed)$/;

/** A cloud may quote the user data that it refuses, and in base64 no secret in it would be recognised. */
const BASE64_RUN = /[A-Za-z0-9+/]{120,}=*/g;

/** No connection was made, so no byte of the request reached the cloud. */
export function neverConnected({ code }: CloudError): boolean {
  return NEVER_CONNECTED.test(code);
}

/** For a failure that is known to have left nothing behind: the nodes may move to their next machine at once. */
export function tryElsewhere({ code, message, advice }: CloudError): CloudError {
  const remedy = advice.remedy ?? "Check the cloud's status and the network. Muster tries again by itself";
  return new CloudError('capacity', code, message, { ...advice, remedy });
}

/**
 * Runs an adapter's launch, and reads what it throws by when it happened. Before the creating request, which is the
 * one that names no bucket, any error is a refusal. After it, none is.
 */
export async function launchOnce(call: Call, launch: (call: Call) => Promise<Outcome>): Promise<Outcome> {
  let sent = false;
  let followedUp = false;
  try {
    return await launch({
      async permit(bucket, cost) {
        followedUp ||= sent;
        const signal = await call.permit(bucket, cost);
        sent ||= bucket === undefined;
        return signal;
      },
    });
  } catch (thrown) {
    const { kind, code, message, advice } = asCloudError(thrown);
    const error = new CloudError(kind, code, message.replace(BASE64_RUN, MASK), advice);
    if (followedUp || (sent && kind === 'unknown' && !neverConnected(error))) return { kind: 'unknown', error };
    return { kind: 'done', instances: [], shortfall: kind === 'unknown' ? tryElsewhere(error) : error };
  }
}
