import { randomBytes, randomFillSync } from 'node:crypto';

/** The only source of randomness, so that a simulation can seed it. */
export interface Random {
  bytes(length: number): Buffer;
}

const POOL_BYTES = 4096;

/** Secure random bytes, drawn in bulk because a burst needs thousands of ids. */
export function systemRandom(): Random {
  const pool = Buffer.alloc(POOL_BYTES);
  let used = POOL_BYTES;
  return {
    bytes(length) {
      if (length > POOL_BYTES) return randomBytes(length);
      if (used + length > POOL_BYTES) {
        randomFillSync(pool);
        used = 0;
      }
      used += length;
      return Buffer.from(pool.subarray(used - length, used));
    },
  };
}

const ID_ALPHABET = '0123456789abcdefghjkmnpqrstvwxyz';

/** Lowercase letters and digits only, which every cloud takes in names and tags. */
export function randomId(random: Random, length: number): string {
  let id = '';
  for (const byte of random.bytes(length)) id += ID_ALPHABET[byte & 31];
  return id;
}

const SERIAL_LENGTH = 14;
const serials = new WeakMap<Random, number[]>();

/**
 * Unique, but not secret: each source of randomness counts up from a random start. Neighbours in time are then
 * neighbours in an index, so a commit writes a few pages rather than a few for each row.
 */
export function serialId(random: Random): string {
  const digits = serials.get(random) ?? [...random.bytes(SERIAL_LENGTH)].map((byte) => byte & 31);
  serials.set(random, digits);
  for (let place = SERIAL_LENGTH - 1; place >= 0; place--) {
    digits[place] = ((digits[place] ?? 0) + 1) & 31;
    if (digits[place]) break;
  }
  return digits.map((digit) => ID_ALPHABET[digit]).join('');
}

export function randomUuid(random: Random): string {
  const hex = random.bytes(16).toString('hex');
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-4${hex.slice(13, 16)}-a${hex.slice(17, 20)}-${hex.slice(20)}`;
}

/** Between three quarters of `ms` and all of it. */
export function jitter(random: Random, ms: number): number {
  return Math.ceil(ms * (0.75 + random.bytes(1).readUInt8() / 1020));
}
