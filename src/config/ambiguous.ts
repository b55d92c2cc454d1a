import type { Scalar } from 'yaml';
import type { ConfigPath } from './faults.js';
import { isMapping } from './values.js';

/** An unquoted value such as `1.10`, `0600` or `yes`, which may be meant as text or not. */
class Ambiguous {
  constructor(
    readonly text: string,
    readonly meaning: unknown,
  ) {}
}

export function markAmbiguous(node: Scalar): void {
  const { value, source = '', type } = node;
  if (type !== 'PLAIN' || value === null) return;
  if (typeof value === 'string') {
    if (!node.tag && /^(yes|no)$/i.test(value)) node.value = new Ambiguous(value, value.length === 3);
  } else if (source !== String(value)) {
    const isExact = Math.abs(Number(value)) <= Number.MAX_SAFE_INTEGER;
    node.value = isExact ? new Ambiguous(source, value) : source;
  }
}

function isInExtra(path: ConfigPath): boolean {
  return path[0] === 'provisioners' ? path[2] === 'extra' : path[2] === 'machines' && path[4] === 'extra';
}

/** Keeps each as text, for its schema to decide. `extra` has no schema, so there it is a number or a flag. */
export function settleAmbiguous(value: unknown, path: ConfigPath = []): unknown {
  if (value instanceof Ambiguous) return isInExtra(path) ? value.meaning : value.text;
  if (Array.isArray(value)) return value.map((item, index) => settleAmbiguous(item, [...path, index]));
  if (!isMapping(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, settleAmbiguous(item, [...path, key])]));
}
