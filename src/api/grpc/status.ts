import { ConnectError, createContextKey, type HandlerContext } from '@connectrpc/connect';
import { ERRORS, type MusterError } from '../../model/errors.js';
import type { Caller } from '../../service/muster.js';
import type { CallInfo } from '../reporter.js';

/** Clients refuse trailers over 8 KiB, and percent-encoding can make a character nine bytes. */
const MESSAGE_CHARS = 700;

/** What the server learned of a call before its body was read. */
export const ADMITTED = createContextKey<{ caller: Caller; info: CallInfo } | undefined>(undefined);

export function toStatus({ code, message, details }: MusterError): ConnectError {
  const trailers = new Headers({ 'muster-code': code });
  for (const [name, value] of Object.entries(details)) {
    const key = name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
    trailers.set(`muster-${key}`, encodeURI(shorten(String(value))));
  }
  return new ConnectError(shorten(message), ERRORS[code].grpc, trailers);
}

function shorten(text: string): string {
  // The round trip mends half a surrogate pair, which can't be percent-encoded.
  return Buffer.from(text.length > MESSAGE_CHARS ? `${text.slice(0, MESSAGE_CHARS)}...` : text).toString();
}

/** A controller that aborts with the call, and may be aborted sooner. */
export function streamOf({ signal }: HandlerContext): AbortController {
  const stream = new AbortController();
  if (signal.aborted) stream.abort();
  signal.addEventListener('abort', () => stream.abort());
  return stream;
}
