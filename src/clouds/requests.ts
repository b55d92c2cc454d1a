import { isMapping } from '../config/values.js';
import type { Json } from '../domain/json.js';
import { type Ownership, TAGS } from './provider.js';

export function ownerTags(owner: Ownership): Record<string, string> {
  return {
    [TAGS.cluster]: owner.cluster,
    [TAGS.ledger]: owner.ledger,
    [TAGS.pool]: owner.pool,
    [TAGS.launch]: owner.launch,
  };
}

/** Undefined unless the tags name this cluster. */
export function readOwner(tags: Record<string, string | undefined>, cluster: string): Ownership | undefined {
  if (tags[TAGS.cluster] !== cluster) return undefined;
  return { cluster, ledger: tags[TAGS.ledger] ?? '', pool: tags[TAGS.pool] ?? '', launch: tags[TAGS.launch] ?? '' };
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
