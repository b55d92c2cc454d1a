import { describe, expect, it } from 'vitest';
import { envOf, folderWith, muster } from '../support/cli.js';
import { mockApi } from '../support/mock-api.js';
import { makeCa } from '../support/tls.js';

const POOLS = { 'GET /v1/pools': { pools: [] } };
const tokensSeenBy = (api: Awaited<ReturnType<typeof mockApi>>) => api.seen.map(({ headers }) => headers.authorization);
const stateFolder = (url: string) => folderWith({ '.muster/url': `${url}\n`, '.muster/admin-token': 'from-file\n' });

describe('finding the service', () => {
  it('uses the state folder, and the environment before it', async () => {
    const api = await mockApi(POOLS);
    const cwd = stateFolder(api.url);
    for (const env of [{}, { MUSTER_URL: `${api.url}/` }, { MUSTER_TOKEN: 'given' }])
      await muster(['pools'], { cwd, env });
    expect(tokensSeenBy(api)).toEqual(['Bearer from-file', 'Bearer from-file', 'Bearer given']);
  });

  it('never sends a token that it found to another service', async () => {
    const [own, other] = [await mockApi(POOLS), await mockApi(POOLS)];
    const config = `server: { listen: "${new URL(own.url).host}" }\nauth: { tokens: [{ role: admin, token: { env: T } }] }`;
    const env = { MUSTER_URL: other.url, T: 'from-config' };
    const results = [
      await muster(['pools'], { env, cwd: stateFolder(own.url) }),
      await muster(['pools', '--config', 'm.yaml'], {
        env,
        cwd: folderWith({ 'm.yaml': config, '.muster/url': other.url }),
      }),
    ];
    for (const result of results)
      expect(result).toMatchObject({ code: 2, stderr: expect.stringMatching(/was not sent/) });
    expect([...own.seen, ...other.seen]).toEqual([]);
  });

  it('takes the address and the strongest readable token from --config, even if the file has a fault', async () => {
    const api = await mockApi(POOLS);
    const config = `
      server: { listen: "0.0.0.0:${new URL(api.url).port}" }
      pols: misspelt
      auth:
        tokens:
          - { name: a, role: viewer, token: { env: VIEWER } }
          - { name: confined, role: scheduler, token: { env: CONFINED }, pools: [cpu] }
          - { name: b, role: scheduler, token: [{ file: token.txt }] }
          - { name: c, role: admin, token: { env: UNSET } }`;
    const cwd = folderWith({ 'etc/m.yaml': config, 'etc/token.txt': '\ufeffscheduler\r\n' });
    await muster(['--config', 'etc/m.yaml', 'pools'], { cwd, env: { VIEWER: 'viewer', CONFINED: 'confined' } });
    expect(tokensSeenBy(api)).toEqual(['Bearer scheduler']);
  });

  it('looks beside the ledger when the file leaves the port and the token open', async () => {
    const api = await mockApi(POOLS);
    const config = 'server: { listen: "127.0.0.1:0" }\ndatabase: data/ledger.db';
    const cwd = folderWith({ 'm.yaml': config, 'data/url': api.url, 'data/admin-token': 'beside' });
    await muster(['pools'], { cwd, env: { MUSTER_CONFIG: 'm.yaml' } });
    expect(tokensSeenBy(api)).toEqual(['Bearer beside']);
  });

  it('says how to start a service that is not running, without trying again', async () => {
    const api = await mockApi({});
    await api.close();
    const stderr = expect.stringMatching(/^muster: .*\nIs it running\? Start it with `muster serve`.*\n$/);
    for (const args of [['pools'], ['events', '--follow']]) {
      expect(await muster(args)).toEqual({ code: 1, stdout: '', stderr });
      expect(await muster(args, { env: envOf(api) })).toEqual({ code: 1, stdout: '', stderr });
    }
  });

  it('takes its TLS files from the environment', async () => {
    const ca = await makeCa();
    const api = await mockApi(POOLS, { ...(await ca.server()), ca: ca.cert, requestCert: true });
    const cwd = folderWith({ ca: ca.cert, ...(await ca.client()), junk: 'junk' });
    const run = (env: object) => muster(['pools'], { cwd, env: { ...envOf(api), ...env } });
    expect(await run({})).toMatchObject({ code: 1, stderr: expect.stringContaining('MUSTER_CA_FILE') });
    expect(await run({ MUSTER_CA_FILE: 'junk' })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('not in PEM'),
    });
    expect(await run({ MUSTER_CERT_FILE: 'cert' })).toMatchObject({ code: 2, stderr: expect.stringContaining('both') });
    expect(await run({ MUSTER_CA_FILE: 'ca', MUSTER_CERT_FILE: 'cert', MUSTER_KEY_FILE: 'key' })).toMatchObject({
      code: 0,
    });
  });
});
