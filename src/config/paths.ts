import { homedir } from 'node:os';
import { resolve } from 'node:path';

/** A path as the configuration means it: from the file's folder, or from the home folder after `~/`. */
export function resolvePath(baseDir: string, path: string): string {
  return path.startsWith('~/') ? resolve(homedir(), path.slice(2)) : resolve(baseDir, path);
}

const FILE_ERRORS: Record<string, string> = {
  ENOENT: 'does not exist',
  ENOTDIR: 'does not exist',
  EACCES: 'may not be read by this user',
  EISDIR: 'is a folder',
};

/** Completes "the file …". */
export function describeFileError(error: unknown): string {
  const code = (error as NodeJS.ErrnoException).code ?? 'unknown error';
  return FILE_ERRORS[code] ?? `can't be read (${code})`;
}
