import {
  constants,
  createSecureServer,
  createServer,
  type Http2ServerRequest,
  type Http2ServerResponse,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from 'node:http2';
import type { ApiContext, Certificates, Listener } from '../context.js';
import { createListener, tlsOptions } from '../listener.js';

const SESSION_MEMORY_MIB = 64;
const UNANSWERED_PINGS = 3;

/** An HTTP/2 port with keepalive and limits. nghttp2 itself closes a connection that floods it with resets. */
export function createHttp2Listener(
  context: ApiContext,
  certificates: Certificates | undefined,
  handler: (request: Http2ServerRequest, response: Http2ServerResponse) => void,
): Listener {
  const { clock, limits } = context;
  const options = {
    settings: { maxConcurrentStreams: limits.streams, maxHeaderListSize: limits.headerBytes },
    maxSessionMemory: SESSION_MEMORY_MIB,
  };
  const server = certificates
    ? createSecureServer({ ...options, ...tlsOptions(certificates, context) }, handler)
    : createServer(options, handler);

  const sessions = new Set<ServerHttp2Session>();
  server.on('session', (session: ServerHttp2Session) => {
    let unanswered = 0;
    let cancel = clock.after(limits.keepAliveMs, function ping() {
      if (unanswered === UNANSWERED_PINGS || session.destroyed) return session.destroy();
      unanswered++;
      session.ping((error) => {
        if (!error) unanswered = 0;
      });
      cancel = clock.after(limits.keepAliveMs, ping);
    });
    sessions.add(session);
    session.on('close', () => {
      sessions.delete(session);
      cancel();
    });
  });

  server.on('stream', (stream: ServerHttp2Stream) => {
    const cancel = clock.after(limits.requestMs, () => {
      if (!stream.state.remoteClose) return stream.close(constants.NGHTTP2_CANCEL);
      // A quiet event stream may last for ever, but not one whose reader takes nothing.
      stream.setTimeout(limits.stalledMs);
      stream.on('timeout', () => stream.writableLength > 0 && stream.destroy());
    });
    stream.on('close', cancel);
  });

  return createListener(server, certificates, context, () => {
    for (const session of sessions) session.close();
  });
}
