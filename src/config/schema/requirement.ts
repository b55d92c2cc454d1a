import { z } from 'zod';
import { ARCHES } from '../../model/catalog.js';
import type { Range } from '../../model/requirement.js';
import { amount, choice, count, cpus, size } from '../fields.js';

const MOST_PATTERNS = 200;

/** Written as `{ min, max }`, or as one amount, which is both. */
function range(one: z.ZodType<number>): z.ZodType<Range> {
  const bounds = z
    .strictObject({ min: one.optional(), max: one.optional() })
    .refine(({ min = 0, max = Infinity }) => min <= max, 'has a min above its max. Swap them, or drop one');
  return z.union([bounds, one]).transform((value) => (typeof value === 'number' ? { min: value, max: value } : value));
}

function oneOrMore<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z
    .union([z.array(item).min(1).max(MOST_PATTERNS), item])
    .transform((value) => (Array.isArray(value) ? value : [value]));
}

const pattern = z
  .string()
  .trim()
  .regex(/^[\w.:+*-]{1,128}$/, 'is not a pattern. Write the name of a type, with * for any text, such as "c6*.large"');
const model = z.string().regex(/^(?=.*[a-z0-9]).{1,64}$/i, 'is not a GPU model. Write one such as L4 or A100');

export const requirementSchema = z.strictObject({
  cpu: range(cpus(amount)).optional().describe('vCPUs.'),
  memory: range(size).optional().describe('Such as { min: 16Gi }.'),
  gpu: range(count).optional().describe('Types with GPUs are left out unless this or gpuModel is set.'),
  gpuModel: oneOrMore(model).optional().describe('Such as L4 or A100.'),
  arch: oneOrMore(choice(ARCHES)).optional().describe("Default: the image's, and amd64 with image.os."),
  types: oneOrMore(pattern).optional().describe('Patterns such as "c*". One must match.'),
  exclude: z.array(pattern).max(MOST_PATTERNS).optional().describe('Patterns of types to leave out.'),
});
