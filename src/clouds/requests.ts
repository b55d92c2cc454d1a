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
