import { accessSync, constants } from 'node:fs';
import { delimiter, join } from 'node:path';

/** The full path of a program, from PATH, the sbin folders or `alsoIn`. */
export function findProgram(name: string, alsoIn: string[] = []) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin', ...alsoIn];
  return folders
    .map((folder) => join(folder, name))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return true;
      } catch {
        return false;
      }
    });
}

/** Fails, naming each program that is missing. A system test never skips. */
export function requirePrograms(...names: string[]) {
  const missing = names.filter((name) => !findProgram(name));
  if (missing.length) throw new Error(`Missing programs: ${missing.join(', ')}. .ci/install installs them.`);
}

export function requireRoot(why: string) {
  if (process.getuid?.() !== 0) throw new Error(`This test needs root, ${why}.`);
}
