import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { exportJWK, generateKeyPair, type JWTPayload, SignJWT } from 'jose';
import Provider from 'oidc-provider';
import { onTestFinished } from 'vitest';

export const CLIENT_SECRET = 'the-client-secret-of-muster-0123456789';

const PEOPLE: Record<string, object> = {
  ada: { email: 'ada@example.org', groups: ['staff', 'operators'] },
  eve: { email: 'eve@example.org', groups: ['guests'] },
};

export const GRANTS = [{ claim: 'groups', value: 'operators', role: 'admin' }];

const LOGIN_PAGE = `<!doctype html><title>Issuer</title><link rel="icon" href="data:,">
<form method="post"><label>User <input name="user"></label><button>Log in</button></form>`;

export async function newKey(kid = 'key-1') {
  const { privateKey, publicKey } = await generateKeyPair('ES256', { extractable: true });
  return { kid, privateKey, publicKey, jwk: { ...(await exportJWK(privateKey)), kid, alg: 'ES256' } };
}

interface Options {
  /** A confidential client, which must send `CLIENT_SECRET`. */
  confidential?: boolean;
  idTokenSeconds?: number;
}

/** The real `oidc-provider` on loopback, until the test ends. Only its login page is ours: its own loads a web font. */
export async function startIssuer({ confidential = false, idTokenSeconds = 600 }: Options = {}) {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => void server.close().closeAllConnections());
  let key = await newKey();
  let redirectUris = ['http://127.0.0.1/'];

  const build = () =>
    new Provider(url, {
      clients: [
        {
          client_id: 'muster',
          redirect_uris: redirectUris,
          id_token_signed_response_alg: 'ES256',
          ...(confidential ? { client_secret: CLIENT_SECRET } : { token_endpoint_auth_method: 'none' }),
        },
      ],
      jwks: { keys: [key.jwk] },
      pkce: { required: () => true },
      claims: { email: ['email'], profile: ['groups'] },
      conformIdTokenClaims: false,
      cookies: { keys: ['the-cookie-key'] },
      features: { devInteractions: { enabled: false } },
      ttl: { IdToken: idTokenSeconds, AccessToken: 600, Grant: 600, Interaction: 600, Session: 600 },
      findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...PEOPLE[sub] }) }),
      renderError(context, out) {
        context.body = out;
      },
    });
  let provider = build();

  async function logIn(request: IncomingMessage, response: ServerResponse) {
    if (request.method === 'GET') return response.writeHead(200, { 'content-type': 'text/html' }).end(LOGIN_PAGE);
    const accountId = new URLSearchParams(await text(request)).get('user') ?? '';
    if (!PEOPLE[accountId]) return provider.interactionFinished(request, response, { error: 'access_denied' });
    const grant = new provider.Grant({ accountId, clientId: 'muster' });
    grant.addOIDCScope('openid email profile');
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  }

  const issuer = {
    url,
    away: false,
    /** The path of each request. */
    seen: [] as string[],
    settings: { issuer: url, clientId: 'muster', grants: GRANTS },
    key: () => key,
    allowRedirects(...uris: string[]) {
      redirectUris = uris;
      provider = build();
    },
    async rotateKey() {
      key = await newKey('key-2');
      provider = build();
    },
    /** A JWT as this issuer would sign it for Ada, but for what is given. */
    sign(claims: JWTPayload = {}, { kid, privateKey } = key) {
      const exp = Math.floor(Date.now() / 1000) + 600;
      return new SignJWT({ iss: url, aud: 'muster', sub: 'ada', exp, ...PEOPLE.ada, ...claims })
        .setProtectedHeader({ alg: 'ES256', kid })
        .sign(privateKey);
    },
    /** Logs in as a browser would, and resolves with the query that it is sent back with. */
    async visit(start: string, user = 'ada') {
      const cookies = new Map<string, string>();
      let next = new URL(start);
      while (next.origin === url) {
        const login = next.pathname.startsWith('/interaction/') && { method: 'POST', body: `user=${user}` };
        const headers = { cookie: [...cookies.values()].join('; ') };
        const answer = await fetch(next, { ...login, headers, redirect: 'manual' });
        for (const [pair = ''] of answer.headers.getSetCookie().map((line) => line.split(';')))
          cookies.set(pair.split('=')[0] as string, pair);
        const [location, body] = [answer.headers.get('location'), await answer.text()];
        if (!location) throw new Error(`The issuer answered ${answer.status}: ${body}`);
        next = new URL(location, url);
      }
      return next.search;
    },
  };
  server.on('request', (request, response) => {
    issuer.seen.push(request.url ?? '');
    if (issuer.away) request.socket.destroy();
    else if (request.url?.startsWith('/interaction/')) void logIn(request, response);
    else void provider.callback()(request, response);
  });
  return issuer;
}
