/** One `dotted.path base64(value)` line for each leaf, which a shell can read without a JSON parser. */
export function toPlainText(value: unknown, path = ''): string {
  if (value === undefined || value === null) return '';
  if (typeof value !== 'object') return `${path} ${Buffer.from(String(value)).toString('base64')}\n`;
  return Object.entries(value)
    .map(([key, child]) => toPlainText(child, path ? `${path}.${key}` : key))
    .join('');
}

/** Some libraries list `text/plain` after JSON by default, so only the first choice counts. */
export function wantsPlainText(accept: string | undefined): boolean {
  return /^text\/plain\b/i.test(accept ?? '');
}
