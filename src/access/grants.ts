// What a person may do, by the claims that the issuer has signed.
import type { Grant, Oidc } from '../config/types.js';
import { valueAt } from '../config/values.js';
import { MusterError } from '../model/errors.js';
import type { Bearer } from './tokens.js';

export type Claims = Record<string, unknown> & { sub: string; exp: number };

/** No token's name holds a colon, so no person can pose as a token. */
const PERSON_PREFIX = 'oidc:';
const LONGEST_NAME = 255;

/** A claim's name may hold dots, as a URL does. If none has that name, the dots lead into objects. */
function claimOf(claims: Claims, name: string): unknown {
  // Some issuers let anyone type any address.
  if (name === 'email' && String(claims.email_verified) === 'false') return undefined;
  return Object.hasOwn(claims, name) ? claims[name] : valueAt(claims, name.split('.'));
}

function matches(claims: Claims, { claim, value }: Grant): boolean {
  return [claimOf(claims, claim)]
    .flat()
    .some((held) => ['string', 'number', 'boolean'].includes(typeof held) && String(held) === value);
}

function nameOf(claims: Claims, nameClaim: string): string {
  const claimed = claimOf(claims, nameClaim);
  const name = typeof claimed === 'string' && claimed && claimed.length <= LONGEST_NAME ? claimed : claims.sub;
  return PERSON_PREFIX + name.slice(0, LONGEST_NAME).replace(/[\p{Cc}\p{Cf}\p{Cs}]/gu, '\ufffd');
}

/** The first grant that matches decides. */
export function personOf(claims: Claims, { grants, nameClaim }: Oidc): Bearer {
  const name = nameOf(claims, nameClaim);
  const grant = grants.find((candidate) => matches(claims, candidate));
  if (grant) return { name, role: grant.role, pools: grant.pools, team: grant.team, expiresAt: claims.exp * 1000 };
  const absent = [...new Set(grants.map(({ claim }) => claim))].filter((claim) => claimOf(claims, claim) === undefined);
  const hint = absent.length ? ` The issuer's token has no usable claim ${absent.join(' or ')}` : '';
  throw new MusterError('forbidden', `${name} matches none of auth.oidc.grants.${hint}`);
}
