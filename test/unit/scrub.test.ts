import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { createScrubber, scrubData } from '../../src/model/scrub.js';

const MASK = '********';
const scrubberOf = (...values: (string | Buffer)[]) => createScrubber(values.map((value) => Buffer.from(value)));

describe('createScrubber', () => {
  const secret = 'p@ss "wörd"/with\\odd+chars?~>>>';
  const bytes = Buffer.from(secret);

  it.each([
    ['plain', secret],
    ['JSON', JSON.stringify(secret).slice(1, -1)],
    ['JSON in JSON', JSON.stringify(JSON.stringify(secret).slice(1, -1)).slice(1, -1)],
    ['ASCII-only JSON', JSON.stringify(secret).slice(1, -1).replace('ö', '\\u00f6')],
    ['base64', bytes.toString('base64')],
    ['base64 of the untrimmed file', Buffer.from(`${secret}\n`).toString('base64')],
    ['URL-safe base64', bytes.toString('base64url')],
    ['URL-encoded base64', encodeURIComponent(bytes.toString('base64'))],
    ['hex', bytes.toString('hex')],
    ['upper-case hex', bytes.toString('hex').toUpperCase()],
    ['a URL component', encodeURIComponent(secret)],
    ['a whole URL', encodeURI(secret)],
    ['a form', new URLSearchParams({ a: secret }).toString().slice(2)],
  ])('masks a value written as %s', (_, form) => {
    expect(scrubberOf(`${secret}\n`)(`before ${form} after`)).toBe(`before ${MASK} after`);
  });

  it('leaves at most an edge of a value inside longer base64, at any alignment', () => {
    const part = (minLength: number) => fc.uint8Array({ minLength, maxLength: 40 }).map((array) => Buffer.from(array));
    const encoding = fc.constantFrom('base64' as const, 'base64url' as const);
    const property = fc.property(part(0), part(12), part(0), encoding, (before, value, after, form) => {
      const text = Buffer.concat([before, value, after]).toString(form);
      const left = scrubberOf(value)(text).replaceAll(MASK, '').replaceAll('=', '');
      expect(left.length).toBeLessThanOrEqual(Math.ceil(((before.length + after.length) * 4) / 3) + 2);
    });
    fc.assert(property, { seed: 7, numRuns: 150 });
  });

  it('masks each line of a key, also of one inside a JSON file', () => {
    const pem = '-----BEGIN PRIVATE KEY-----\r\nMIIEvQIBADANBgkq\r\nhkiG9w0BAQEFAASC\r\n-----END PRIVATE KEY-----\r\n';
    for (const value of [pem, JSON.stringify({ private_key: pem.replaceAll('\r', '') })]) {
      expect(scrubberOf(value)('+ echo hkiG9w0BAQEFAASC')).toBe(`+ echo ${MASK}`);
    }
  });

  it('masks base64 that was wrapped into lines', () => {
    const value = 'a long secret, '.repeat(7);
    const wrapped = Buffer.from(value).toString('base64').replace(/.{76}/g, '$&\n');
    expect(scrubberOf(value)(wrapped)).toBe(`${MASK}\n${MASK}`);
  });

  it('masks a large file of like lines by line, and in base64', () => {
    const file = Array.from({ length: 15_000 }, (_, index) => `user-${index}:password-${index}`).join('\n');
    const scrub = scrubberOf(file);
    expect(scrub('user-7:password-7 user-7:other')).toBe(`${MASK} user-7:other`);
    expect(scrub(Buffer.from(file).toString('base64')).length).toBeLessThan(MASK.length + 4);
  });

  it('leaves nothing of values that overlap or contain each other', () => {
    expect(scrubberOf('abcdefgh', 'efghijklmn', 'abcdefgh-long')('<abcdefghijklmn> <abcdefgh-long>')).toBe(
      `<${MASK}> <${MASK}>`,
    );
  });

  it('masks a short value only as a word, and a tiny one not at all', () => {
    const scrub = scrubberOf('', ' \n', 'a', '1', 'node');
    expect(scrub('a 1 nodes anode node, "x\\nnode"')).toBe(`a 1 nodes anode ${MASK}, "x\\n${MASK}"`);
  });

  it.each([
    ['postgres://muster:hunter2@db:5432/x', `postgres://muster:${MASK}@db:5432/x`],
    ['redis://:p@ss/w@cache', `redis://:${MASK}@cache`],
    ['postgres://db/x?user=a&password=hunter2&ssl=1', `postgres://db/x?user=a&password=${MASK}&ssl=1`],
    ['https://example.org:8443/users/@me', 'https://example.org:8443/users/@me'],
    ['{"url":"http://example.org:80","by":"a@b"}', '{"url":"http://example.org:80","by":"a@b"}'],
  ])('turns %s into %s', (text, expected) => {
    expect(scrubberOf()(text)).toBe(expected);
  });

  it("knows a secret URL's password by itself", () => {
    expect(scrubberOf('postgres://muster:s3cret%2Fword@db/x')('bad password s3cret/word')).toBe(`bad password ${MASK}`);
  });

  it('keeps a JSON log line valid', () => {
    const line = JSON.stringify({ msg: `got ${secret}`, url: 'postgres://u:a"b@db' });
    expect(JSON.parse(scrubberOf(secret)(line))).toEqual({ msg: `got ${MASK}`, url: `postgres://u:${MASK}@db` });
  });
});

it('scrubs the keys and texts of data, at any depth', () => {
  const data = { list: [{ 'hunter2-secret': 'a hunter2-secret' }, 1, null] };
  expect(scrubData(data, scrubberOf('hunter2-secret'))).toEqual({ list: [{ [MASK]: `a ${MASK}` }, 1, null] });
});
