import { closeSync, fsyncSync, openSync, renameSync } from 'node:fs';
import { dirname } from 'node:path';

export function flush(path: string): void {
  const descriptor = openSync(path, 'r');
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** After a crash, `path` is either as it was or the whole draft. */
export function putInPlace(draft: string, path: string): void {
  flush(draft);
  renameSync(draft, path);
  flush(dirname(path));
}

/** A time as part of a file's name. */
export function stampOf(time: number): string {
  return new Date(time).toISOString().replace(/[-:.]/g, '');
}
