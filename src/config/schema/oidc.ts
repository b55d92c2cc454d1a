import { z } from 'zod';
import { ROLES } from '../../model/states.js';
import { isPlainHttpOffLoopback } from '../addresses.js';
import { choice, httpUrl, name, secret, text } from '../fields.js';

const issuer = httpUrl
  .refine((url) => !/[?#]/.test(url), 'holds a query or fragment. End it before the "?" or "#"')
  .refine((url) => !url.includes('/.well-known/'), 'is a document of the issuer. End it before "/.well-known/"')
  .refine((url) => !isPlainHttpOffLoopback(url), 'is plain http, so anyone on the way could forge its keys. Use https');

const grant = z.strictObject({
  claim: text.describe('Such as groups, email or realm_access.roles.'),
  value: text.describe('What the claim must be, or hold if it is a list.'),
  role: choice(ROLES),
  pools: z.array(name).min(1).optional().describe('The only pools that they may see or change.'),
  team: name.optional().describe("The team whose nodes they order. They see no other team's."),
});

export const oidcSchema = z.strictObject({
  issuer: issuer.describe('The URL of an OpenID Connect issuer.'),
  clientId: text.describe("Muster's id at the issuer, and the audience of its tokens."),
  clientSecret: secret.optional().describe('Left out for a public client.'),
  scopes: z
    .array(text)
    .prefault(['email', 'profile'])
    .transform((scopes) => scopes.flatMap((scope) => scope.split(/[\s,]+/)).filter(Boolean))
    .describe('What the dashboard asks for besides openid.'),
  nameClaim: text.default('email').describe('The claim that names a person in the audit log. Without it, sub does.'),
  grants: z.array(grant).min(1).describe('The first that matches decides. No match, no access.'),
});
