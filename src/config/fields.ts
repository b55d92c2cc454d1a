import { z } from 'zod';
import { parseDuration, parseSize } from '../domain/units.js';
import { SecretRef } from './secret.js';

export const text = z.string().min(1);

/** Safe in every cloud's names and tags. */
export const name = z.string().regex(/^[a-z]([a-z0-9-]{0,30}[a-z0-9])?$/);

export const flag = z.boolean();
export const amount = z.number().min(0);
export const count = z.number().int().min(0);
export const stringMap = z.record(z.string(), z.string());

/** In milliseconds. */
export const duration = z.string().transform((value) => parseDuration(value) ?? 0);

/** In MiB. */
export const size = z.string().transform((value) => parseSize(value) ?? 0);

export const httpUrl = z.url({ protocol: /^https?$/ });

export const secret = z
  .union([z.strictObject({ env: text }), z.strictObject({ file: text })])
  .transform((ref) => ('env' in ref ? new SecretRef('env', ref.env) : new SecretRef('file', ref.file)));

/** A path or a secret's reference. Either way it is read again on each reload. */
export const file = z.union([text.transform((path) => new SecretRef('file', path)), secret]);

export function choice<const T extends readonly [string, ...string[]]>(values: T): z.ZodType<T[number]> {
  return z.enum(values);
}
