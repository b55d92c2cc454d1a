import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import type { Document as Schema } from '../world.js';

/** An input must still accept all that it did. An output must still give all that it did. */
export type Direction = 'input' | 'output';

const LOWER_LIMITS = ['minimum', 'exclusiveMinimum', 'minLength', 'minItems', 'minProperties'];
const UPPER_LIMITS = ['maximum', 'exclusiveMaximum', 'maxLength', 'maxItems', 'maxProperties'];
const CHILDREN = ['items', 'additionalProperties', 'propertyNames'];
const MAPS = ['properties', 'patternProperties'];
const NOTES = ['description', 'title', '$schema', 'examples', 'deprecated', 'default'];
const UNDERSTOOD = new Set(
  [LOWER_LIMITS, UPPER_LIMITS, CHILDREN, MAPS, NOTES, 'type', 'enum', 'const', 'pattern', 'required'].flat(),
);

/** The plain schemas of which a value must match one. `true` and a missing schema take anything, `false` nothing. */
function alternatives(schema: Schema | boolean = true): Schema[] {
  if (typeof schema === 'boolean') return schema ? [{}] : [];
  const { anyOf, oneOf, ...rest } = schema;
  const forms: Schema[] | undefined = anyOf ?? oneOf;
  if (forms) return forms.flatMap((form) => alternatives({ ...rest, ...form }));
  return Array.isArray(rest.type) ? rest.type.map((type) => ({ ...rest, type })) : [rest];
}

const valuesOf = (schema: Schema): unknown[] | undefined => ('const' in schema ? [schema.const] : schema.enum);

const samples = new Map<string | undefined, string[]>();

function textsMatching(pattern: string | undefined) {
  if (!samples.has(pattern)) {
    const texts = pattern ? fc.stringMatching(new RegExp(pattern)) : fc.string({ unit: 'binary-ascii' });
    samples.set(pattern, fc.sample(texts, { numRuns: 300, seed: 1 }));
  }
  return samples.get(pattern) as string[];
}

/** Two patterns can't be compared by their text, so the new one is tried on texts that the old one takes. */
function refusedText(before: Schema, pattern: string) {
  const takes = new RegExp(pattern);
  return (valuesOf(before) ?? textsMatching(before.pattern)).find((text) => !takes.test(String(text)));
}

function* narrowings(before: Schema, after: Schema) {
  for (const key of LOWER_LIMITS) {
    if (after[key] > (before[key] ?? -Infinity)) yield `${key} rose to ${after[key]}`;
  }
  for (const key of UPPER_LIMITS) {
    if (after[key] < (before[key] ?? Infinity)) yield `${key} fell to ${after[key]}`;
  }
  if (valuesOf(after) && !valuesOf(before)) yield 'it now takes only some values';
  if (after.pattern && after.pattern !== before.pattern) {
    const refused = refusedText(before, after.pattern);
    if (refused !== undefined) yield `its pattern now refuses ${JSON.stringify(refused)}`;
  }
  for (const name of after.required ?? []) if (!before.required?.includes(name)) yield `${name} is now required`;
  if ('default' in before && !isDeepStrictEqual(before.default, after.default)) yield 'its default changed';
  for (const key of Object.keys(after)) {
    if (!UNDERSTOOD.has(key) && !isDeepStrictEqual(before[key], after[key])) yield `its ${key} changed`;
  }
}

function plainBreaks(before: Schema, after: Schema, direction: Direction, path: string) {
  const own: string[] = [];
  const values = valuesOf(after);
  for (const value of valuesOf(before) ?? []) {
    if (values && !values.includes(value)) own.push(`the value ${value} is gone`);
  }
  if (direction === 'input') own.push(...narrowings(before, after));
  else for (const name of before.required ?? []) if (!after.required?.includes(name)) own.push(`${name} may be absent`);

  const breaks = own.map((what) => `${path}: ${what}`);
  for (const map of MAPS) {
    for (const [name, field] of Object.entries<Schema>(before[map] ?? {})) {
      const now = after[map]?.[name];
      breaks.push(...(now ? schemaBreaks(field, now, direction, `${path}.${name}`) : [`${path}.${name}: it is gone`]));
    }
  }
  for (const key of CHILDREN) {
    if (key in before || (key in after && direction === 'input')) {
      breaks.push(...schemaBreaks(before[key], after[key], direction, `${path}[${key}]`));
    }
  }
  return breaks;
}

function sameType(before: Schema, after: Schema, direction: Direction) {
  const widened = after.type === undefined || (before.type === 'integer' && after.type === 'number');
  return before.type === after.type || (direction === 'input' && widened);
}

/** How the JSON Schema `after` would break a user of `before`. Neither may hold a `$ref`. */
export function schemaBreaks(before: Schema, after: Schema, direction: Direction, path: string): string[] {
  const [olds, news] = [alternatives(before), alternatives(after)];
  const lost = olds.flatMap((old) => {
    const candidates = news.filter((now) => sameType(old, now, direction));
    const outcomes = candidates.map((now) => plainBreaks(old, now, direction, path));
    return outcomes.sort((a, b) => a.length - b.length)[0] ?? `${path}: it is no longer ${old.type ?? 'anything'}`;
  });
  const strange =
    direction === 'output' ? news.filter((now) => !olds.some((old) => sameType(old, now, direction))) : [];
  return lost.length ? lost : strange.map((now) => `${path}: it may now be ${now.type}`);
}
