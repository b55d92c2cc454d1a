import type { Fault } from '../../config/faults.js';
import { type Ownership, TAGS } from '../provider.js';

/** The owner of an instance that was asked for by id, and has lost its tags. */
export const NO_OWNER: Ownership = { cluster: '', ledger: '', pool: '', launch: '' };

export interface TagRules {
  /** As in "is not a GCP label". */
  noun: string;
  key: RegExp;
  value: RegExp;
  /** What `key` and `value` allow. */
  remedy: string;
  /** The cloud's limit, which Muster's own tags count against. */
  most?: number;
  /** Where more would fit. */
  overflow?: string;
  ignoresCase?: boolean;
}

export function tagFaults(tags: Record<string, string>, rules: TagRules): Fault[] {
  const faults: Fault[] = [];
  const seen = new Set<string>(Object.values(TAGS));
  const room = (rules.most ?? Number.POSITIVE_INFINITY) - seen.size;
  for (const [key, value] of Object.entries(tags)) {
    const path = ['tags', key];
    if (!rules.key.test(key) || !rules.value.test(value)) {
      faults.push({ path, message: `is not ${rules.noun}`, remedy: rules.remedy });
    } else if (rules.ignoresCase && seen.has(key.toLowerCase())) {
      const message = "clashes with another tag or with Muster's own, since the cloud ignores case";
      faults.push({ path, message, remedy: 'Rename it' });
    }
    seen.add(key.toLowerCase());
  }
  if (Object.keys(tags).length > room) {
    const message = `has too many: the cloud leaves room for ${room} tags beside Muster's own`;
    faults.push({ path: ['tags'], message, remedy: rules.overflow ?? 'Remove some' });
  }
  return faults;
}
