import { verify, X509Certificate } from 'node:crypto';
import { z } from 'zod';
import { messageOf } from '../../model/errors.js';
import type { Clock } from '../../runtime/clock.js';
import { CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import type { Call } from '../provider.js';
import type { OciApi } from './api.js';
import { certifiedId, readCertificates } from './certificates.js';

/** Short, so that a new root is trusted before the nodes that it vouches for are given up. */
const KEEP_ROOTS_MS = 60_000;
const CLOCK_TOLERANCE_MS = 60_000;
const MAX_INTERMEDIATES = 5;

const rootsReply = z.object({ certificates: z.array(z.string()).min(1) });

interface Proof {
  leaf: X509Certificate;
  intermediates: X509Certificate[];
  signature: Buffer;
}

function refusal(reason: string): CloudError {
  return new CloudError('auth', 'BadAttestation', `The instance's certificate is refused: ${reason}`);
}

/** The certificate, its intermediates and a signature, each in base64, with dots between. */
function readProof(proof: string): Proof {
  const [own, chain, signature] = proof.split('.').map((part) => Buffer.from(part, 'base64'));
  try {
    const [leaf] = readCertificates(String(own));
    const intermediates = readCertificates(String(chain));
    if (leaf && signature && intermediates.length <= MAX_INTERMEDIATES) return { leaf, intermediates, signature };
  } catch {
    // It is refused below, like any other text.
  }
  throw refusal('the proof is not a certificate, its intermediates and a signature');
}

function leadsTo(roots: X509Certificate[], certificate: X509Certificate, intermediates: X509Certificate[]): boolean {
  const signed = (issuer: X509Certificate): boolean =>
    certificate.issuer === issuer.subject && certificate.verify(issuer.publicKey);
  if (roots.some(signed)) return true;
  const next = intermediates.find((issuer) => issuer.ca && signed(issuer));
  const rest = intermediates.filter((other) => other !== next);
  return next !== undefined && leadsTo(roots, next, rest);
}

/** Verifies that a node holds the key of the certificate that OCI gave its instance. */
export class Attestor {
  readonly #roots: Cache<X509Certificate[]>;

  constructor(
    private readonly api: OciApi,
    private readonly clock: Clock,
  ) {
    this.#roots = new Cache(clock, () => KEEP_ROOTS_MS);
  }

  async verify(proof: string, expected: { id: string; launch: string }, call: Call): Promise<void> {
    const { leaf, intermediates, signature } = readProof(proof);
    const now = this.clock.now();
    const isCurrent = ({ validFrom, validTo }: X509Certificate): boolean =>
      Date.parse(validFrom) - CLOCK_TOLERANCE_MS <= now && now <= Date.parse(validTo) + CLOCK_TOLERANCE_MS;
    if (certifiedId(leaf, 'instance') !== expected.id) throw refusal('it is for another instance');
    if (!isCurrent(leaf)) throw refusal('it has expired, or is not valid yet');
    if (!leadsTo(await this.roots(call), leaf, intermediates.filter(isCurrent))) throw refusal('OCI did not issue it');
    if (!verify('sha256', Buffer.from(`muster-launch:${expected.launch}`), leaf.publicKey, signature)) {
      throw refusal("its key did not sign this launch's name");
    }
  }

  /** Its failure is `unknown`, even for Muster's own credentials: the node should try again. */
  roots(call: Call): Promise<X509Certificate[]> {
    return this.#roots.get('', async () => {
      try {
        const reply = rootsReply.safeParse(await this.api.get(call, 'auth', '/v1/instancePrincipalRootCACertificates'));
        if (!reply.data) throw new Error('the answer holds none');
        return reply.data.certificates.map((der) => new X509Certificate(Buffer.from(der, 'base64')));
      } catch (error) {
        throw new CloudError(
          'unknown',
          'RootsUnavailable',
          `OCI's root certificates can't be read: ${messageOf(error)}`,
        );
      }
    });
  }
}
