import { gzipSync } from 'node:zlib';
import type { UserDataFormat } from '../config/cloud.js';

/** The bytes that a cloud is given. They stay readable unless only gzip makes them fit. */
export function packUserData(text: string, { maxBytes, gzip }: UserDataFormat): Buffer {
  const plain = Buffer.from(text);
  return gzip && plain.length > maxBytes ? gzipSync(plain, { level: 9 }) : plain;
}
