import { KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

/** Both in PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface Authority {
  /** The CA's certificate, in PEM. */
  cert: string;
  /** For these host names and IP addresses; with none, for localhost and 127.0.0.1. */
  server(...names: string[]): Promise<KeyPair>;
  client(name?: string): Promise<KeyPair>;
}

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;

const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);

/** A throwaway certificate authority, whose key lives only in memory. */
export async function makeCa(name = 'Muster test CA'): Promise<Authority> {
  const caKeys = await newKeys();

  async function sign(subject: string, publicKey: webcrypto.CryptoKey, extensions: x509.Extension[]) {
    const certificate = await x509.X509CertificateGenerator.create({
      subject: [{ CN: [subject] }],
      issuer: [{ CN: [name] }],
      notBefore: new Date(Date.now() - DAY_MS),
      notAfter: new Date(Date.now() + 30 * DAY_MS),
      signingAlgorithm: ALGORITHM,
      publicKey,
      signingKey: caKeys.privateKey,
      extensions: [
        ...extensions,
        await x509.SubjectKeyIdentifierExtension.create(publicKey),
        await x509.AuthorityKeyIdentifierExtension.create(caKeys.publicKey),
      ],
    });
    return `${certificate.toString('pem')}\n`;
  }

  async function issue(usage: x509.ExtendedKeyUsage, names: string[]) {
    const keys = await newKeys();
    const cert = await sign(names[0] as string, keys.publicKey, [
      new x509.BasicConstraintsExtension(false),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([usage]),
      new x509.SubjectAlternativeNameExtension(names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
    ]);
    return { cert, key: KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString() };
  }

  x509.cryptoProvider.set(webcrypto);
  return {
    cert: await sign(name, caKeys.publicKey, [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
    ]),
    server: (...names) => issue(x509.ExtendedKeyUsage.serverAuth, names.length ? names : ['localhost', '127.0.0.1']),
    client: (client = 'client') => issue(x509.ExtendedKeyUsage.clientAuth, [client]),
  };
}
