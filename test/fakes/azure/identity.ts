import { KeyObject, sign, webcrypto } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { SUBSCRIPTION } from './shapes.js';

const RSA = { name: 'RSASSA-PKCS1-v1_5', hash: 'SHA-256', modulusLength: 2048, publicExponent: Uint8Array.of(1, 0, 1) };
const HOUR_MS = 3_600_000;

/** One DER element. */
function der(tag: number, ...parts: Buffer[]) {
  const body = Buffer.concat(parts);
  const length = body.length < 128 ? [body.length] : [0x82, body.length >> 8, body.length & 255];
  const shortest = body.length >= 128 && body.length < 256 ? [0x81, body.length] : length;
  return Buffer.concat([Buffer.from([tag, ...shortest]), body]);
}

const sequence = (...parts: Buffer[]) => der(0x30, ...parts);
const set = (...parts: Buffer[]) => der(0x31, ...parts);
/** An identifier under 1.2.840.113549.1. */
const pkcs = (...arcs: number[]) => der(6, Buffer.from([0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, ...arcs]));
const ONE = der(2, Buffer.of(1));
/** Azure names its digest by the signature's algorithm. */
const SHA256_WITH_RSA = sequence(pkcs(1, 11), der(5));

export interface Holder {
  certificate: x509.X509Certificate;
  keys: webcrypto.CryptoKeyPair;
}

interface Terms {
  issuer?: Holder;
  ca?: boolean;
  /** Where the issuer's certificate can be fetched. */
  issuerUrl?: string;
  expiresAt?: number;
}

/** A certificate and its key. Without an issuer, it is a root. */
export async function certify(name: string, { issuer, ca = false, issuerUrl, expiresAt }: Terms): Promise<Holder> {
  x509.cryptoProvider.set(webcrypto);
  const keys = await webcrypto.subtle.generateKey(RSA, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${name}`,
    issuer: issuer?.certificate.subject ?? `CN=${name}`,
    notBefore: new Date(Date.now() - 48 * HOUR_MS),
    notAfter: new Date(expiresAt ?? Date.now() + 48 * HOUR_MS),
    signingAlgorithm: RSA,
    publicKey: keys.publicKey,
    signingKey: (issuer?.keys ?? keys).privateKey,
    extensions: [
      new x509.BasicConstraintsExtension(ca),
      ...(ca ? [] : [new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: name }])]),
      ...(issuerUrl ? [new x509.AuthorityInfoAccessExtension({ caIssuers: [issuerUrl] })] : []),
    ],
  });
  return { certificate, keys };
}

function stamp(time: number) {
  const [, year, month, day, clock] = /^\d\d(\d\d)-(\d\d)-(\d\d)T([\d:]{8})/.exec(new Date(time).toISOString()) ?? [];
  return `${month}/${day}/${year} ${clock} -0000`;
}

/** The `signature` of /metadata/attested/document: PKCS #7 with the content, the signer's certificate and no attributes. */
export function attestedDocument(
  { certificate, keys }: Holder,
  vmId: string,
  { subscriptionId = SUBSCRIPTION, createdAt = Date.now() } = {},
) {
  const timeStamp = { createdOn: stamp(createdAt), expiresOn: stamp(createdAt + 6 * HOUR_MS) };
  const content = Buffer.from(
    JSON.stringify({ licenseType: '', nonce: '1234567890', subscriptionId, timeStamp, vmId }),
  );
  const issuer = Buffer.from(certificate.issuerName.toArrayBuffer());
  const serial = der(2, Buffer.from(certificate.serialNumber.replace(/^(?=[89a-f])/i, '00'), 'hex'));
  const signature = der(4, sign('sha256', content, KeyObject.from(keys.privateKey)));
  const signer = sequence(ONE, sequence(issuer, serial), SHA256_WITH_RSA, sequence(pkcs(1, 1), der(5)), signature);
  const data = sequence(pkcs(7, 1), der(0xa0, der(4, content)));
  const signed = sequence(ONE, set(SHA256_WITH_RSA), data, der(0xa0, Buffer.from(certificate.rawData)), set(signer));
  return sequence(pkcs(7, 2), der(0xa0, signed)).toString('base64');
}
