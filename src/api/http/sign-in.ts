import type { FastifyInstance } from 'fastify';
import { z } from 'zod';
import { baseUrl } from '../../config/schema/service.js';
import type { Muster } from '../../service/muster.js';
import { validate } from '../../service/validate.js';

const LIMIT = { bodyLimit: 16_384 };

// The issuer compares the address with the registered one as text, so it is checked and then left as it is.
const pageAddress = z.string().refine((url) => baseUrl.safeParse(url).success, "must be the dashboard's URL");
const begin = z.strictObject({ redirectUri: pageAddress });
const finish = z.strictObject({ ticket: z.base64().min(64), query: z.string() });

/** The routes by which the dashboard signs a person in at the issuer. */
export function addIssuerSignIn(app: FastifyInstance, muster: Muster): void {
  app.addHook('onRequest', async (_request, reply) => void reply.header('cache-control', 'no-store'));
  app.get('/sign-in/oidc', () => ({ issuer: muster.signIn.issuer() }));
  app.post('/sign-in/oidc/begin', LIMIT, ({ body }) => muster.signIn.begin(validate(begin, body).redirectUri));
  app.post('/sign-in/oidc/finish', LIMIT, async ({ body }) => {
    const { ticket, query } = validate(finish, body);
    return { token: await muster.signIn.finish(ticket, query) };
  });
}
