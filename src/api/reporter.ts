import { ERRORS, MusterError } from '../model/errors.js';
import type { Log } from '../runtime/log.js';
import type { Metrics } from '../runtime/metrics.js';

export interface CallInfo {
  transport: 'http' | 'grpc';
  requestId: string;
  /** The route or RPC, without anything that the caller wrote. */
  call: string;
  address: string | undefined;
}

/** Names requests, and records what went wrong with them. */
export class Reporter {
  #requests = 0;

  constructor(
    private readonly log: Log,
    private readonly metrics: Metrics,
    private readonly idPrefix: string,
    private readonly scrub: (text: string) => string,
  ) {}

  /** The caller's own id where it is plain, so that one id can be followed across services. */
  requestId(offered: unknown): string {
    if (typeof offered === 'string' && /^[\w.:-]{1,128}$/.test(offered)) return offered;
    return `${this.idPrefix}-${(++this.#requests).toString(36)}`;
  }

  /** Logs and counts a failure, and gives what the caller may be told. */
  failed(cause: unknown, info: CallInfo): MusterError {
    const error =
      cause instanceof MusterError
        ? cause
        : new MusterError('internal', `Muster failed. Its log has the cause, under request id ${info.requestId}`);
    const { code } = error;
    this.metrics.apiError(info.transport, code);
    if (code === 'internal') this.log.error({ ...info, code, err: cause }, 'A request failed');
    else
      this.log[isNoteworthy(error) ? 'info' : 'debug']({ ...info, code, detail: error.message }, 'Refused a request');
    // A message may quote the request, in which a caller may have put a secret by mistake.
    const message = this.scrub(error.message);
    return message === error.message ? error : new MusterError(code, message, error.details);
  }
}

/** Full pools and waiting joins come in thousands, and the audit log and metrics already count them. */
function isNoteworthy({ code }: MusterError): boolean {
  return code === 'unauthenticated' || code === 'forbidden' || (ERRORS[code].http > 500 && code !== 'retry_later');
}
