import { createHash, createHmac } from 'node:crypto';
import { type FakeRequest, Rejection, type Reply } from '../http.js';

const REQUEST_ID = '7a62c49f-347e-4fc4-9331-6e8eEXAMPLE';
const HEADERS = { 'content-type': 'text/xml;charset=UTF-8' };

function escapeXml(text: unknown) {
  return String(text).replace(/[<>&]/g, (char) => ({ '<': '&lt;', '>': '&gt;' })[char] ?? '&amp;');
}

/** Objects become elements, and arrays `item`s. */
export function xml(value: unknown): string {
  if (Array.isArray(value)) return value.map((item) => `<item>${xml(item)}</item>`).join('');
  if (typeof value !== 'object' || value === null) return escapeXml(value);
  let text = '';
  for (const [name, child] of Object.entries(value))
    if (child !== undefined) text += `<${name}>${xml(child)}</${name}>`;
  return text;
}

export function success(action: string, content: object): Reply {
  const open = `<${action}Response xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">`;
  const body = `<?xml version="1.0" encoding="UTF-8"?>\n${open}${xml({ requestId: REQUEST_ID, ...content })}</${action}Response>`;
  return { headers: HEADERS, body };
}

export function failure(Code: string, Message: string, status = 400): Reply {
  const body = xml({ Response: { Errors: { Error: { Code, Message } }, RequestID: REQUEST_ID } });
  return { status, headers: HEADERS, body: `<?xml version="1.0" encoding="UTF-8"?>\n${body}` };
}

export function reject(code: string, message: string, status?: number): never {
  throw new Rejection(failure(code, message, status));
}

/** The query protocol's flat parameters, such as `Filter.1.Value.2`. */
export class Params {
  constructor(
    readonly flat: Map<string, string>,
    private readonly prefix = '',
  ) {}

  get(name: string) {
    return this.flat.get(this.prefix + name);
  }

  need(name: string) {
    return this.get(name) ?? reject('MissingParameter', `The request must contain the parameter ${name}`);
  }

  values(name: string) {
    const values: string[] = [];
    for (let at = 1; this.get(`${name}.${at}`) !== undefined; at++) values.push(this.need(`${name}.${at}`));
    return values;
  }

  has(name: string) {
    const start = this.prefix + name;
    return [...this.flat.keys()].some((key) => key === start || key.startsWith(`${start}.`));
  }

  items(name: string) {
    const items: Params[] = [];
    for (let at = 1; this.has(`${name}.${at}`); at++) items.push(new Params(this.flat, `${this.prefix}${name}.${at}.`));
    return items;
  }

  filters(known: RegExp) {
    const filters = new Map(this.items('Filter').map((filter) => [filter.need('Name'), filter.values('Value')]));
    for (const name of filters.keys())
      if (!known.test(name)) reject('InvalidParameterValue', `Invalid filter '${name}'`);
    if ([...filters.values()].flat().length > 200) reject('FilterLimitExceeded', 'At most 200 filter values are taken');
    return filters;
  }

  maxResults(most: number) {
    const limit = Number(this.get('MaxResults') ?? most);
    if (!(limit >= 5 && limit <= most)) reject('InvalidParameterValue', `maxResults must be from 5 to ${most}`);
    return limit;
  }
}

const sha256 = (data: string | Buffer) => createHash('sha256').update(data).digest('hex');
const hmac = (key: string | Buffer, data: string) => createHmac('sha256', key).update(data).digest();

/** Checks Signature Version 4, with its key, region and service. */
export function isSigned(request: FakeRequest, keys: { id: string; secret: string }, region: string, service: string) {
  const { headers, method, url, body } = request;
  const time = String(headers['x-amz-date']);
  const names = /SignedHeaders=([^,]+)/.exec(headers.authorization ?? '')?.[1] ?? '';
  const lines = names.split(';').map((name) => `${name}:${headers[name]}\n`);
  const canonical = [method, url.pathname, url.search.slice(1), lines.join(''), names, sha256(body)].join('\n');
  const scope = [time.slice(0, 8), region, service, 'aws4_request'];
  const key = scope.reduce<string | Buffer>(hmac, `AWS4${keys.secret}`);
  const signature = hmac(key, ['AWS4-HMAC-SHA256', time, scope.join('/'), sha256(canonical)].join('\n')).toString(
    'hex',
  );
  const credential = [keys.id, ...scope].join('/');
  return (
    headers.authorization ===
    `AWS4-HMAC-SHA256 Credential=${credential}, SignedHeaders=${names}, Signature=${signature}`
  );
}
