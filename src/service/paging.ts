import { MusterError } from '../model/errors.js';

export const DEFAULT_PAGE_SIZE = 100;

/** Where a page ended, and in which order, so that a token can't be used with another. */
export interface Cursor {
  seq: number;
  value?: string;
}

export function readCursor(token: string | undefined, order: string): Cursor | undefined {
  if (!token) return undefined;
  let parts: unknown;
  try {
    parts = JSON.parse(Buffer.from(token, 'base64url').toString());
  } catch {
    parts = undefined;
  }
  const [madeFor, seq, value = ''] = Array.isArray(parts) ? (parts as unknown[]) : [];
  if (madeFor === order && Number.isSafeInteger(seq) && typeof value === 'string' && !value.includes('\0')) {
    return { seq: seq as number, value };
  }
  throw new MusterError('invalid_argument', 'pageToken is not one that this list, in this order, gave');
}

/** Cuts rows, read with a limit of one more than `size`, to a page. */
export function toPage<R>(
  rows: R[],
  size: number,
  order: string,
  cursorOf: (row: R) => Cursor,
): { rows: R[]; nextPageToken?: string } {
  const last = rows.length > size ? rows[size - 1] : undefined;
  if (!last) return { rows };
  const { seq, value = '' } = cursorOf(last);
  return {
    rows: rows.slice(0, size),
    nextPageToken: Buffer.from(JSON.stringify([order, seq, value])).toString('base64url'),
  };
}
