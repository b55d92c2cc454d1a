import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, it, onTestFinished, vi } from 'vitest';
import { credentialsOf } from '../../src/clouds/gcp/auth.js';
import { failureOf } from '../contract/suite.js';
import { type FakeRequest, serveFake } from '../fakes/http.js';
import { CloudModel } from '../fakes/model.js';
import { behindProxy, useProxy } from '../support/proxy.js';

/** Application Default Credentials, with a token service and a metadata server on loopback. */
async function start() {
  let issued = 0;
  const answer = ({ url, body }: FakeRequest) => {
    const headers = { 'metadata-flavor': 'Google' };
    if (url.pathname === '/subject') return { body: 'subject-token' };
    if (!url.pathname.endsWith('/token')) return { status: 404, headers };
    const holder = new URLSearchParams(body.toString()).get('audience') ?? 'vm';
    return { headers, body: { access_token: `${holder}-${++issued}`, expires_in: 3600, token_type: 'Bearer' } };
  };
  const server = await serveFake(new CloudModel(), {
    route: (request) => ({ run: () => answer(request) }),
    refuse: () => ({}),
  });
  const home = mkdtempSync(join(tmpdir(), 'muster-gcp-'));
  onTestFinished(async () => {
    vi.unstubAllEnvs();
    rmSync(home, { recursive: true });
    await server.close();
  });
  vi.stubEnv('HOME', home);
  vi.stubEnv('GOOGLE_APPLICATION_CREDENTIALS', undefined);
  vi.stubEnv('GCE_METADATA_IP', undefined);
  vi.stubEnv('GCE_METADATA_HOST', server.url);
  vi.stubEnv('METADATA_SERVER_DETECTION', 'assume-present');
  const credentials = credentialsOf({ provisioner: { settings: { project: 'muster-test' } } });
  const gcloudFile = join(home, '.config/gcloud/application_default_credentials.json');
  mkdirSync(dirname(gcloudFile), { recursive: true });
  return {
    url: server.url,
    credentials,
    gcloudFile,
    token: async () => (await credentials.headers()).get('authorization'),
  };
}

const federated = (audience: string, url: string) =>
  JSON.stringify({
    type: 'external_account',
    audience,
    subject_token_type: 'urn:ietf:params:oauth:token-type:jwt',
    token_url: `${url}/v1/token`,
    credential_source: { url: `${url}/subject` },
  });

it.each([false, true])('picks up a rewritten file (named by the environment: %s)', async (named) => {
  const { url, gcloudFile, token } = await start();
  const file = named ? `${gcloudFile}.other` : gcloudFile;
  if (named) vi.stubEnv('GOOGLE_APPLICATION_CREDENTIALS', file);
  writeFileSync(file, federated('old', url));
  expect(await token()).toBe('Bearer old-1');
  writeFileSync(file, federated('new', url));
  expect(await token()).toBe('Bearer new-2');
});

it('keeps a token until GCP refuses it', async () => {
  const { credentials, token } = await start();
  await token();
  expect(await token()).toBe('Bearer vm-1');
  credentials.forget();
  expect(await token()).toBe('Bearer vm-2');
});

it('does not quote a broken file', async () => {
  const { credentials, gcloudFile } = await start();
  writeFileSync(gcloudFile, '{"private_key": canary}');
  expect((await failureOf(credentials.headers())).message).not.toContain('canary');
});

it('signs in through the proxy', async () => {
  const proxy = await useProxy();
  const { url, gcloudFile, token } = await start();
  writeFileSync(gcloudFile, federated('pool', behindProxy(url)));
  expect(await token()).toBe('Bearer pool-1');
  expect(proxy.seen).toHaveLength(2);
});

it('signs in directly where NO_PROXY says so', async () => {
  const proxy = await useProxy();
  vi.stubEnv('NO_PROXY', '127.0.0.0/8');
  const { url, gcloudFile, token } = await start();
  writeFileSync(gcloudFile, federated('pool', url));
  expect(await token()).toBe('Bearer pool-1');
  expect(proxy.seen).toEqual([]);
});

it('asks the metadata server without the proxy', async () => {
  const proxy = await useProxy();
  const { token } = await start();
  expect(await token()).toBe('Bearer vm-1');
  expect(proxy.seen).toEqual([]);
});
