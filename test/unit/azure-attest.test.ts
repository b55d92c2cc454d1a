import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { issuerAddress } from '../../src/clouds/azure/attest.js';
import { azure } from '../../src/clouds/azure/definition.js';
import { connect, drive, failureOf } from '../contract/suite.js';
import { attestedDocument, certify, type Holder } from '../fakes/azure/identity.js';
import { startAzure } from '../fakes/azure.js';
import { serveFake } from '../fakes/http.js';
import { CloudModel } from '../fakes/model.js';
import { behindProxy, useProxy } from '../support/proxy.js';

const VM = '02aab8a4-74ef-476e-8182-f6d2ba4166a6';
const DAY_MS = 86_400_000;
const NAME = 'westeurope.metadata.azure.com';

/** Where the CAs publish their certificates. */
const repository = new CloudModel();
const published = new Map<string, Holder>();
let server: Awaited<ReturnType<typeof serveFake>>;
let [root, issuer, signer] = [] as Holder[];

const under = (holder: Holder, path: string) => {
  published.set(path, holder);
  return { issuer: holder, issuerUrl: server.url + path };
};

beforeAll(async () => {
  server = await serveFake(repository, {
    route: ({ url }) => ({
      operation: 'other',
      run: () => ({ body: Buffer.from(published.get(url.pathname).certificate.rawData) }),
    }),
    refuse: () => ({ status: 503 }),
  });
  root = await certify('Root', { ca: true });
  issuer = await certify('Issuing CA', { issuer: root, ca: true });
  signer = await certify(NAME, under(issuer, '/Issuing%20CA.crt'));
});
afterAll(() => server.close());

async function attester(trusted: string | null = root.certificate.toString('pem'), route = (url: string) => url) {
  const fake = await startAzure();
  const endpoint = route(String(fake.provisioner.endpoint));
  const provisioner = { endpoint, ...(trusted && { identityCertificates: [{ env: 'TRUSTED' }] }) };
  const driver = await drive(
    await connect(azure, { ...fake, env: { ...fake.env, TRUSTED: trusted } }, { provisioner }),
  );
  return (proof: string) => driver.provider.attest(proof, { id: VM, ref: 'group/vm', launch: 'l' }, driver.call);
}

describe("a VM's attested document", () => {
  it('is accepted, with one fetch of the CA in between for any number of VMs', async () => {
    const attest = await attester();
    const before = repository.calls.length;
    await Promise.all([VM, VM.toUpperCase()].map((id) => attest(attestedDocument(signer, id))));
    expect(repository.calls.length - before).toBe(1);
  });

  it('has the CA in between fetched through the proxy', async () => {
    const proxy = await useProxy();
    const attest = await attester(undefined, behindProxy);
    const issuerUrl = behindProxy(under(issuer, '/ca').issuerUrl);
    await attest(attestedDocument(await certify(NAME, { issuer, issuerUrl }), VM));
    expect(proxy.seen).toContain(new URL(issuerUrl).host);
  });

  it('needs no fetch when the issuing CA is listed', async () => {
    const attest = await attester(issuer.certificate.toString('pem'));
    const before = repository.calls.length;
    await attest(attestedDocument(signer, VM));
    expect(repository.calls.length).toBe(before);
  });

  it("is not refused for good while the CA can't be fetched", async () => {
    const attest = await attester();
    repository.faults.add({ kind: 'fail' });
    expect((await failureOf(attest(attestedDocument(signer, VM)))).kind).toBe('unknown');
    await expect(attest(attestedDocument(signer, VM))).resolves.toBeUndefined();
  });

  const signedBy = async (name: string, terms: object) => attestedDocument(await certify(name, terms), VM);
  it.each<[string, () => string | Promise<string>, RegExp]>([
    ["another VM's", () => attestedDocument(signer, VM.replace('02', '03')), /not that of/],
    ["another subscription's", () => attestedDocument(signer, VM, { subscriptionId: 'other' }), /subscription/],
    ['old', () => attestedDocument(signer, VM, { createdAt: Date.now() - DAY_MS }), /has expired/],
    [
      'altered',
      () => btoa(atob(attestedDocument(signer, VM.replace('02', '03'))).replace('03aab8', '02aab8')),
      /signature/,
    ],
    [
      'signed by another site',
      () => signedBy('metadata.azure.com.example.org', under(issuer, '/ca')),
      /metadata service/,
    ],
    ['signed by itself', () => signedBy(NAME, {}), /No trusted CA/],
    ['signed under what is no CA', () => signedBy(NAME, under(signer, '/leaf')), /No trusted CA/],
    [
      "signed under a CA that only has the real one's name",
      async () => signedBy(NAME, { ...under(issuer, '/ca'), issuer: await certify('Issuing CA', { ca: true }) }),
      /No trusted CA/,
    ],
    [
      'signed by an expired certificate',
      () => signedBy(NAME, { issuer: root, expiresAt: Date.now() - DAY_MS }),
      /out of date/,
    ],
    ['empty', () => '', /not an attested document/],
    ['cut short', () => attestedDocument(signer, VM).slice(0, 400), /not an attested document/],
  ])('is refused when it is %s', async (_, proof, message) => {
    const attest = await attester();
    expect(await failureOf(attest(await proof()))).toMatchObject({
      kind: 'auth',
      message: expect.stringMatching(message),
    });
  });

  it('must lead to a public root unless others are listed', async () => {
    const attest = await attester(null);
    expect((await failureOf(attest(attestedDocument(signer, VM)))).message).toMatch(/No trusted CA/);
  });

  it('names a listed file that holds no certificate', async () => {
    const attest = await attester('not a certificate');
    expect((await failureOf(attest(attestedDocument(signer, VM)))).message).toMatch(/TRUSTED holds no certificate/);
  });
});

it.each([
  ['http://www.microsoft.com/pkiops/certs/Issuing%20CA%2005.crt', undefined, true],
  ['http://cacerts.digicert.com/DigiCertGlobalRootG2.crt', undefined, true],
  ['http://www.microsoft.com.example.org/ca.crt', undefined, false],
  ['http://www.microsoft.com@example.org/ca.crt', undefined, false],
  ['http://www.microsoft.com:8080/ca.crt', undefined, false],
  ['http://www.microsoft.com/ca.crt', 'https://arm.example.org', false],
])('the CA at %s, with the endpoint %s, may be fetched: %s', (url, endpoint, allowed) => {
  const infoAccess = `OCSP - URI:http://ocsp.example.org\nCA Issuers - URI:${url}`;
  expect(issuerAddress(infoAccess, endpoint)).toBe(allowed ? url : undefined);
});
