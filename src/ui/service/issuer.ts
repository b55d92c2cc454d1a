// The browser's half of signing in at an OpenID Connect issuer.
import { ClientError } from '../../client/errors.js';
import { askOpenly } from './http.js';
import { storage } from './storage.js';

const ATTEMPT_KEY = 'muster-sign-in';

interface Attempt {
  ticket: string;
  /** The view to come back to. */
  hash: string;
}

export async function issuerHost(): Promise<string | undefined> {
  const { issuer } = await askOpenly<{ issuer?: string }>('GET /sign-in/oidc');
  return issuer && new URL(issuer).host;
}

export async function goToIssuer(): Promise<void> {
  const kept = storage();
  if (!kept) throw new Error('This browser blocks session storage, which signing in at the issuer needs.');
  const redirectUri = location.origin + location.pathname;
  const { url, ticket } = await askOpenly<{ url: string; ticket: string }>('POST /sign-in/oidc/begin', { redirectUri });
  kept.setItem(ATTEMPT_KEY, JSON.stringify({ ticket, hash: location.hash } satisfies Attempt));
  location.assign(url);
}

export function isBackFromIssuer(): boolean {
  return new URLSearchParams(location.search).has('state');
}

/** Takes the issuer's answer out of the address, and resolves with the person's token. */
export async function returnFromIssuer(): Promise<string> {
  const query = location.search;
  const attempt = JSON.parse(storage()?.getItem(ATTEMPT_KEY) ?? 'null') as Attempt | null;
  storage()?.removeItem(ATTEMPT_KEY);
  history.replaceState(null, '', location.pathname + (attempt?.hash ?? ''));
  dispatchEvent(new Event('popstate'));
  if (!attempt) throw new Error('This sign-in was not begun in this tab. Sign in again.');
  return (await askOpenly<{ token: string }>('POST /sign-in/oidc/finish', { ticket: attempt.ticket, query })).token;
}

/** Whether the error says that a token of the issuer's has expired. */
export function hasLapsed(error: unknown): boolean {
  return error instanceof ClientError && error.details.reason === 'expired';
}
