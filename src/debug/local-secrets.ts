import { readFileSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { decodeText } from '../config/encoding.js';
import { type ConfigPath, type ConfigSource, formatPath } from '../config/faults.js';
import { resolvePath } from '../config/paths.js';
import { ADMIN_TOKEN_FILE, DEFAULT_STATE_DIR, SECRET_KEY_FILE, stateDirOfSource } from '../config/state-files.js';
import { isReference, isSecretName } from './redact.js';

const MAX_BYTES = 2 ** 20;
const SHORTEST_VARIABLE = 6;

export interface LocalSecrets {
  values: Buffer[];
  /** The paths of references that this process can't follow. */
  unreadable: string[];
}

/** Every secret that this process can read. It needs no valid configuration, since a dump is taken when things are broken. */
export function findLocalSecrets(env: NodeJS.ProcessEnv, cwd: string, source?: ConfigSource): LocalSecrets {
  const stateDir = source ? stateDirOfSource(source) : resolve(cwd, DEFAULT_STATE_DIR);
  const files = [join(stateDir, ADMIN_TOKEN_FILE), join(stateDir, SECRET_KEY_FILE), env.MUSTER_KEY_FILE];
  const values = [
    ...files.map((file) => file && readSmallFile(resolve(cwd, file))),
    ...Object.entries(env).map(
      ([name, value = '']) => isSecretName(name) && value.length >= SHORTEST_VARIABLE && value,
    ),
  ];
  const unreadable: string[] = [];

  function visit(value: unknown, path: ConfigPath, baseDir: string): void {
    const ref = typeof value === 'string' && /keyFile$/i.test(String(path.at(-1))) ? { file: value } : value;
    if (isReference(ref)) {
      const found = ref.file === undefined ? env[ref.env ?? ''] : readSmallFile(resolvePath(baseDir, ref.file));
      if (found) values.push(found);
      else unreadable.push(formatPath(path));
    } else if (typeof value === 'object' && value !== null) {
      const entries = Array.isArray(value) ? value.entries() : Object.entries(value);
      for (const [key, item] of entries) visit(item, [...path, key], baseDir);
    }
  }
  if (source) visit(source.document, [], source.baseDir);

  const buffers = values.flatMap((value) => (value ? [Buffer.from(value)] : []));
  return { values: buffers.flatMap((bytes) => [bytes, Buffer.from(decodeText(bytes))]), unreadable };
}

function readSmallFile(file: string): Buffer | undefined {
  try {
    const stats = statSync(file);
    return stats.isFile() && stats.size <= MAX_BYTES ? readFileSync(file) : undefined;
  } catch {
    return undefined;
  }
}
