import { X509Certificate } from 'node:crypto';

export function readCertificates(pem: string): X509Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  return blocks.map((block) => new X509Certificate(block));
}

/** An instance's certificate says who it is in its subject, as in `OU=opc-instance:OCID`. */
export function claimOf(certificate: X509Certificate, name: 'instance' | 'tenant'): string | undefined {
  const prefix = `opc-${name}:`;
  const units = [certificate.toLegacyObject().subject?.OU ?? []].flat();
  return units.find((unit) => unit.startsWith(prefix))?.slice(prefix.length);
}
