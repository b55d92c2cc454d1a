import { X509Certificate } from 'node:crypto';
import { certificatesIn } from '../../bootstrap/certificates.js';

export function readCertificates(pem: string): X509Certificate[] {
  return certificatesIn(pem).map((block) => new X509Certificate(block));
}

/** An instance's certificate says who it is in its subject, as in `OU=opc-instance:OCID`. */
export function certifiedId(certificate: X509Certificate, name: 'instance' | 'tenant'): string | undefined {
  const prefix = `opc-${name}:`;
  const units = [certificate.toLegacyObject().subject?.OU ?? []].flat();
  return units.find((unit) => unit.startsWith(prefix))?.slice(prefix.length);
}
