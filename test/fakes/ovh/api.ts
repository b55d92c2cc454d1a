import { createHash } from 'node:crypto';
import { type FakeRequest, Rejection, type Reply, type Route, serveFake } from '../http.js';
import type { Grants } from '../model/grants.js';
import type { CloudModel, Operation } from '../model.js';
import { neededFor } from './permissions.js';

export const PROJECT = '0123456789abcdef0123456789abcdef';

const ENV = {
  OVH_FAKE_APPLICATION_SECRET: 'ovh-application-secret-4b1e',
  OVH_FAKE_CONSUMER_KEY: 'ovh-consumer-key-92ad',
  OVH_FAKE_CLIENT_SECRET: 'ovh-client-secret+/=07fc',
};

export const SIGNING_KEYS = {
  applicationKey: 'application-key',
  applicationSecret: { env: 'OVH_FAKE_APPLICATION_SECRET' },
  consumerKey: { env: 'OVH_FAKE_CONSUMER_KEY' },
};
export const SERVICE_ACCOUNT = { clientId: 'EU.client', clientSecret: { env: 'OVH_FAKE_CLIENT_SECRET' } };

/** `METHOD /path` under the project, with `*` for a name. */
export type Routes = [string, Operation, (request: FakeRequest, ...names: string[]) => unknown][];

const CLASSES: Record<number, string> = {
  400: 'Client::BadRequest',
  401: 'Client::Unauthorized',
  403: 'Client::Forbidden',
  404: 'Client::NotFound',
  409: 'Client::Conflict',
  429: 'Client::TooManyRequests',
  500: 'Server::InternalServerError',
};

function failure(status: number, message: string, errorCode?: string): Reply {
  const body = errorCode ? { errorCode, httpCode: String(status), message } : { class: CLASSES[status], message };
  return { status, headers: { 'x-ovh-queryid': 'EU.ext-1.fake' }, body };
}

export function reject(status: number, message: string, errorCode?: string): never {
  throw new Rejection(failure(status, message, errorCode));
}

/** The API refuses a property that its schema lacks, and the lack of one that it demands. */
export function checkKeys(value: object | undefined, required: string[], optional: string[] = []) {
  const keys = Object.keys(value ?? {});
  const unknown = keys.find((key) => !required.includes(key) && !optional.includes(key));
  if (unknown) reject(400, `Received not described parameters: (${unknown})`);
  const absent = required.find((key) => !keys.includes(key));
  if (absent) reject(400, `[${absent}] Property is mandatory`);
}

const REFUSALS = {
  fail: failure(500, 'Internal server error'),
  throttle: failure(429, 'Too many requests'),
  auth: failure(403, 'This call has not been granted', 'NOT_GRANTED_CALL'),
};

/** In hundred-millionths of the subsidiary's currency. */
const PLANS = {
  'b3-8.consumption': 5_080_000,
  'b3-8.monthly.postpaid': 3_700_000_000,
  'b2-7.consumption': 6_810_000,
  'l4-180.consumption': 150_000_000,
  'win-b3-8.consumption': 1_000_000,
};

function publicCatalog({ searchParams }: URL) {
  const currencyCode = { FR: 'EUR', CA: 'CAD', WS: 'USD', US: 'USD' }[searchParams.get('ovhSubsidiary') ?? ''];
  if (!currencyCode) reject(400, '[ovhSubsidiary] Property is mandatory');
  const addons = Object.entries(PLANS).map(([planCode, price]) => ({ planCode, pricings: [{ price }] }));
  return { locale: { currencyCode }, addons };
}

/** What every route of the API shares: signatures, OAuth2, its clock and its errors. */
export async function serveOvh(model: CloudModel, grants: Grants, routes: Routes) {
  /** `tokens` holds when each expires. */
  const account = {
    clockAheadMs: 0,
    tokens: new Map<string, number>(),
    issued: 0,
    consumerKey: ENV.OVH_FAKE_CONSUMER_KEY,
  };
  const seconds = () => Math.floor((model.clock.now() + account.clockAheadMs) / 1000);

  function issueToken({ body }: FakeRequest): Reply {
    const form = Object.fromEntries(new URLSearchParams(body.toString()));
    if (form.grant_type !== 'client_credentials' || form.scope !== 'all')
      return { status: 400, body: { error: 'invalid_request' } };
    if (form.client_id !== SERVICE_ACCOUNT.clientId || form.client_secret !== ENV.OVH_FAKE_CLIENT_SECRET) {
      return { status: 400, body: { error: 'invalid_client' } };
    }
    const token = `issued-token-${++account.issued}`;
    account.tokens.set(token, model.clock.now() + 3_599_000);
    return { body: { access_token: token, token_type: 'Bearer', expires_in: 3599, scope: 'all' } };
  }

  function authenticate({ method, url, target, headers, body }: FakeRequest) {
    if (headers.authorization) {
      const expiry = account.tokens.get(headers.authorization.replace(/^Bearer /, '')) ?? 0;
      if (expiry <= model.clock.now()) reject(401, 'You must login first');
      return;
    }
    const { 'x-ovh-consumer': consumer, 'x-ovh-timestamp': time } = headers;
    if (headers['x-ovh-application'] !== SIGNING_KEYS.applicationKey)
      reject(403, 'This application key is invalid', 'INVALID_KEY');
    if (consumer !== account.consumerKey) reject(403, 'This credential does not exist', 'NOT_CREDENTIAL');
    if (!(Math.abs(Number(time) - seconds()) <= 180)) reject(400, 'Query out of time', 'QUERY_TIME_OUT');
    const signed = `${ENV.OVH_FAKE_APPLICATION_SECRET}+${consumer}+${method}+${url.origin}${target}+${body}+${time}`;
    if (headers['x-ovh-signature'] !== `$1$${createHash('sha1').update(signed).digest('hex')}`) {
      reject(400, 'Invalid signature', 'INVALID_SIGNATURE');
    }
  }

  function route(request: FakeRequest): Route {
    const { method, url, headers, body } = request;
    if (url.pathname === '/1.0/auth/time') return { run: () => ({ body: seconds() }) };
    if (url.pathname === '/auth/oauth2/token') return { run: () => issueToken(request) };
    if (url.pathname === '/1.0/order/catalog/public/cloud')
      return { operation: 'price', run: () => ({ body: publicCatalog(url) }) };
    authenticate(request);
    if (body.length && headers['content-type'] !== 'application/json') reject(400, 'Invalid JSON received');
    const [, project, rest] = /^\/1\.0\/cloud\/project\/([^/]+)(.*)$/.exec(url.pathname) ?? [];
    if (project !== PROJECT) reject(404, 'This service does not exist');
    for (const [form, operation, handler] of routes) {
      const match = new RegExp(`^${form.replaceAll('*', '([^/]+)')}$`).exec(`${method} ${rest}`);
      if (!match) continue;
      // A pattern among the routes stands for what doesn't exist, and so can't be granted.
      const lacking = /^[A-Z]+ /.test(form) && grants.lacking(neededFor(form, Boolean(headers.authorization)));
      if (lacking && headers.authorization) reject(403, 'User not granted for this request');
      if (lacking) return { run: () => REFUSALS.auth };
      return { operation, run: () => ({ body: handler(request, ...match.slice(1)) ?? null }) };
    }
    throw new Error(`OVHcloud has no ${method} ${url.pathname}`);
  }

  const { url, close } = await serveFake(model, { route, refuse: ({ kind }) => REFUSALS[kind] });
  return { account, close, env: { ...ENV }, keys: { endpoint: `${url}/1.0`, project: PROJECT, auth: SIGNING_KEYS } };
}

/** The API has no pages. */
export function listAll(model: CloudModel) {
  const all = [];
  let token: string | undefined;
  do {
    const page = model.list({ token });
    all.push(...page.instances);
    token = page.next;
  } while (token);
  return all;
}
