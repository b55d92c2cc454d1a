import { Transform } from 'node:stream';
import type { FastifyInstance } from 'fastify';
import type { ApiContext } from '../context.js';

/** Counts each large body against the guard's allowance, from its first byte until it has been answered. */
export function countBodies(app: FastifyInstance, { guard, limits }: ApiContext): void {
  app.addHook('preParsing', ({ headers, caller }, reply, payload, done) => {
    const mayBeLarge = headers['transfer-encoding'] || Number(headers['content-length']) > limits.smallBodyBytes;
    if (!mayBeLarge) return done(null, payload);
    const body = guard.bodies.open(caller?.name);
    if (reply.raw.destroyed) body.close();
    reply.raw.on('close', body.close);
    const counted = new Transform({
      transform(chunk: Buffer, _encoding, next) {
        try {
          body.add(chunk.length);
        } catch (error) {
          return next(error as Error);
        }
        next(null, chunk);
      },
    });
    // After a refusal the rest is read and dropped, so that the client gets as far as the answer.
    const dropRest = (): void => void payload.unpipe(counted).resume();
    reply.raw.on('finish', dropRest);
    payload.on('error', (error) => counted.destroy(error));
    done(null, payload.pipe(counted.on('error', dropRest)));
  });
}
