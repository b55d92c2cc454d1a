import { type KeyObject, verify, X509Certificate } from 'node:crypto';
import { certificatesIn } from '../../bootstrap/certificates.js';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import type { AwsSettings } from './settings.js';

const REMEDY = "Set identityCertificates to AWS's RSA certificate for the region: see docs/clouds/aws.md";

function refusal(message: string, remedy?: string): CloudError {
  return new CloudError('auth', 'AttestationFailed', message, { remedy });
}

function keyOf(pem: string): KeyObject | undefined {
  try {
    return new X509Certificate(pem).publicKey;
  } catch {
    return undefined;
  }
}

/** Throws unless every file holds an RSA certificate. */
export function identityKeys({ provisioner, secrets }: ProviderContext<AwsSettings>): KeyObject[] {
  return (provisioner.settings.identityCertificates ?? []).flatMap((ref) => {
    const all = certificatesIn(secrets.get(ref).reveal()).map(keyOf);
    const keys = all.filter((key): key is KeyObject => key?.asymmetricKeyType === 'rsa');
    if (!keys.length) throw refusal(`${ref.from} holds no RSA certificate in PEM`, REMEDY);
    return keys;
  });
}

function factsOf(document: Buffer): { instanceId?: unknown; region?: unknown } {
  try {
    return JSON.parse(document.toString()) ?? {};
  } catch {
    throw refusal('The identity document is not JSON');
  }
}

/**
 * `proof` is the identity document in base64, a dot, and the document's signature as metadata serves it.
 * EC2 gave `id` in answer to our own launch and never reuses one, so it also settles the account.
 */
export function attest(context: ProviderContext<AwsSettings>, proof: string, id: string): void {
  const [document, signature, ...rest] = proof.split('.').map((part) => Buffer.from(part, 'base64'));
  if (!document?.length || !signature?.length || rest.length) {
    throw refusal('The proof is not an identity document and its signature');
  }
  if (!identityKeys(context).some((key) => verify('sha256', document, key, signature))) {
    throw refusal('None of identityCertificates signed the identity document', REMEDY);
  }
  const { instanceId, region } = factsOf(document);
  if (instanceId !== id) throw refusal(`The identity document is not that of ${id}`);
  if (region !== context.provisioner.settings.region) throw refusal('The identity document is from another region');
}
