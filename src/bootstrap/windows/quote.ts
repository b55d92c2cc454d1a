import { isPlain } from '../plain.js';

/** PowerShell ends a string at any of these. */
const SINGLE_QUOTES = /['\u2018-\u201b]/g;

/**
 * One PowerShell expression that gives exactly this text, or these bytes. It is plain ASCII, because Windows PowerShell
 * reads a file without a byte-order mark in the system's code page, where other bytes may turn into quotes.
 * Text for people to read is exempt.
 */
export function powerShellQuote(value: string | Buffer, forReading = false): string {
  if (typeof value !== 'string') return `([Convert]::FromBase64String('${value.toString('base64')}'))`;
  if (isPlain(value, forReading)) return `'${value.replace(SINGLE_QUOTES, '$&$&')}'`;
  return `([Text.Encoding]::UTF8.GetString(${powerShellQuote(Buffer.from(value))}))`;
}
