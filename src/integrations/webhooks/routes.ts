import type { Readable } from 'node:stream';
import type { FastifyInstance } from 'fastify';
import type { ApiContext } from '../../api/context.js';
import { MusterError } from '../../model/errors.js';
import { receive } from './receive.js';

/** It listens rather than iterates, since leaving an iteration would cut the connection before the refusal is sent. */
function readUpTo(stream: Readable, limit: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const cutOff = (): void => reject(new MusterError('request_timeout', 'The body did not arrive whole'));
    if (stream.destroyed) return cutOff();
    stream.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= limit) chunks.push(chunk);
      else reject(new MusterError('too_large', `The body is over the limit of ${limit} bytes`));
    });
    stream.on('end', () => resolve(Buffer.concat(chunks)));
    stream.on('error', cutOff).on('close', cutOff);
  });
}

export function addWebhookRoute(app: FastifyInstance, { muster, guard, limits }: ApiContext): void {
  // A signature covers the bytes as they were sent, and a stranger's body is best not read at all.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _payload, done) => done(null));

  app.post<{ Params: { name: string } }>('/v1/webhooks/:name', async ({ params, headers, raw, socket }, reply) => {
    const read = (limit = limits.bodyBytes): Promise<Buffer> => readUpTo(raw, limit);
    try {
      const answer = await receive(muster.host, params.name, { headers, read });
      reply.code(202);
      return answer;
    } catch (error) {
      const stranger = error instanceof MusterError && ['unauthenticated', 'not_found'].includes(error.code);
      if (stranger) guard.limitAddress(socket);
      throw error;
    }
  });
}
