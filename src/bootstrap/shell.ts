/** One word that a POSIX shell takes literally. */
export function shellQuote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

const PLAIN_ASCII = /^[\t\n -~]*$/;
const READABLE = /^[\t\n\P{C}]*$/u;

/**
 * The installer's command that stores a value on the node. Only plain ASCII travels as it is, because YAML 1.1,
 * cloud-init's MIME handling and some shells each alter other characters. Text for people to read is exempt.
 */
export function putCommand(path: string, value: string | Buffer, forReading = false): string {
  const plain = typeof value === 'string' && (forReading ? READABLE : PLAIN_ASCII).test(value);
  const name = /^[\w./-]+$/.test(path) ? path : shellQuote(path);
  return plain ? `put ${name} ${shellQuote(value)}` : `put64 ${name} '${Buffer.from(value).toString('base64')}'`;
}
