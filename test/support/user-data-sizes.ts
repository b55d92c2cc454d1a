import { createHash } from 'node:crypto';
import { inputFor } from './bootstrap.js';

const randomBytes = (length: number) => createHash('shake256', { outputLength: length }).update('seed').digest();

const WORDS = `if then else fi for in do done echo cd test export curl tar install systemctl enable start worker config
  --force -y -p /etc/worker /opt/tools /var/log "$HOME" "$version" 0644 && || | >> https://example.org/ \n \n \n`.split(
  ' ',
);

/** What users fill user data with: what gzip can't shrink, and what it shrinks as it would a script. */
export const FILLERS = {
  certificates: (length: number) => randomBytes(length).toString('base64').slice(0, length),
  script: (length: number) =>
    Array.from(randomBytes(length), (byte) => WORDS[byte % WORDS.length])
      .join(' ')
      .slice(0, length),
};

export interface Sized {
  cloud: string;
  os: 'linux' | 'windows';
  mode: string;
  /** With every key that adds a part to the program. */
  full: boolean;
  filler: keyof typeof FILLERS;
}

/** A pool with one step of `length` characters. */
export function poolWithStep({ cloud, os, mode, full, filler }: Sized, length: number) {
  const share = os === 'linux' ? { uri: 'fs:/', type: 'nfs4' } : { uri: '//fs/team', type: 'cifs' };
  const hooks = mode === 'join' && { busyCheck: 'check', onDrain: 'drain' };
  const input = inputFor({
    cloud,
    spot: full,
    provisioner: full ? { sharedFs: { ...share, opts: 'defaults' } } : {},
    bootstrap: {
      mode,
      steps: [{ name: 'big', run: `: ${FILLERS[filler](length)}`, reboot: full }],
      ...(full && { caBundle: { env: 'CA' }, proxy: { http: 'http://proxy:3128' }, ...hooks }),
    },
  });
  input.pool.os = os;
  if (hooks && full && ['aws', 'gcp'].includes(cloud)) input.pool.bootstrap.attestation = 'required';
  if (full && os === 'linux') {
    input.pool.bootstrap.files = [{ path: '/etc/motd', mode: '0644', content: 'hello' }];
    input.pool.bootstrap.ecrRegistries = ['111122223333.dkr.ecr.us-east-1.amazonaws.com'];
  }
  return input;
}
