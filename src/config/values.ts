import type { Json } from '../model/json.js';
import type { ConfigPath } from './faults.js';

export type Mapping = Record<string, unknown>;

export function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Empty for a list, a mapping or nothing. */
export function textOf(value: unknown): string {
  return typeof value === 'object' || value === undefined ? '' : String(value);
}

export function valueAt(root: unknown, path: ConfigPath): unknown {
  let value = root;
  for (const key of path) {
    if (typeof value !== 'object' || value === null || !Object.hasOwn(value, key)) return undefined;
    value = (value as Mapping)[key];
  }
  return value;
}

export function startsWith(path: ConfigPath, prefix: ConfigPath): boolean {
  return prefix.every((key, index) => path[index] === key);
}

/** The entries with one of these keys, and the rest. */
export function split(value: Mapping, keys: readonly string[]): [Mapping, Mapping] {
  const entries = Object.entries(value);
  return [
    Object.fromEntries(entries.filter(([key]) => keys.includes(key))),
    Object.fromEntries(entries.filter(([key]) => !keys.includes(key))),
  ];
}

/** The positions of the values that came earlier too. */
export function repeats(values: readonly unknown[]): number[] {
  return values.flatMap((value, index) => (values.indexOf(value) < index ? [index] : []));
}

/** Top-level keys that hold anchors or serve editors, and mean nothing to Muster. */
export function isIgnoredKey(key: string): boolean {
  return key.startsWith('x-') || key === '$schema';
}

/** Merges a user's `extra` into a launch request: objects key by key, and all else by replacement. */
export function mergeExtra<T extends object>(request: T, extra: Record<string, Json | undefined>): T {
  const merged = new Map<string, unknown>(Object.entries(request));
  for (const [key, value] of Object.entries(extra)) {
    const base = merged.get(key);
    merged.set(key, isMapping(base) && isMapping(value) ? mergeExtra(base, value) : value);
  }
  return Object.fromEntries(merged) as T;
}
