import { generateKeyPair } from 'node:crypto';
import { promisify } from 'node:util';
import { decodeJwt } from 'jose';
import type { HttpRequest } from 'oci-common';
import { z } from 'zod';
import type { Clock } from '../../runtime/clock.js';
import { exchange, parseJson } from '../kit/http.js';
import { certifiedId, readCertificates } from './certificates.js';
import { baseOf } from './endpoint.js';
import { type Identity, signerOf } from './identity.js';

const METADATA_URL = 'http://169.254.169.254/opc/v2';
const RENEW_EARLY_MS = 5 * 60_000;
const RETRY_MS = 30_000;

const regionInfo = z.object({ regionIdentifier: z.string(), realmDomainComponent: z.string() });

interface Session {
  identity: Identity;
  renewAt: number;
  expiresAt: number;
}

async function ask(url: string, init: RequestInit): Promise<string> {
  const { response, text } = await exchange(url, init);
  if (response.ok) return text;
  throw new Error(`${url} answered ${response.status}`);
}

/**
 * Trades the host's certificate for a session. The SDK's own way ignores proxies, prints its failures, and when two
 * requests renew at once, keeps the token of one with the key of the other.
 */
export class InstancePrincipal {
  #session: Session | undefined;
  #renewing: Promise<Session> | undefined;

  constructor(
    private readonly endpoint: string | undefined,
    private readonly clock: Clock,
  ) {}

  async identity(signal: AbortSignal): Promise<Identity> {
    if (this.#session && this.clock.now() < this.#session.renewAt) return this.#session.identity;
    this.#renewing ??= this.#renew(signal).finally(() => {
      this.#renewing = undefined;
    });
    return (await this.#renewing).identity;
  }

  /** Requests that were signed before a renewal don't end the new session. */
  refused({ keyId }: Identity): void {
    if (this.#session?.identity.keyId === keyId) this.#session = undefined;
  }

  async #renew(signal: AbortSignal): Promise<Session> {
    this.#session = await this.#signIn(signal).catch((error: unknown) => {
      const now = this.clock.now();
      if (!this.#session || now >= this.#session.expiresAt) throw error;
      return { ...this.#session, renewAt: Math.min(now + RETRY_MS, this.#session.expiresAt) };
    });
    return this.#session;
  }

  async #signIn(signal: AbortSignal): Promise<Session> {
    // The variable that Oracle's other SDKs read.
    const metadata = process.env.OCI_METADATA_BASE_URL?.replace(/\/+$/, '') || (!this.endpoint && METADATA_URL);
    if (!metadata) throw new Error('an instance principal would call addresses besides `endpoint`');
    const read = (path: string): Promise<string> =>
      ask(`${metadata}/${path}`, { headers: { authorization: 'Bearer Oracle' }, signal });
    const region = regionInfo.parse(JSON.parse(await read('instance/regionInfo')));
    const [certificate] = readCertificates(await read('identity/cert.pem'));
    if (!certificate) throw new Error('the metadata service gave no certificate');
    const keyId = `${certifiedId(certificate, 'tenant')}/fed-x509/${certificate.fingerprint.toLowerCase()}`;
    const signer = signerOf({ keyId, privateKey: await read('identity/key.pem') });
    const intermediates = readCertificates(await read('identity/intermediate.pem'));

    const { publicKey, privateKey } = await promisify(generateKeyPair)('rsa', { modulusLength: 2048 });
    const body = JSON.stringify({
      certificate: certificate.raw.toString('base64'),
      intermediateCertificates: intermediates.map(({ raw }) => raw.toString('base64')),
      publicKey: publicKey.export({ type: 'spki', format: 'der' }).toString('base64'),
      purpose: 'DEFAULT',
    });
    const own = `https://auth.${region.regionIdentifier}.${region.realmDomainComponent}`;
    const uri = `${this.endpoint ? baseOf(this.endpoint) : own}/v1/x509`;
    const request: HttpRequest = { method: 'POST', uri, headers: new Headers(), body };
    await signer.signHttpRequest(request);
    const reply = await ask(uri, { method: 'POST', headers: request.headers, body, signal });

    const token = z.object({ token: z.string() }).safeParse(parseJson(reply)).data?.token;
    if (!token) throw new Error(`${uri} gave no token`);
    const expiresAt = (decodeJwt(token).exp ?? 0) * 1000;
    const identity = {
      keyId: `ST$${token}`,
      privateKey: privateKey.export({ type: 'pkcs8', format: 'pem' }).toString(),
    };
    return { identity, expiresAt, renewAt: Math.max(expiresAt - RENEW_EARLY_MS, this.clock.now() + RETRY_MS) };
  }
}
