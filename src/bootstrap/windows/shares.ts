import type { Mount } from '../../config/types.js';

/** What Windows does anyway. It agrees on the newest dialect that the server has. */
const IMPLIED = /^(defaults|rw|_netdev|nofail|vers=(default|[23](\.\d+)*))$/;
const SHARE = /^\/\/[\w.-]+(\/[\w.@-]+)+\/?$/;

export interface Share {
  /** As a UNC path. Undefined if the URI names no share. */
  remote?: string;
  user?: string;
  /** The name of the credential that holds the user's password. */
  credential?: string;
  seal: boolean;
  /** The names of the options that Windows has nothing for. */
  unknown: string[];
}

/** A mapping needs a domain. Azure Files asks for this one, and other servers take an unknown one as their own. */
const STAND_IN_DOMAIN = 'AZURE';

function qualified(user: string, domain?: string): string {
  return !domain && user.includes('@') ? user : `${domain ?? STAND_IN_DOMAIN}\\${user}`;
}

export function readShare({ uri, opts }: Mount): Share {
  const known = new Map<string, string>();
  const unknown: string[] = [];
  for (const option of opts.split(',').filter((each) => each && !IMPLIED.test(each))) {
    const [name = '', value = ''] = option.split('=');
    if (/^(seal|(username|domain|credentials)=[^=]+)$/.test(option)) known.set(name, value);
    else unknown.push(name);
  }
  const [user, domain] = [known.get('username'), known.get('domain')];
  return {
    remote: SHARE.test(uri) ? uri.replace(/\/$/, '').replaceAll('/', '\\') : undefined,
    user: user && qualified(user, domain),
    credential: known.get('credentials'),
    seal: known.has('seal'),
    unknown: domain && !user ? [...unknown, 'domain'] : unknown,
  };
}

/** The configuration admits no space in any of these. */
export function shareLine(mount: Mount): string {
  const { remote, user, credential, seal } = readShare(mount);
  return [remote, mount.destination, user, credential, seal && 'seal'].filter(Boolean).join(' ');
}
