import { isUtf8 } from 'node:buffer';
import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { describeFileError } from '../config/paths.js';
import { MusterError } from '../model/errors.js';
import type { Io } from './context.js';

/** Reads each `NAME=env:VARIABLE` and `NAME=file:PATH`. No error repeats an argument, which may be a value by mistake. */
export async function readCredentials(io: Io, flags: readonly string[]): Promise<Record<string, string>> {
  const credentials = new Map<string, string>();
  for (const flag of flags) {
    const [, name, kind, from = ''] = /^([^=]+)=(env|file):(.+)$/s.exec(flag) ?? [];
    if (name === undefined) {
      const message = '--credential takes NAME=env:VARIABLE or NAME=file:PATH, since other users can see arguments';
      throw new MusterError('invalid_argument', message);
    }
    const refusal = (flaw: string): MusterError => new MusterError('invalid_argument', `--credential ${name}: ${flaw}`);
    if (credentials.has(name)) throw refusal('it is given twice');
    if (kind === 'env') {
      const text = io.env[from];
      if (!text) throw refusal('its variable is not set, or is empty');
      credentials.set(name, text);
      continue;
    }
    const bytes = await readFile(resolve(io.cwd, from)).catch((error: unknown) => {
      throw refusal(`its file ${describeFileError(error)}`);
    });
    if (!isUtf8(bytes)) throw refusal('its file is not UTF-8 text. Encode it in base64, and decode it in a step');
    credentials.set(name, bytes.toString());
  }
  return Object.fromEntries(credentials);
}
