import { hasExpired, type IssuedToken } from '../access/tokens.js';
import { records } from './records.js';
import type { Db } from './sql.js';

/** By the hash of the token, which is all that is kept of it. */
export const issuedTokens = records<IssuedToken>('token');

export interface StoredToken extends IssuedToken {
  hash: string;
}

/** Those that have not expired, by name. */
export async function liveTokens(db: Db, now: number): Promise<StoredToken[]> {
  return (await issuedTokens.list(db))
    .map(({ key, value }) => ({ ...value, hash: key }))
    .filter((token) => !hasExpired(token, now))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}
