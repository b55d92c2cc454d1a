import { readFile, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { decodeText } from './encoding.js';
import { ConfigError, type ConfigSource } from './faults.js';
import { describeFileError } from './paths.js';
import { readYaml } from './read-yaml.js';

const MAX_BYTES = 8 * 2 ** 20;

export async function readConfigText(file: string): Promise<string> {
  const refusal = (flaw: string): ConfigError => {
    const remedy = 'Check the path, or write a starting file with "muster init"';
    return new ConfigError([{ path: [], message: `the file ${flaw}`, remedy }], { file });
  };
  const unreadable = (error: unknown): never => {
    throw refusal(describeFileError(error));
  };
  if ((await stat(file).catch(unreadable)).size > MAX_BYTES) throw refusal('is larger than 8 MiB');
  return decodeText(await readFile(file).catch(unreadable));
}

export async function readConfigFile(path: string): Promise<ConfigSource> {
  const file = resolve(path);
  return { ...readYaml(await readConfigText(file), file), baseDir: dirname(file), file };
}
