import type { z } from 'zod';
import { formatPath } from '../config/faults.js';
import { MusterError } from '../model/errors.js';

const MAX_ISSUES_SHOWN = 10;

const KINDS: Record<string, string> = {
  int: 'a whole number',
  number: 'a number',
  string: 'text',
  boolean: 'true or false',
  array: 'a list',
  object: 'an object',
  record: 'an object',
};

/** Never repeats a value, which may be a secret in the wrong place. */
function wording(issue: z.core.$ZodRawIssue): string | undefined {
  switch (issue.code) {
    case 'invalid_type':
      if (issue.input === null) return 'must not be null: give it a value, or leave it out';
      return issue.input === undefined ? 'is required' : `must be ${KINDS[issue.expected] ?? issue.expected}`;
    case 'too_small':
      return issue.origin === 'string' ? 'must not be empty' : `must be at least ${issue.minimum}`;
    case 'too_big':
      if (issue.origin === 'string') return `must have at most ${issue.maximum} characters`;
      return issue.origin === 'array' ? `must have at most ${issue.maximum} items` : `must be at most ${issue.maximum}`;
    case 'invalid_value':
      return `must be one of ${issue.values.join(', ')}`;
    case 'unrecognized_keys':
      return `has the unknown field ${issue.keys
        .slice(0, MAX_ISSUES_SHOWN)
        .map((key) => JSON.stringify(key.slice(0, 64)))
        .join(', ')}`;
    default:
      return undefined;
  }
}

export function validate<S extends z.ZodType>(schema: S, input: unknown): z.output<S> {
  const result = schema.safeParse(input, { error: wording });
  if (result.success) return result.data;
  // A number beyond the safe integers breaks two limits, of which the last is the one that matters.
  const byField = new Map(
    result.error.issues.map(({ path, message }) => [
      formatPath(path as string[]).slice(0, 128) || 'The request',
      message,
    ]),
  );
  const causes = [...byField].slice(0, MAX_ISSUES_SHOWN).map(([field, message]) => `${field} ${message}`);
  throw new MusterError('invalid_argument', causes.join('; '));
}
