import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { ClientError } from '../client/errors.js';
import type { Connection } from '../client/transport.js';
import { parseListen } from '../config/addresses.js';
import { describeFileError, resolvePath } from '../config/paths.js';
import { ADMIN_TOKEN_FILE, CA_FILE, DEFAULT_STATE_DIR, stateDirOfSource, URL_FILE } from '../config/state-files.js';
import { valueAt } from '../config/values.js';
import { MusterError } from '../model/errors.js';
import { ROLES, type Role } from '../model/states.js';
import type { Env, Io } from './context.js';

/** The service that this machine's files describe. */
interface LocalService {
  /** Every URL that it is known by, the best first. */
  urls: string[];
  token?: string;
  /** The certificate of its CA, with `server.tls: auto`. */
  ca?: string;
  /** Where these come from, for messages. */
  source: string;
}

const TLS_VARIABLES = { ca: 'MUSTER_CA_FILE', cert: 'MUSTER_CERT_FILE', key: 'MUSTER_KEY_FILE' } as const;

export async function findService({ env, cwd }: Pick<Io, 'env' | 'cwd'>, configFile?: string): Promise<Connection> {
  const tls = await readTls(env, cwd);
  const givenUrl = env.MUSTER_URL?.trim();
  const givenToken = env.MUSTER_TOKEN?.trim();
  const findLocal = async (): Promise<LocalService> =>
    configFile ? fromConfig(configFile, env) : fromStateDir(resolve(cwd, DEFAULT_STATE_DIR));
  if (givenUrl && givenToken) {
    // No file is needed now, so a fault in one is no error.
    const local = /^https:/i.test(givenUrl) ? await findLocal().catch(() => undefined) : undefined;
    return { url: givenUrl, token: givenToken, tls: local && isAt(local, givenUrl) ? trusting(local, tls) : tls };
  }

  const local = await findLocal();
  if (givenUrl && !isAt(local, givenUrl)) {
    const unused = local.token ? ` The token from ${local.source} belongs to another service, and was not sent.` : '';
    throw new MusterError('invalid_argument', `MUSTER_URL is set, so set MUSTER_TOKEN too.${unused}`);
  }
  const url = givenUrl || local.urls[0];
  if (!url) throw new ClientError('unreachable', `Found no running service in ${local.source}`, { notSent: true });
  const token = givenToken || local.token;
  if (!token) throw new ClientError('unauthenticated', `Found no token that this user can read in ${local.source}`);
  return { url, token, tls: trusting(local, tls) };
}

function isAt({ urls }: LocalService, url: string): boolean {
  return urls.some((own) => identityOf(own) === identityOf(url));
}

function trusting({ ca }: LocalService, tls: Connection['tls']): Connection['tls'] {
  return ca ? { ca, ...tls } : tls;
}

function fromStateDir(folder: string): LocalService {
  // Muster wrote these itself, in UTF-8, so the decoder, which is slow to load, is not needed.
  const [url, token, ca] = [URL_FILE, ADMIN_TOKEN_FILE, CA_FILE].map((name) => readText(join(folder, name), String));
  return { urls: url ? [url] : [], token, ca, source: folder };
}

async function fromConfig(file: string, env: Env): Promise<LocalService> {
  const { readConfigFile } = await import('../config/read-file.js');
  const { decodeText } = await import('../config/encoding.js');
  const source = await readConfigFile(file);
  const at = (...path: string[]): unknown => valueAt(source.document, path);
  const state = fromStateDir(stateDirOfSource(source));

  const { host = '127.0.0.1', port = 0 } = parseListen(String(at('server', 'listen') ?? '127.0.0.1:8080')) ?? {};
  const reachableHost = { '0.0.0.0': '127.0.0.1', '::': '[::1]' }[host] ?? (host.includes(':') ? `[${host}]` : host);
  const secure = Boolean(at('server', 'tls'));
  // Two services can share a state folder, so the address in it counts only where the file leaves the port open.
  const own = port === 0 ? state.urls : [`${secure ? 'https' : 'http'}://${reachableHost}:${port}`];
  const publicUrls = [at('server', 'publicUrl')].filter((url) => typeof url === 'string');
  const ca = String(at('server', 'tls')).toLowerCase() === 'auto' ? state.ca : undefined;
  // A user's certificate is made out to the public name. Muster's own is good for its local address too.
  const urls = secure && !ca ? [...publicUrls, ...own] : [...own, ...publicUrls];

  const tokens = [at('auth', 'tokens') ?? []]
    .flat()
    .sort((a, b) => strengthOf(b) - strengthOf(a))
    .flatMap((entry) => valueAt(entry, ['token']))
    .map((ref) => {
      const [variable, path] = [valueAt(ref, ['env']), valueAt(ref, ['file'])];
      return typeof path === 'string'
        ? readText(resolvePath(source.baseDir, path), decodeText)
        : env[String(variable)]?.trim();
    });
  return { urls, token: tokens.length ? tokens.find(Boolean) : state.token, ca, source: file };
}

/** By role, and within a role, a token for every pool before one for some. */
function strengthOf(entry: unknown): number {
  const role = ROLES.indexOf(String(valueAt(entry, ['role'])).toLowerCase() as Role);
  return 2 * role + Number(valueAt(entry, ['pools']) === undefined);
}

/** `localhost` is taken for 127.0.0.1. Any other spelling could be another listener. */
function identityOf(url: string): string {
  if (!URL.canParse(url)) return url;
  const { protocol, hostname, port, pathname } = new URL(url);
  return [protocol, hostname === 'localhost' ? '127.0.0.1' : hostname, port, pathname.replace(/\/+$/, '')].join(' ');
}

function readText(file: string, decode: (bytes: Buffer) => string): string | undefined {
  try {
    return decode(readFileSync(file)).trim() || undefined;
  } catch {
    return undefined;
  }
}

async function readTls(env: Env, cwd: string): Promise<Connection['tls']> {
  if (!env.MUSTER_CERT_FILE !== !env.MUSTER_KEY_FILE) {
    throw new MusterError('invalid_argument', 'Set both MUSTER_CERT_FILE and MUSTER_KEY_FILE, or neither');
  }
  const given = Object.entries(TLS_VARIABLES).filter(([, variable]) => env[variable]);
  if (!given.length) return {};
  const { decodeText } = await import('../config/encoding.js');
  const read = (variable: string): string => {
    const file = resolve(cwd, env[variable] ?? '');
    const refusal = (flaw: string): MusterError => new MusterError('invalid_argument', `${variable}: ${file} ${flaw}`);
    let text: string;
    try {
      text = decodeText(readFileSync(file));
    } catch (error) {
      throw refusal(describeFileError(error));
    }
    if (!text.includes('-----BEGIN ')) throw refusal('is not in PEM form');
    return text;
  };
  return Object.fromEntries(given.map(([option, variable]) => [option, read(variable)]));
}
