import { createHash, X509Certificate } from 'node:crypto';
import type { ConfigPath, Fault } from '../config/faults.js';
import type { Secrets } from '../config/secret.js';
import type { Config, Machine, Pool } from '../config/types.js';
import { messageOf } from '../model/errors.js';
import { certificatesIn } from './certificates.js';
import type { Identity } from './input.js';
import { previewInput, renderUserData } from './render.js';
import { packUserData } from './user-data.js';
import { checkWindows } from './windows/check.js';

/** For a longer zone or URL than the preview's, and for gzip's moods. */
const SPARE_BYTES = 128;

/** As long as any real value, and as hard to compress. */
function noise(seed: string): string {
  return createHash('sha512').update(seed).digest('base64url');
}

function longestIdentity(pool: Pool): Identity {
  return pool.bootstrap.mode === 'join'
    ? { token: `${noise('launch').slice(0, 16)}.${noise('token')}` }
    : { node: { id: noise('id').slice(0, 15), name: noise('name'), named: true } };
}

function checkSize(config: Config, secrets: Secrets, pool: Pool, machine: Machine): Fault[] {
  const { cloud } = machine.provisioner;
  const format = cloud.userData[pool.os];
  if (!format) return [];
  const path = ['pools', pool.name, 'bootstrap'];
  const limit = format.maxBytes - SPARE_BYTES;
  let size: number;
  try {
    const text = renderUserData({
      ...previewInput({ config, secrets }, pool, machine),
      identity: longestIdentity(pool),
    });
    size = packUserData(text, { ...format, maxBytes: limit }).length;
  } catch (error) {
    return [{ path, message: `can't be rendered for ${cloud.name}: ${messageOf(error)}` }];
  }
  if (size <= limit) return [];
  const amount = `${size + SPARE_BYTES} bytes of user data${format.gzip ? ' after gzip' : ''}`;
  return [
    {
      path,
      message: `needs ${amount}, and ${cloud.name} takes at most ${format.maxBytes}`,
      remedy: 'Move long steps and files into the image, or have a step download them',
    },
  ];
}

function caFlaw(pem: string): string | undefined {
  if (pem.includes('PRIVATE KEY-----')) return 'holds a private key';
  const certificates = certificatesIn(pem);
  if (!certificates.length) return 'holds no PEM certificate';
  if (certificates.length !== pem.split('-----BEGIN CERTIFICATE-----').length - 1) return 'holds a cut-off certificate';
  for (const [index, certificate] of certificates.entries()) {
    try {
      new X509Certificate(certificate);
    } catch {
      return `holds a damaged certificate (number ${index + 1})`;
    }
  }
  return undefined;
}

function checkCaBundle(pool: Pool, secrets: Secrets): Fault[] {
  const { caBundle } = pool.bootstrap;
  const flaw = caBundle && caFlaw(secrets.get(caBundle).reveal());
  if (!flaw) return [];
  return [
    {
      path: ['pools', pool.name, 'bootstrap', 'caBundle'],
      message: `${caBundle.from} ${flaw}`,
      remedy: 'Give only certificates, each from -----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----',
    },
  ];
}

/** What can't reach a node unchanged: no script or variable can hold NUL, and UTF-8 has no lone surrogates. */
function checkText(path: ConfigPath, value: unknown): Fault[] {
  if (typeof value === 'string') {
    const bad = value.includes('\0') || /\p{Cs}/u.test(value);
    return bad ? [{ path, message: 'holds a NUL or half of a surrogate pair', remedy: 'Remove that character' }] : [];
  }
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([key, inner]) =>
    checkText([...path, Array.isArray(value) ? Number(key) : key], inner),
  );
}

/** Faults that show only once secrets are read and user data is rendered. */
export function checkBootstrap(config: Config, secrets: Secrets): Fault[] {
  const ofProvisioners = [...config.provisioners.values()].flatMap(({ name, steps }) =>
    checkText(['provisioners', name, 'steps'], steps),
  );
  const ofPools = [...config.pools.values()].flatMap((pool) => {
    const sizes = pool.machines.flatMap((machine) => checkSize(config, secrets, pool, machine));
    return [
      ...checkText(['pools', pool.name, 'bootstrap'], pool.bootstrap),
      ...checkCaBundle(pool, secrets),
      ...(pool.os === 'windows' ? checkWindows(pool) : []),
      ...sizes.slice(0, 1),
    ];
  });
  return [...ofProvisioners, ...ofPools];
}
