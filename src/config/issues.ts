import type { z } from 'zod';
import type { ConfigPath, Fault } from './faults.js';
import { misfit } from './respell.js';
import { suggest } from './suggest.js';
import { textOf, valueAt } from './values.js';

const NOT_A_MAPPING = 'must be a mapping. Write "key: value" lines, indented below it';
const WRONG_TYPE: Record<string, string> = {
  string: 'must be text. Put it in quotes if it starts with a bracket or holds ": "',
  number: 'must be a number. Write digits only, with "." before any decimals',
  int: 'must be a whole number. Leave out the decimals',
  boolean: 'must be true or false. Write one of the two',
  array: 'must be a list. Start each item with "- ", or write [a, b]',
  object: NOT_A_MAPPING,
  record: NOT_A_MAPPING,
};

function describeBound(origin: string, side: 'least' | 'most', bound: number | bigint, inclusive = true): string {
  const unit = { string: 'characters', array: 'items' }[origin];
  if (unit && side === 'least' && bound === 1) return 'is empty. Give it a value';
  if (unit) return `must have at ${side} ${bound} ${unit}. ${side === 'least' ? 'Add some' : 'Shorten it'}`;
  if (side === 'least') return `must be ${inclusive ? 'at least' : 'above'} ${bound}. Raise it`;
  return `must be ${inclusive ? 'at most' : 'below'} ${bound}. Lower it`;
}

/** The message for an issue whose schema has none of its own. */
export function describeIssue(issue: z.core.$ZodRawIssue): string {
  switch (issue.code) {
    case 'invalid_type':
      return WRONG_TYPE[issue.expected] ?? `must be of the type ${issue.expected}`;
    case 'too_small':
      return describeBound(issue.origin, 'least', issue.minimum, issue.inclusive);
    case 'too_big':
      return describeBound(issue.origin, 'most', issue.maximum, issue.inclusive);
    case 'invalid_value':
      return `is not one of ${issue.values.join(', ')}. ${suggest(textOf(issue.input), issue.values.map(String))}`;
    case 'invalid_format':
      return `has the wrong form. Write it to match ${issue.format === 'regex' ? issue.pattern : issue.format}`;
    default:
      return 'is not valid';
  }
}

/** `root` is the value that was parsed, which stands at `base` in the file. */
export function toFaults(issues: readonly z.core.$ZodIssue[], root: unknown, base: ConfigPath): Fault[] {
  return issues.flatMap((issue): Fault[] => {
    const path = [...base, ...(issue.path as ConfigPath)];
    const value = valueAt(root, issue.path as ConfigPath);
    if (issue.code !== 'custom' && value === undefined) {
      return [{ path, message: 'is required', remedy: `Add ${path.at(-1)}` }];
    }
    if (issue.code !== 'custom' && issue.code !== 'invalid_key' && value === null) {
      return [{ path, message: 'has no value', remedy: 'Give it one, or remove the key' }];
    }
    if (issue.code === 'invalid_key') return toFaults(issue.issues, '', path);
    if (issue.code === 'invalid_union' && issue.errors.length) {
      const best = issue.errors.reduce((a, b) => (misfit(b) < misfit(a) ? b : a));
      if (misfit(best) < 1000 || issue.message === 'is not valid') return toFaults(best, value, path);
    }
    const [, message = issue.message, advice] = /^(.*?)\. ([A-Z].*)$/s.exec(issue.message) ?? [];
    const given: unknown = issue.code === 'custom' ? issue.params?.remedy : undefined;
    if (typeof given === 'string') return [{ path, message: issue.message, remedy: given }];
    return [{ path, message, remedy: advice }];
  });
}
