import { generateKeyPairSync } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DefaultRequestSigner, InstancePrincipalsAuthenticationDetailsProviderBuilder } from 'oci-common';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { oci } from '../../src/clouds/oci/definition.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, failureOf } from '../contract/suite.js';
import { SESSION_MS } from '../fakes/oci/identity.js';
import { apiKey, COMPARTMENT, USER } from '../fakes/oci/wire.js';
import { startOci } from '../fakes/oci.js';
import { behindProxy, useProxy } from '../support/proxy.js';

/** Without `auth`, and with the fake as this host's metadata service. */
async function start(place = (url: string) => url) {
  const time = { ahead: 0 };
  const clock = { ...systemClock, now: () => Date.now() + time.ahead };
  const fake = await startOci({ clock });
  const folder = mkdtempSync(join(tmpdir(), 'muster-oci-'));
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(folder, { recursive: true });
  });
  const { endpoint } = fake.provisioner;
  vi.stubEnv('OCI_CONFIG_FILE', join(folder, 'config'));
  vi.stubEnv('OCI_CLI_PROFILE', undefined);
  vi.stubEnv('OCI_METADATA_BASE_URL', `${endpoint}/opc/v2`);
  const provisioner = { auth: undefined, endpoint: place(endpoint) };
  const driver = await drive(await connect(oci, fake, { provisioner, clock }));
  function write(name: string, text: string | Buffer) {
    writeFileSync(join(folder, name), text);
    return join(folder, name);
  }
  function writeProfile(keys: object, { privateKey } = apiKey()) {
    const key_file = write('key.pem', privateKey.export({ type: 'pkcs8', format: 'pem' }));
    const lines = Object.entries({ ...USER, key_file, region: 'us-phoenix-1', ...keys }).map((pair) => pair.join('='));
    write('config', ['[DEFAULT]', ...lines].join('\n'));
  }
  return { fake, driver, time, write, writeProfile };
}

describe("the SDK's configuration file", () => {
  it('is read again when its key is replaced', async () => {
    const { fake, driver, writeProfile } = await start();
    writeProfile({});
    await driver.list();
    const next = generateKeyPairSync('rsa', { modulusLength: 2048 });
    fake.tenancy.keys = new Map([['aa:bb', next.publicKey]]);
    writeProfile({ fingerprint: 'aa:bb' }, next);
    expect(await driver.list()).toEqual([]);
  });

  it('may name a session token, which is refreshed on disk', async () => {
    const { fake, driver, time, write, writeProfile } = await start();
    fake.tenancy.keys.clear();
    const refresh = () => write('token', `${fake.auth.startSession(apiKey().publicKey)}\n`);
    writeProfile({ security_token_file: refresh() });
    await driver.list();
    time.ahead = SESSION_MS;
    refresh();
    expect(await driver.list()).toEqual([]);
  });

  it("may name an instance principal, with a user's delegation token", async () => {
    const { fake, driver, write, writeProfile } = await start();
    writeProfile({ authentication_type: 'instance_principal', delegation_token_file: write('token', 'delegated') });
    await driver.list();
    expect(fake.requests.at(-1).headers).toMatchObject({
      'opc-obo-token': 'delegated',
      authorization: expect.stringContaining('keyId="ST$'),
    });
  });
});

describe('an instance principal', () => {
  it("is served by the fake as Oracle's own client expects", async () => {
    const { fake } = await start();
    const { endpoint } = fake.provisioner;
    const builder = new InstancePrincipalsAuthenticationDetailsProviderBuilder();
    builder.metadataBaseUrl = `${endpoint}/opc/v2/`;
    builder.federationEndpoint = endpoint;
    const uri = `${endpoint}/20160918/instances?compartmentId=${COMPARTMENT}`;
    const request = { method: 'GET', uri, headers: new Headers() } as const;
    await new DefaultRequestSigner(await builder.build()).signHttpRequest(request);
    expect((await fetch(uri, request)).status).toBe(200);
  });

  it('renews its session once, however many requests need that', async () => {
    const { fake, driver, time } = await start();
    await driver.list();
    time.ahead = SESSION_MS;
    await Promise.all([driver.list(), driver.list(), driver.launch()]);
    expect(fake.auth.issued).toBe(2);
  });

  it('signs in again after a 401', async () => {
    const { fake, driver } = await start();
    await driver.list();
    fake.auth.sessions.clear();
    expect((await failureOf(driver.list())).kind).toBe('auth');
    expect(await driver.list()).toEqual([]);
  });

  it('keeps a session that is still good when it cannot be renewed', async () => {
    const { fake, driver, time } = await start();
    await driver.list();
    time.ahead = SESSION_MS - 60_000;
    fake.auth.down = true;
    expect(await driver.list()).toEqual([]);
  });

  it('that cannot sign in refuses a launch, and holds no slot', async () => {
    const { fake, driver } = await start();
    fake.auth.down = true;
    expect(await driver.send(driver.prepare(driver.spec()))).toMatchObject({
      kind: 'done',
      shortfall: { kind: 'auth', message: expect.stringContaining('503') },
    });
  });

  it('signs in through the proxy, and asks the metadata service without it', async () => {
    const proxy = await useProxy();
    const { fake, driver } = await start(behindProxy);
    await driver.list();
    const proxied = fake.requests.filter(({ url }) => url.hostname === 'cloud.test');
    expect(proxied.map(({ url }) => url.pathname)).toEqual(['/v1/x509', '/20160918/instances']);
    expect(proxy.seen).toHaveLength(2);
  });
});
