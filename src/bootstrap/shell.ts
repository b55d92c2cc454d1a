import { isPlain } from './plain.js';

/** One word that a POSIX shell takes literally. */
export function shellQuote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

/**
 * The installer's command that stores a value on the node. Only plain ASCII travels as it is, because YAML 1.1,
 * cloud-init's MIME handling and some shells each alter other characters. Text for people to read is exempt.
 */
export function putCommand(path: string, value: string | Buffer, forReading = false): string {
  const plain = typeof value === 'string' && isPlain(value, forReading);
  const name = /^[\w./-]+$/.test(path) ? path : shellQuote(path);
  return plain ? `put ${name} ${shellQuote(value)}` : `put64 ${name} '${Buffer.from(value).toString('base64')}'`;
}
