import type { Notice } from '../notices.js';

/** The answer of `maintenance-event`. A migration is announced a minute ahead. */
export function readNotices([text]: readonly string[]): Notice[] {
  if (text === 'TERMINATE_ON_HOST_MAINTENANCE') return [{ text, ends: true }];
  return text === 'MIGRATE_ON_HOST_MAINTENANCE' ? [{ text, ends: false, lastsMs: 3_600_000 }] : [];
}
