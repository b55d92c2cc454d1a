import { inspect } from 'node:util';
import { decodeText } from './encoding.js';
import type { ConfigPath } from './faults.js';

export const MASK = '********';

/** Where a secret, certificate or other file is read from. A relative path starts at the configuration file. */
export class SecretRef {
  #path: ConfigPath | undefined;

  constructor(
    readonly kind: 'env' | 'file',
    readonly from: string,
  ) {}

  /** Where the file has it, which is not where it ends up when pools inherit it. */
  writtenAt(): ConfigPath | undefined {
    return this.#path;
  }

  locate(path: ConfigPath): void {
    this.#path = path;
  }

  toJSON(): Record<string, string> {
    return { [this.kind]: this.from };
  }
}

/** Every reference in a tree of objects, lists and maps. */
export function findSecretRefs(value: unknown, path: ConfigPath): { ref: SecretRef; path: ConfigPath }[] {
  if (value instanceof SecretRef) return [{ ref: value, path }];
  if (typeof value !== 'object' || value === null) return [];
  const entries = value instanceof Map || Array.isArray(value) ? [...value.entries()] : Object.entries(value);
  return entries.flatMap(([key, item]) => (typeof item === 'object' ? findSecretRefs(item, [...path, key]) : []));
}

/** A value that prints masked, however it is printed. */
export class Secret {
  readonly #value: Buffer;

  constructor(value: Buffer | string) {
    this.#value = Buffer.from(value);
  }

  /** Exactly what was read: a credential may be binary. */
  bytes(): Buffer {
    return this.#value;
  }

  /** The text without the byte-order mark and line end that editors add. */
  reveal(): string {
    return decodeText(this.#value).trim();
  }

  toString(): string {
    return MASK;
  }

  toJSON(): string {
    return MASK;
  }

  [inspect.custom](): string {
    return MASK;
  }
}

/** The values behind a configuration's references, read once for each start or reload. */
export interface Secrets {
  get(ref: SecretRef): Secret;
  /** Every value that was read, for scrubbing. */
  all(): Secret[];
}
