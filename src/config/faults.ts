import { MusterError } from '../model/errors.js';

export type ConfigPath = readonly (string | number)[];

export interface Fault {
  path: ConfigPath;
  message: string;
  remedy?: string;
  /** For a fault of syntax, which has no path. Other lines come from the source. */
  line?: number;
}

/** A configuration as plain data. It holds references to secrets, never their values. */
export interface ConfigSource {
  document: Record<string, unknown>;
  /** Relative paths start here. */
  baseDir: string;
  file?: string;
  lineOf?(path: ConfigPath): number | undefined;
}

/** A missing space makes one key of `token:VALUE`, so a key is cut where a value might start. */
export function formatKey(key: string): string {
  return key.replace(/([:=\s]).+/s, '$1…').replace(/\p{Cc}/gu, '?');
}

export function formatPath(path: ConfigPath): string {
  return path
    .map((key, index) => (typeof key === 'number' ? `[${key}]` : `${index ? '.' : ''}${formatKey(key)}`))
    .join('');
}

export function formatFault(fault: Fault, source?: Pick<ConfigSource, 'lineOf'>): string {
  const line = fault.line ?? source?.lineOf?.(fault.path);
  const place = [formatPath(fault.path), line && (fault.path.length ? `(line ${line})` : `line ${line}`)];
  const prefix = place.filter(Boolean).join(' ');
  return `${prefix && `${prefix}: `}${fault.message}${fault.remedy ? `. ${fault.remedy}` : ''}`;
}

/** Each fault once, with its line, in the order of the file. */
export function arrangeFaults(faults: readonly Fault[], source?: Pick<ConfigSource, 'lineOf'>): Fault[] {
  const distinct = new Map(faults.map((fault) => [formatFault(fault), fault]));
  return [...distinct.values()]
    .map((fault) => ({ ...fault, line: fault.line ?? source?.lineOf?.(fault.path) }))
    .sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
}

/** Refuses a configuration whole, and lists every fault. */
export class ConfigError extends MusterError {
  readonly faults: readonly Fault[];

  constructor(found: readonly Fault[], source?: Pick<ConfigSource, 'file' | 'lineOf'>) {
    const faults = arrangeFaults(found, source);
    const count = faults.length === 1 ? 'a fault' : `${faults.length} faults`;
    const lines = faults.map((fault) => `  ${formatFault(fault, source)}`);
    super('invalid_config', [`${source?.file ?? 'The configuration'} has ${count}:`, ...lines].join('\n'));
    this.faults = faults;
  }
}
