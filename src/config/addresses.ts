import { isIP } from 'node:net';
import type { Address } from './types.js';

/** `host`, `host:port` or `[v6]:port`. */
export function splitHostPort(text: string): { host: string; port?: number } | undefined {
  const [, v6, name, port] = /^(?:\[([\da-f:.]+)\]|([a-z\d][a-z\d.-]*))(?::(\d{1,5}))?$/i.exec(text) ?? [];
  const host = v6 ?? name;
  if (!host || Number(port) > 65_535 || ((v6 || /^[\d.]+$/.test(host)) && !isIP(host))) return undefined;
  return port === undefined ? { host } : { host, port: Number(port) };
}

/** A port alone is on loopback, and `:port` is on every interface. */
export function parseListen(text: string): Address | undefined {
  const { host, port } = splitHostPort(text.replace(/^(?=\d+$)/, '127.0.0.1:').replace(/^:/, '0.0.0.0:')) ?? {};
  return host === undefined || port === undefined ? undefined : { host, port };
}

export function isLoopback(host: string): boolean {
  return /^(localhost|.+\.localhost|127(\.\d+){3}|::1|\[::1\])$/i.test(host);
}

export function isLoopbackUrl(url: string): boolean {
  return isLoopback(new URL(url).hostname);
}

export function isPlainHttpOffLoopback(url: string): boolean {
  return new URL(url).protocol === 'http:' && !isLoopbackUrl(url);
}

/** An address, or a range such as `172.17.0.0/16`. */
export function isNetwork(text: string): boolean {
  const [, address = '', bits = '0'] = /^([\da-f:.]+)(?:\/(0|[1-9]\d{0,2}))?$/i.exec(text) ?? [];
  return isIP(address) !== 0 && Number(bits) <= (isIP(address) === 4 ? 32 : 128);
}
