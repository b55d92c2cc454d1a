import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { MusterError } from '../../model/errors.js';
import type { SignInCodes } from './dashboard-codes.js';
import type { HttpPlugin } from './server.js';
import { addIssuerSignIn } from './sign-in.js';

/** The same folder from src/ and from dist/. */
const BUILT = fileURLToPath(new URL('../../../dist/ui', import.meta.url));

const NOT_BUILT = `The dashboard has not been built. Run "npm run build" in Muster's folder, and reload this page.
The API works without it: see /openapi.json.
`;

const HEADERS = {
  'content-security-policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join('; '),
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'x-content-type-options': 'nosniff',
};

/** The dashboard's files, which hold no data and need no token, and the routes by which it signs in. */
export function dashboard(codes: SignInCodes, folder = BUILT): HttpPlugin {
  return async (app, { guard, muster }) => {
    app.addHook('onRequest', async (request, reply) => {
      reply.headers(HEADERS);
      guard.limitAddress(request.socket);
    });

    // An asset's name holds a hash of its content.
    await app.register(import('@fastify/static'), {
      root: join(folder, 'assets'),
      prefix: '/assets/',
      index: false,
      immutable: true,
      maxAge: '365d',
    });

    app.get('/', (_request, reply) => {
      // The page names the assets of one build, and a package's files all have the same date.
      reply.header('cache-control', 'no-store');
      if (!existsSync(join(folder, 'index.html'))) return reply.code(503).send(NOT_BUILT);
      return reply.sendFile('index.html', folder, { cacheControl: false, etag: false, lastModified: false });
    });

    app.post('/sign-in', { bodyLimit: 1024 }, (request, reply) => {
      const code = (request.body as { code?: unknown } | null | undefined)?.code;
      if (typeof code !== 'string') throw new MusterError('invalid_argument', 'code must be the text after #code=');
      reply.header('cache-control', 'no-store');
      return { token: codes.redeem(code).reveal() };
    });
    await app.register(async (scope) => addIssuerSignIn(scope, muster));
  };
}
