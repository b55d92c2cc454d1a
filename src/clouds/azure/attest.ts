import { verify, X509Certificate } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import { certificatesIn } from '../../bootstrap/certificates.js';
import { DAY_MS } from '../../model/units.js';
import { proxiedFetch } from '../../runtime/proxy.js';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import { noAnswer, parseJson } from '../kit/http.js';
import type { Call } from '../provider.js';
import type { AzureSettings } from './settings.js';
import { readSignedData, type SignedData } from './signed-data.js';

const SIGNER = /^([a-z0-9-]+\.)?metadata\.azure\.(com|us|cn)$/;
const ISSUER_HOSTS = /^((www|caissuers)\.microsoft\.com|(cacerts|crt)\.digicert\.(com|cn))$/;
const MAX_ISSUERS = 4;
/** A document from the cache may be about to end, and a node that is refused does not ask again. */
const GRACE_MS = 3_600_000;
const REMEDY =
  "Put the certificate of the CA that signs Azure's metadata in identityCertificates: see docs/clouds/azure.md";

interface SignedFacts {
  vmId?: unknown;
  subscriptionId?: unknown;
  timeStamp?: { expiresOn?: unknown };
}

function refusal(message: string, remedy?: string): CloudError {
  return new CloudError('auth', 'AttestationFailed', message, { remedy });
}

function open(proof: string): SignedData {
  try {
    return readSignedData(Buffer.from(proof, 'base64'));
  } catch {
    throw refusal('The proof is not an attested document');
  }
}

function namesOf({ subjectAltName = '' }: X509Certificate): string[] {
  return subjectAltName.split(', ').flatMap((name) => /^DNS:(.+)/.exec(name)?.[1] ?? []);
}

function signs(certificate: X509Certificate, { content, signature }: SignedData): boolean {
  return (
    certificate.publicKey.asymmetricKeyType === 'rsa' && verify('sha256', content, certificate.publicKey, signature)
  );
}

/** From a date such as `11/28/26 06:16:17 -0000`. NaN for any other text. */
function timeOf(text: unknown): number {
  const [, month, day, year, time] = /^(\d\d)\/(\d\d)\/(\d\d) ([\d:]{8}) [-+]0000$/.exec(String(text)) ?? [];
  return Date.parse(`20${year}-${month}-${day}T${time}Z`);
}

/** A node chooses the certificate, and so the address in it. Only the CAs that Azure uses are called. */
export function issuerAddress(infoAccess: string | undefined, endpoint: string | undefined): string | undefined {
  const addresses = [...(infoAccess ?? '').matchAll(/^CA Issuers - URI:(https?:\/\/.+)$/gm)].map(([, url = '']) => url);
  return addresses.find((address) => {
    if (!URL.canParse(address)) return false;
    const { hostname, port } = new URL(address);
    return endpoint ? hostname === new URL(endpoint).hostname : ISSUER_HOSTS.test(hostname) && !port;
  });
}

/** Checks the document that Azure's metadata service signs for a VM. */
export class Attestor {
  readonly #issuers: Cache<X509Certificate>;
  #anchors: X509Certificate[] | undefined;

  constructor(private readonly context: ProviderContext<AzureSettings>) {
    this.#issuers = new Cache(context.clock, () => DAY_MS);
  }

  /** Throws unless every one of `identityCertificates` holds a certificate. */
  anchors(): X509Certificate[] {
    const { provisioner, secrets } = this.context;
    this.#anchors ??=
      provisioner.settings.identityCertificates?.flatMap((ref) => {
        try {
          const found = certificatesIn(secrets.get(ref).reveal());
          return (found.length ? found : ['']).map((pem) => new X509Certificate(pem));
        } catch {
          throw refusal(`${ref.from} holds no certificate in PEM`, REMEDY);
        }
      }) ?? rootCertificates.map((pem) => new X509Certificate(pem));
    return this.#anchors;
  }

  /** Azure may serve a document from its cache, nonce and all, so none is asked for. A VM joins only once. */
  async attest(proof: string, id: string, call: Call): Promise<void> {
    const document = open(proof);
    const signer = document.certificates.find((certificate) => signs(certificate, document));
    if (!signer) throw refusal("The attested document's signature is wrong");
    if (!namesOf(signer).some((name) => SIGNER.test(name))) {
      throw refusal("The document was not signed by Azure's metadata service");
    }
    const { vmId, subscriptionId, timeStamp } = (parseJson(document.content.toString()) ?? {}) as SignedFacts;
    if (String(vmId).toLowerCase() !== id) throw refusal(`The attested document is not that of ${id}`);
    if (String(subscriptionId).toLowerCase() !== this.context.provisioner.settings.subscription.toLowerCase()) {
      throw refusal('The attested document is from another subscription');
    }
    if (!(timeOf(timeStamp?.expiresOn) + GRACE_MS > this.context.clock.now()))
      throw refusal('The attested document has expired');
    await this.#trust(signer, document.certificates, call);
  }

  /** The document holds only its signer. The CAs above it change, so each is fetched from where the last one says. */
  async #trust(signer: X509Certificate, given: X509Certificate[], call: Call): Promise<void> {
    const now = this.context.clock.now();
    const isCurrent = ({ validFrom, validTo }: X509Certificate): boolean =>
      Date.parse(validFrom) <= now && now <= Date.parse(validTo);
    if (!isCurrent(signer))
      throw refusal("The certificate that signed the document is out of date, by this host's clock");
    for (let certificate = signer, depth = 0; depth < MAX_ISSUERS; depth++) {
      const issued = (issuer: X509Certificate): boolean =>
        issuer.ca && isCurrent(issuer) && certificate.checkIssued(issuer) && certificate.verify(issuer.publicKey);
      if (this.anchors().some(issued)) return;
      const issuer = given.find(issued) ?? (await this.#fetchIssuer(certificate, call));
      if (!issuer || !issued(issuer)) break;
      certificate = issuer;
    }
    throw refusal('No trusted CA vouches for the certificate that signed the document', REMEDY);
  }

  async #fetchIssuer({ infoAccess }: X509Certificate, call: Call): Promise<X509Certificate | undefined> {
    const url = issuerAddress(infoAccess, this.context.provisioner.endpoint);
    if (!url) return undefined;
    return this.#issuers.get(url, async () => {
      const signal = await call.permit('read');
      try {
        const response = await proxiedFetch(url, { signal, redirect: 'manual' });
        const body = Buffer.from(await response.arrayBuffer());
        if (!response.ok) throw new Error(`It answered ${response.status} for a CA's certificate`);
        return new X509Certificate(body);
      } catch (error) {
        throw noAnswer(url, error);
      }
    });
  }
}
