import { z } from 'zod';
import { safeName } from '../../config/schema/bootstrap.js';
import { ROLES } from '../../model/states.js';
import { durationText, identifier, nextPage, type Operation, page } from './declare.js';

const tokenView = z.object({
  name: z.string(),
  role: z.enum(ROLES),
  team: z.string().optional(),
  pools: z.array(z.string()).optional(),
  source: z.enum(['file', 'issued']).describe('Only an issued token can be revoked'),
  createdBy: z.string().optional(),
  createdAt: z.string().optional().describe('RFC 3339'),
  expiresAt: z.string().optional().describe('RFC 3339'),
});

export type TokenView = z.infer<typeof tokenView>;

export const tokenOperations = {
  createToken: {
    route: 'POST /v1/tokens',
    role: 'admin',
    summary: 'Issue a token, which is shown only this once',
    input: z.strictObject({
      name: safeName.describe('Shown in the audit log'),
      role: z.enum(ROLES),
      team: identifier.optional().describe("The admin's own unless given"),
      pools: z.array(identifier).min(1).max(1000).optional().describe("The admin's own unless given"),
      ttl: durationText.optional().describe('It expires after this long'),
    }),
    output: tokenView.extend({ token: z.string() }),
  },
  listTokens: {
    route: 'GET /v1/tokens',
    role: 'admin',
    summary: 'List the tokens by name, without their values',
    input: z.strictObject(page),
    output: z.object({ tokens: z.array(tokenView), ...nextPage }),
  },
  revokeToken: {
    route: 'DELETE /v1/tokens/{name}',
    role: 'admin',
    summary: 'Revoke an issued token, and end its event streams',
    input: z.strictObject({ name: identifier }),
    output: tokenView,
  },
} as const satisfies Record<string, Operation>;
