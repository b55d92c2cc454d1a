import { createPublicKey, KeyObject, sign, webcrypto, X509Certificate } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { UnsecuredJWT } from 'jose';
import type { Clock } from '../../../src/runtime/clock.js';
import type { FakeRequest, Reply } from '../http.js';
import { COMPARTMENT, errorReply, isSigned, USER } from './wire.js';

const ALGORITHM = {
  name: 'RSASSA-PKCS1-v1_5',
  hash: 'SHA-256',
  modulusLength: 2048,
  publicExponent: new Uint8Array([1, 0, 1]),
};
const HOUR = 3_600_000;
export const SESSION_MS = 20 * 60_000;

const pairs = new Map<string, Promise<webcrypto.CryptoKeyPair>>();

/** Made on first use, since that is slow. */
function keysOf(holder: string) {
  if (!pairs.has(holder)) pairs.set(holder, webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']));
  return pairs.get(holder) as Promise<webcrypto.CryptoKeyPair>;
}

interface Party {
  name: string;
  /** Whose keys it has. */
  holder: string;
}

const ROOT = { name: 'CN=Instance Identity Root', holder: 'root' };
const INTERMEDIATE = { name: 'OU=opc-device:36:9f, CN=PKISVC Identity Intermediate r2', holder: 'intermediate' };

async function certify(subject: Party, issuer: Party, from: number, hours: number, ca: boolean) {
  const params = {
    subject: subject.name,
    issuer: issuer.name,
    notBefore: new Date(from),
    notAfter: new Date(from + hours * HOUR),
    signingAlgorithm: ALGORITHM,
    publicKey: (await keysOf(subject.holder)).publicKey,
    signingKey: (await keysOf(issuer.holder)).privateKey,
    extensions: [new x509.BasicConstraintsExtension(ca)],
  };
  return `${(await x509.X509CertificateGenerator.create(params, webcrypto)).toString('pem')}\n`;
}

export interface IdentityOptions {
  /** Names another root than the one that the region publishes at first. */
  root?: string;
  intermediateIsCa?: boolean;
}

/** What the metadata service gives an instance under `identity/`. */
export async function identityFiles(id: string, now: number, options: IdentityOptions = {}) {
  const { root = ROOT.holder, intermediateIsCa = true } = options;
  const units = ['certtype:instance', `compartment:${COMPARTMENT}`, `instance:${id}`, `tenant:${USER.tenancy}`];
  const own = { name: [`CN=${id}`, ...units.map((unit) => `OU=opc-${unit}`)].join(', '), holder: 'instance' };
  return {
    'cert.pem': await certify(own, INTERMEDIATE, now - 60_000, 2, false),
    'intermediate.pem': await certify(INTERMEDIATE, { ...ROOT, holder: root }, now - 24 * HOUR, 1000, intermediateIsCa),
    'key.pem': KeyObject.from((await keysOf('instance')).privateKey)
      .export({ type: 'pkcs1', format: 'pem' })
      .toString(),
  };
}

export function proofOf(files: Awaited<ReturnType<typeof identityFiles>>, text: string) {
  const parts = [files['cert.pem'], files['intermediate.pem'], sign('sha256', Buffer.from(text), files['key.pem'])];
  return parts.map((part) => Buffer.from(part).toString('base64')).join('.');
}

/** The `auth` service, and the metadata service of the instance that Muster runs on. */
export class AuthService {
  /** The key that goes with each session's token. */
  readonly sessions = new Map<string, { key: KeyObject; expiresAt: number }>();
  issued = 0;
  down = false;
  roots = [ROOT.holder];
  #host: ReturnType<typeof identityFiles> | undefined;

  constructor(private readonly clock: Clock) {}

  keyOf(keyId: string) {
    const session = this.sessions.get(keyId.replace(/^ST\$/, ''));
    return keyId.startsWith('ST$') && session && session.expiresAt > this.clock.now() ? session.key : undefined;
  }

  startSession(key: KeyObject) {
    const expiresAt = this.clock.now() + SESSION_MS;
    const token = new UnsecuredJWT({ jti: String(++this.issued), exp: Math.floor(expiresAt / 1000) }).encode();
    this.sessions.set(token, { key, expiresAt });
    return token;
  }

  async rootCertificates(): Promise<Reply> {
    const roots = this.roots.map((holder) => ({ ...ROOT, holder }));
    const pems = await Promise.all(roots.map((root) => certify(root, root, this.clock.now() - 48 * HOUR, 9000, true)));
    const certificates = pems.map((pem) => new X509Certificate(pem).raw.toString('base64'));
    return { body: { certificates, refreshIn: new Date(this.clock.now() + HOUR).toISOString() } };
  }

  async metadata({ url, headers }: FakeRequest): Promise<Reply> {
    if (headers.authorization !== 'Bearer Oracle') return { status: 401 };
    const path = url.pathname.replace('/opc/v2/', '');
    if (path === 'instance/regionInfo') {
      return {
        body: {
          realmKey: 'oc1',
          realmDomainComponent: 'cloud.test',
          regionKey: 'PHX',
          regionIdentifier: 'us-phoenix-1',
        },
      };
    }
    const file = (await this.#hostFiles())[path.replace('identity/', '')];
    return file ? { body: file } : { status: 404 };
  }

  /** `POST /v1/x509`, which is signed with the key of the certificate in it. */
  async federate(request: FakeRequest): Promise<Reply> {
    if (this.down) return errorReply(503, 'ServiceUnavailable', 'Try again');
    const { certificate, intermediateCertificates, publicKey } = JSON.parse(request.body.toString());
    const [leaf, issuer] = [certificate, ...intermediateCertificates].map(
      (der) => new X509Certificate(Buffer.from(der, 'base64')),
    );
    const keyId = `${USER.tenancy}/fed-x509/${leaf.fingerprint.toLowerCase()}`;
    const ours = leaf.fingerprint === new X509Certificate((await this.#hostFiles())['cert.pem']).fingerprint;
    if (
      !ours ||
      !issuer ||
      !leaf.verify(issuer.publicKey) ||
      !isSigned(request, (id) => (id === keyId ? leaf.publicKey : undefined))
    ) {
      return errorReply(401, 'NotAuthenticated', 'The certificate was not accepted');
    }
    const key = createPublicKey({ key: Buffer.from(publicKey, 'base64'), format: 'der', type: 'spki' });
    return { body: { token: this.startSession(key) } };
  }

  #hostFiles() {
    this.#host ??= identityFiles('ocid1.instance.oc1.phx.muster', this.clock.now());
    return this.#host;
  }
}
