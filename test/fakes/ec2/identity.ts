import { KeyObject, sign, webcrypto } from 'node:crypto';
import { X509CertificateGenerator } from '@peculiar/x509';
import { ACCOUNT_ID, REGION } from './account.js';

const ALGORITHM = {
  name: 'RSASSA-PKCS1-v1_5',
  hash: 'SHA-256',
  modulusLength: 1024,
  publicExponent: new Uint8Array([1, 0, 1]),
};

/** Stands for AWS's key of one region, which signs what metadata serves under `instance-identity/`. */
export async function makeIdentitySigner() {
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const subject = { name: 'O=Fake EC2', keys, signingAlgorithm: ALGORITHM };
  const certificate = await X509CertificateGenerator.createSelfSigned(subject, webcrypto);
  return {
    /** In PEM, for `identityCertificates`. */
    certificate: certificate.toString('pem'),
    identify(instanceId: string, region = REGION) {
      const document = JSON.stringify({ accountId: ACCOUNT_ID, instanceId, region, version: '2017-09-30' }, null, 2);
      const signed = sign('sha256', Buffer.from(document), KeyObject.from(keys.privateKey));
      const signature = signed.toString('base64').replace(/.{76}/g, '$&\n');
      return { document, signature, proof: `${Buffer.from(document).toString('base64')}.${signature}` };
    },
  };
}
