import { inspect } from 'node:util';

export const MASK = '********';

/** Where a secret, certificate or other file is read from. A relative path starts at the configuration file. */
export class SecretRef {
  constructor(
    readonly kind: 'env' | 'file',
    readonly from: string,
  ) {}

  toJSON(): Record<string, string> {
    return { [this.kind]: this.from };
  }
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
    return this.#value.toString('utf8').trim();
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
