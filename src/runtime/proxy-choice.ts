import { BlockList, isIP } from 'node:net';

/** Loopback, and the clouds' metadata services, which answer only the machine that asks and hand out credentials. */
const NEVER_PROXIED = [
  'localhost',
  '127.0.0.0/8',
  '::1',
  '169.254.0.0/16',
  'fe80::/10',
  'fd00:ec2::/32',
  'fd20:ce::254',
  'fd00:c1::a9fe:a9fe',
  '168.63.129.16',
  'metadata.google.internal',
  'metadata.goog',
];

const HAS_SCHEME = /^[a-z0-9]+:\/\//i;

function variable(name: string, env: NodeJS.ProcessEnv): string | undefined {
  return env[name.toLowerCase()]?.trim() || env[name]?.trim() || undefined;
}

function inRange(address: string, range: string): boolean {
  const [base = '', bits] = range.split('/');
  const family = (ip: string): 'ipv4' | 'ipv6' => (isIP(ip) === 6 ? 'ipv6' : 'ipv4');
  const width = isIP(base) === 6 ? 128 : 32;
  const prefix = bits === undefined ? width : Number(/^\d+$/.exec(bits)?.[0]);
  if (!isIP(base) || !(prefix <= width)) return false;
  const list = new BlockList();
  list.addSubnet(base, prefix, family(base));
  return list.check(address, family(address));
}

/** An entry is `*`, a domain with all below it, an address or a range. A domain or an address may have a port. */
function covers(entry: string, url: URL): boolean {
  if (entry === '*') return true;
  const [, name = entry, port] = /^\[(.*)\](?::(\d+))?$/.exec(entry) ?? /^([^:]*):(\d+)$/.exec(entry) ?? [];
  if (port && port !== (url.port || (url.protocol === 'https:' ? '443' : '80'))) return false;
  const host = url.hostname.replace(/^\[|[\].]$/g, '');
  if (isIP(host)) return inRange(host, name);
  return `.${host}`.endsWith(`.${name.toLowerCase().replace(/^\*?\.|\.$/g, '')}`);
}

export function hasProxy(env: NodeJS.ProcessEnv = process.env): boolean {
  return ['HTTPS_PROXY', 'HTTP_PROXY', 'ALL_PROXY'].some((name) => variable(name, env));
}

/** The proxy that the environment names for this address, if it names one. */
export function proxyFor(address: string | URL, env: NodeJS.ProcessEnv = process.env): URL | undefined {
  const url = new URL(address);
  const name = url.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  // ALL_PROXY often names a SOCKS proxy, which is meant for other programs.
  const value = variable(name, env) ?? /^https?:\/\/.+/i.exec(variable('ALL_PROXY', env) ?? '')?.[0];
  const direct = [...NEVER_PROXIED, ...(variable('NO_PROXY', env)?.match(/[^\s,]+/g) ?? [])];
  if (!value || direct.some((entry) => covers(entry, url))) return undefined;
  const proxy = HAS_SCHEME.test(value) ? value : `http://${value}`;
  if (/^https?:/i.test(proxy) && URL.canParse(proxy)) return new URL(proxy);
  // The value is left out, since it may hold a password.
  throw proxyError(`${name} must be an http or https address, such as http://proxy.example.org:3128`);
}

/** The code of a call that got no further than the proxy. */
export const PROXY_FAILED = 'ProxyFailed';

export function proxyError(message: string): Error {
  return Object.assign(new Error(message), { code: PROXY_FAILED });
}
