import { constants, gzipSync } from 'node:zlib';
import type { UserDataFormat } from '../config/cloud.js';

/** Less memory makes gzip start new blocks sooner, which pays where a script is followed by unlike data. */
const SETTINGS = [constants.Z_DEFAULT_STRATEGY, constants.Z_FILTERED].flatMap((strategy) =>
  [8, 7, 6, 5, 4].map((memLevel) => ({ level: 9, memLevel, strategy })),
);

/** The bytes that a cloud is given. They stay readable unless only gzip makes them fit. */
export function packUserData(text: string, { maxBytes, gzip }: UserDataFormat): Buffer {
  let best = Buffer.from(text);
  for (const settings of gzip ? SETTINGS : []) {
    if (best.length <= maxBytes) break;
    const packed = gzipSync(text, settings);
    if (packed.length < best.length) best = packed;
  }
  return best;
}
