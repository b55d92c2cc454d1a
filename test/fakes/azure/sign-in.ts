import type { Clock } from '../../../src/runtime/clock.js';
import type { FakeRequest, Reply } from '../http.js';
import { reject } from './shapes.js';

export const TENANT = '99999999-8888-7777-6666-555555555555';
export const CLIENT_ID = 'aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee';
export const CLIENT_SECRET = 'azure-client-secret-3f9a';
export const ACCESS_TOKEN = 'azure-access-token-71c2';

const LIFETIME_S = 3600;

/** Entra ID's client-credentials flow. */
export class SignIn {
  /** When each token expires. */
  readonly tokens = new Map([[ACCESS_TOKEN, Number.POSITIVE_INFINITY]]);
  issued = 0;

  constructor(private readonly clock: Clock) {}

  answer({ url, body }: FakeRequest): Reply {
    const base = `${url.origin}/${TENANT}`;
    if (url.pathname.endsWith('/openid-configuration')) {
      const endpoints = {
        token_endpoint: `${base}/oauth2/v2.0/token`,
        authorization_endpoint: `${base}/oauth2/v2.0/authorize`,
      };
      return { body: { ...endpoints, issuer: `${base}/v2.0`, jwks_uri: `${base}/discovery/v2.0/keys` } };
    }
    const form = new URLSearchParams(body.toString());
    if (form.get('client_id') !== CLIENT_ID || form.get('client_secret') !== CLIENT_SECRET) {
      const error_description = 'AADSTS7000215: Invalid client secret provided.';
      return { status: 401, body: { error: 'invalid_client', error_description, error_codes: [7000215] } };
    }
    if (!form.get('scope')?.includes(`${url.origin}/.default`)) {
      return {
        status: 400,
        body: { error: 'invalid_scope', error_description: 'AADSTS70011: The scope is not valid.' },
      };
    }
    const token = `issued-token-${++this.issued}`;
    this.tokens.set(token, this.clock.now() + LIFETIME_S * 1000);
    return { body: { token_type: 'Bearer', expires_in: LIFETIME_S, access_token: token } };
  }

  verify({ headers }: FakeRequest) {
    const expiry = this.tokens.get(headers.authorization?.replace(/^Bearer /, '') ?? '');
    if (!expiry) reject(401, 'InvalidAuthenticationToken', 'The access token is invalid.');
    if (expiry <= this.clock.now()) reject(401, 'ExpiredAuthenticationToken', 'The access token has expired.');
  }
}
