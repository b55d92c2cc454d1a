import { generateKeyPairSync, type KeyPairKeyObjectResult, verify } from 'node:crypto';
import { decodeJwt, SignJWT } from 'jose';
import type { ModelInstance } from '../model.js';
import { PROJECT } from './wire.js';

export const ACCESS_TOKEN = 'ya29.fake-access-token-7c1e';
const EMAIL = `muster@${PROJECT}.iam.gserviceaccount.com`;

const pairs = new Map<string, KeyPairKeyObjectResult>();

/** Made on first use, since that is slow. */
function keyPair(name: string) {
  if (!pairs.has(name)) pairs.set(name, generateKeyPairSync('rsa', { modulusLength: 2048 }));
  return pairs.get(name) as KeyPairKeyObjectResult;
}

export function serviceAccountKey() {
  return JSON.stringify({
    type: 'service_account',
    client_email: EMAIL,
    private_key_id: 'account',
    private_key: keyPair('account').privateKey.export({ type: 'pkcs8', format: 'pem' }),
    token_uri: 'https://oauth2.invalid/token',
  });
}

/** The access token, or a JWT that the service account signed for this API. */
export function isAuthorized(header = '') {
  const token = header.replace(/^Bearer /, '');
  if (token === ACCESS_TOKEN) return true;
  const [, signed, signature] = /^([\w-]+\.[\w-]+)\.([\w-]+)$/.exec(token) ?? [];
  if (!signed) return false;
  if (!verify('sha256', Buffer.from(signed), keyPair('account').publicKey, Buffer.from(signature, 'base64url')))
    return false;
  const { iss, scope, exp = 0 } = decodeJwt(token);
  return iss === EMAIL && /auth\/(compute|cloud-platform)/.test(String(scope)) && exp * 1000 > Date.now();
}

export function publishedKeys(ids: string[]) {
  return { keys: ids.map((kid) => ({ ...keyPair(kid).publicKey.export({ format: 'jwk' }), kid, alg: 'RS256' })) };
}

export interface TokenOptions {
  /** The key that it claims, and unless `signer` says otherwise, is signed with. */
  kid?: string;
  signer?: string;
  claims?: object;
  vm?: object;
}

/** What the metadata server gives an instance that asks with `format=full`. */
export function identityToken(instance: ModelInstance, audience: string, now: number, options: TokenOptions = {}) {
  const { kid = 'google-1', signer = kid } = options;
  const iat = Math.floor(now / 1000);
  const vm = {
    project_id: PROJECT,
    project_number: 4711,
    zone: instance.zone,
    instance_id: instance.id,
    instance_name: instance.name,
  };
  const google = { compute_engine: { ...vm, ...options.vm } };
  return new SignJWT({
    iss: 'https://accounts.google.com',
    aud: audience,
    iat,
    exp: iat + 3600,
    google,
    ...options.claims,
  })
    .setProtectedHeader({ alg: 'RS256', kid })
    .sign(keyPair(signer).privateKey);
}
