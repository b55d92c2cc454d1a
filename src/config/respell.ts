import type { z } from 'zod';
import type { ConfigPath } from './faults.js';
import { fold } from './suggest.js';
import { isMapping, type Mapping } from './values.js';

type Schema = z.core.$ZodType;

export interface UnknownKey {
  /** Of the mapping that holds it. */
  path: ConfigPath;
  key: string;
  known: string[];
}

const TRUE = /^(true|yes|on|y)$/i;
const FALSE = /^(false|no|off|n)$/i;
const NUMBER = /^[+-]?(\d+(_\d{3})*\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

function asChoice(value: unknown, choices: readonly unknown[]): unknown {
  if (choices.includes(value) || typeof value === 'object') return value;
  return choices.find((choice) => fold(String(choice)) === fold(String(value))) ?? value;
}

function respellObject(def: z.core.$ZodObjectDef, value: Mapping, path: ConfigPath, unknown: UnknownKey[]): Mapping {
  const strict = def.catchall?._zod.def.type === 'never';
  const entries: [string, unknown][] = [];
  for (const [key, item] of Object.entries(value)) {
    if (item === undefined) continue;
    const schema = Object.hasOwn(def.shape, key) ? def.shape[key] : undefined;
    if (schema) entries.push([key, respell(schema, item, [...path, key], unknown)]);
    else if (strict) unknown.push({ path, key, known: Object.keys(def.shape) });
    else entries.push([key, item]);
  }
  return Object.fromEntries(entries);
}

/** Rules out by kind alone what parsing would rule out slowly. */
function mayHold(option: Schema, value: unknown): boolean {
  const { type } = option._zod.def;
  if (type === 'object' || type === 'record') return isMapping(value);
  if (type === 'array') return !isMapping(value);
  return typeof value !== 'object' || !['string', 'number', 'boolean', 'enum', 'literal'].includes(type);
}

/** Takes the option that fits best, and of two that fit, the one that needs no change. */
function respellUnion(options: readonly Schema[], value: unknown, path: ConfigPath, unknown: UnknownKey[]): unknown {
  if (value === null) return value;
  const candidates = options.filter((option) => mayHold(option, value));
  if (candidates.length === 1 && candidates[0]) return respell(candidates[0], value, path, unknown);
  const tries = (candidates.length ? candidates : options).map((option) => {
    const keys: UnknownKey[] = [];
    const spelt = respell(option, value, path, keys);
    const issues = (option as z.ZodType).safeParse(spelt).error?.issues ?? [];
    const changed = typeof value !== 'object' && spelt !== value;
    const wrapped = changed && Array.isArray(spelt) && issues.length > 0;
    return { spelt, keys, cost: misfit(issues) + keys.length + (changed ? 0.5 : 0) + (wrapped ? 200 : 0) };
  });
  const best = tries.reduce((a, b) => (b.cost < a.cost ? b : a));
  unknown.push(...best.keys);
  return best.spelt;
}

/** How badly a value fits one option of a union. Being of the wrong kind altogether is worst. */
export function misfit(issues: readonly z.core.$ZodIssue[]): number {
  const weigh = ({ path, code }: z.core.$ZodIssue): number => {
    if (path.length) return 1;
    if (code === 'invalid_type' || code === 'invalid_value') return 1000;
    return code === 'custom' ? 100 : 1;
  };
  return issues.reduce((sum, issue) => sum + weigh(issue), 0);
}

/**
 * Spells a value as its schema expects: `"25"` as a number, `yes` as true, `AWS` as `aws`, a lone item as a list.
 * What it can't put right is left for the schema to refuse. Unknown keys are moved to `unknown`.
 */
export function respell(schema: Schema, value: unknown, path: ConfigPath, unknown: UnknownKey[]): unknown {
  const def = (schema as z.core.$ZodTypes)._zod.def;
  switch (def.type) {
    case 'optional':
    case 'nonoptional':
    case 'default':
    case 'prefault':
    case 'readonly':
      return respell(def.innerType, value, path, unknown);
    case 'pipe':
      return respell(def.in._zod.def.type === 'transform' ? def.out : def.in, value, path, unknown);
    case 'string':
      return typeof value === 'number' || typeof value === 'boolean' ? String(value) : value;
    case 'number':
      return typeof value === 'string' && NUMBER.test(value.trim()) ? Number(value.replaceAll('_', '')) : value;
    case 'boolean':
      if (typeof value !== 'string') return value;
      return TRUE.test(value.trim()) || (FALSE.test(value.trim()) ? false : value);
    case 'enum':
      return asChoice(value, Object.values(def.entries));
    case 'literal':
      return asChoice(value, def.values);
    case 'array': {
      const items = typeof value === 'string' || typeof value === 'number' ? [value] : (value ?? []);
      if (!Array.isArray(items)) return value;
      return items.map((item, index) => respell(def.element, item, [...path, index], unknown));
    }
    case 'record':
      if (!isMapping(value)) return value ?? {};
      return Object.fromEntries(
        Object.entries(value).map(([key, item]) => [key, respell(def.valueType, item, [...path, key], unknown)]),
      );
    case 'object':
      return isMapping(value) ? respellObject(def, value, path, unknown) : (value ?? {});
    case 'union':
      return respellUnion(def.options, value, path, unknown);
    default:
      return value;
  }
}
