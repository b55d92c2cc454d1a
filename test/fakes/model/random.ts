import { createCipheriv, createHash } from 'node:crypto';
import type { Random } from '../../../src/runtime/random.js';

/** The same bytes for the same seed: the key stream of a cipher. */
export function seededRandom(seed: number | string): Random {
  const key = createHash('sha256').update(String(seed)).digest();
  const stream = createCipheriv('aes-256-ctr', key, Buffer.alloc(16));
  return { bytes: (length) => stream.update(Buffer.alloc(length)) };
}

/** From 0 up to, but not including, 1. */
export function fraction(random: Random) {
  return random.bytes(4).readUInt32BE() / 2 ** 32;
}
