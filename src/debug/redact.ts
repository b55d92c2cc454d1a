import { MASK } from '../config/secret.js';
import { createScrubber } from '../model/scrub.js';

const SECRET_NAME =
  /pass(word|wd|phrase)|secret|token|credential|apikey|authorization|cookie|(^| )(key|pass|auth|dsn|sig)( |$)| pwd$/;
/** Names such as `keyFile` and `sshPublicKey` speak of a secret without holding one. */
const HARMLESS_NAME = /(^| )public | (file|path|dir|name|sock)$/;
/** Under these, every value is a secret, whatever its own name. */
const SECRET_GROUP = /(credentials|secrets)$/i;
/** A shorter value, found only by its name, is too likely to be an ordinary word elsewhere. */
const SHORTEST_LEARNED = 6;

/** `NAME=value`, `"name": "value"` and `--name value` inside a text, such as a script or a message. */
const LABEL = /(?<![\w-])(?:([\w-]{1,64})\\?["']?[ \t]{0,4}[=:][ \t]{0,4}|(--[\w-]{1,64})[ \t]{1,4})/g;
const LABELLED_VALUE = /\\"(?:[^\\\n]|\\[^"])*\\"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?:(?:Bearer|Basic) )?[^\s"'&]+/y;
const BEARER = /\b(Bearer )[\w.~+/=-]{12,}/g;
const PRIVATE_KEY = /-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(-----END [A-Z ]*-----|$)/g;

export function isSecretName(name: string): boolean {
  const words = name
    .replace(/([a-z\d])([A-Z])/g, '$1 $2')
    .replace(/[^a-z\d]+/gi, ' ')
    .toLowerCase();
  return SECRET_NAME.test(words) && !HARMLESS_NAME.test(words);
}

/** `{ env: NAME }` or `{ file: PATH }`. */
export function isReference(value: unknown): value is { env?: string; file?: string } {
  const [[key, from] = [], ...others] = typeof value === 'object' && value ? Object.entries(value) : [];
  return (key === 'env' || key === 'file') && typeof from === 'string' && others.length === 0;
}

type MapText = (text: string, secret: boolean) => string;

/** A copy with every key and text mapped. `secret` says that a text's name or place marks it as one. */
function mapTexts(value: unknown, map: MapText, secret = false, inGroup = false): unknown {
  if (typeof value === 'string') return map(value, secret);
  if (typeof value === 'number' && secret) return map(String(value), true);
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, map, secret, inGroup));
  if (typeof value !== 'object' || value === null) return value;
  const grouped = inGroup && !isReference(value);
  // Clouds write a tag or a variable as a pair.
  const { name, key = name, Key: label = key } = value as Record<string, unknown>;
  const secretPair = typeof label === 'string' && isSecretName(label);
  const entries = Object.entries(value).map(([field, item]) => {
    const isSecret = grouped || isSecretName(field) || (secretPair && /^value$/i.test(field));
    return [map(field, false), mapTexts(item, map, isSecret, grouped || SECRET_GROUP.test(field))];
  });
  return Object.fromEntries(entries);
}

function maskLabelled(text: string): string {
  let result = '';
  let done = 0;
  for (const match of text.matchAll(LABEL)) {
    if (match.index < done || !isSecretName(match[1] ?? match[2] ?? '')) continue;
    const start = match.index + match[0].length;
    const pattern = new RegExp(LABELLED_VALUE);
    pattern.lastIndex = start;
    const [value] = pattern.exec(text) ?? [];
    if (value === undefined) continue;
    const [quote = ''] = /^\\?["']/.exec(value) ?? [];
    result += text.slice(done, start) + quote + MASK + quote;
    done = start + value.length;
  }
  return (result + text.slice(done)).replace(BEARER, `$1${MASK}`).replace(PRIVATE_KEY, MASK);
}

/**
 * Returns a function that masks secrets by name and by value.
 * What a name gives away in `sources` counts as a known value, so that it is masked wherever else it shows.
 */
export function createRedactor(known: Buffer[], sources: unknown): <Data>(data: Data) => Data {
  const learned = new Set<string>();
  mapTexts(sources, (text, secret) => {
    if (secret ? text.length >= SHORTEST_LEARNED : /^\w+:\/\/[^\s/@]*:\S+@\S+$/.test(text)) learned.add(text);
    return text;
  });
  const scrub = createScrubber([...known, ...[...learned].map((text) => Buffer.from(text))]);
  return <Data>(data: Data) => mapTexts(data, (text, secret) => (secret ? MASK : maskLabelled(scrub(text)))) as Data;
}
