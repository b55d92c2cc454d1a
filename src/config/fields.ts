import { z } from 'zod';
import { parseCpus, parseDuration, parseSize } from '../model/units.js';
import { SecretRef } from './secret.js';
import { isMapping } from './values.js';

/*
 * These state what a value means. Other spellings (`"25"`, `yes`, `AWS`) are put right by `respell` beforehand.
 * A message is "what is wrong. What to do", and never repeats the value, which may be a misplaced secret.
 */

/** Fails the value that a transform was given. */
export function refuse(context: z.RefinementCtx, message: string): never {
  context.addIssue({ code: 'custom', message, continue: false });
  return z.NEVER;
}

/** A text that `parse` gives a meaning to. */
export function parsedText<T>(parse: (value: string) => T | undefined, message: string): z.ZodType<T, string> {
  return z.string({ error: message }).transform((value, context) => parse(value.trim()) ?? refuse(context, message));
}

export const PRIVATE_KEY = /PRIVATE KEY-|^PuTTY-User-Key-File/;

export const text = z.string().min(1);

/** Safe in every cloud's names and tags. */
export const name = z
  .string()
  .regex(
    /^[a-z]([a-z0-9-]{0,30}[a-z0-9])?$/,
    'is not a valid name. Use up to 32 lowercase letters, digits and "-", starting with a letter and not ending in "-"',
  );

export const flag = z.boolean();
export const amount = z.number().min(0);
export const count = z.number().int().min(0);
export const anyMapping = z.record(z.string(), z.unknown());
export const stringMap = z.record(z.string(), z.string().meta({ type: ['string', 'number', 'boolean'] }));

/** In milliseconds. */
export const duration = parsedText(
  parseDuration,
  'is not a duration of up to ten years. Write a number with its unit, such as 500ms, 30s, 15m, 2h or 7d',
);

/** In MiB. */
export const size = parsedText(parseSize, 'is not a size. Write a number with its unit, such as 512Mi or 4Gi');

/** A number of CPUs within `range`, which may also be written as Kubernetes does. */
export function cpus(range: z.ZodNumber): z.ZodPreprocess<z.ZodNumber> {
  return z
    .preprocess((value, context) => {
      if (typeof value !== 'string') return value;
      return parseCpus(value) ?? refuse(context, 'must be a number of CPUs. Write one such as 2, 0.5 or 500m');
    }, range)
    .meta({ type: ['number', 'string'] });
}

export const httpUrl = z
  .string()
  .trim()
  .superRefine((value, context) => {
    const url = /^https?:\/\/[^\s\\]+$/i.test(value) ? URL.parse(value) : null;
    if (!url) refuse(context, 'is not an http or https URL. Write it in full, such as https://example.org:8443');
    else if (url.username || url.password) {
      refuse(context, 'holds a user name or password, which would be stored in clear. Take it out of the URL');
    }
  });

const SECRET_FORM = 'Write { env: NAME } or { file: PATH }';

const referenceJsonSchema = (key: string): Record<string, unknown> => ({
  type: 'object',
  properties: { [key]: { type: 'string', minLength: 1 } },
  required: [key],
  additionalProperties: false,
});
export const SECRET_JSON_SCHEMAS = [referenceJsonSchema('env'), referenceJsonSchema('file')];

export function toFileRef(path: string, context: z.RefinementCtx): SecretRef {
  if (path.trim() === '') return refuse(context, 'is an empty path. Name a file');
  if (!/\n|^\s*(\{|-----)/.test(path) && path.length <= 1024) return new SecretRef('file', path);
  return refuse(context, "holds a file's content, where its path belongs. Save it in a file, and name that file");
}

export function toSecretRef(value: unknown, context: z.RefinementCtx): SecretRef {
  if (value === undefined || value === null) return refuse(context, `is required. ${SECRET_FORM}`);
  if (typeof value !== 'object') return refuse(context, `is a secret, and can't be written in clear. ${SECRET_FORM}`);
  const [[kind, from] = [], ...others] = isMapping(value) ? Object.entries(value) : [];
  if (others.length || typeof from !== 'string' || (kind !== 'env' && kind !== 'file')) {
    return refuse(context, `is not a reference to one secret. ${SECRET_FORM}`);
  }
  if (kind === 'file') return toFileRef(from, context);
  if (/^[A-Za-z_]\w*$/.test(from)) return new SecretRef('env', from);
  return refuse(context, 'does not name an environment variable. Write the name alone, with no "$" and no value');
}

// Checked as one opaque value, so that no message can name a key inside it.
export const secret = z.unknown().meta({ anyOf: SECRET_JSON_SCHEMAS }).transform(toSecretRef);

/** A path or a secret's reference. Either way it is read again on each reload. */
export const file = z
  .unknown()
  .meta({ anyOf: [{ type: 'string', minLength: 1 }, ...SECRET_JSON_SCHEMAS] })
  .transform((value, context) => {
    if (value === undefined || value === null) return refuse(context, 'is required. Name a file');
    return typeof value === 'string' ? toFileRef(value, context) : toSecretRef(value, context);
  });

/** One secret or, during a rotation, several. */
export const secrets = z
  .union([z.array(secret).min(1), secret])
  .transform((value) => (Array.isArray(value) ? value : [value]));

export function choice<const T extends readonly [string, ...string[]]>(values: T): z.ZodType<T[number]> {
  return z.enum(values);
}
