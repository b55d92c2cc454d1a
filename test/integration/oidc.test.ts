import { decodeJwt, exportSPKI, SignJWT, UnsecuredJWT } from 'jose';
import { describe, expect, it, onTestFinished } from 'vitest';
import { Issuer } from '../../src/access/issuer.js';
import { dashboard } from '../../src/api/http/dashboard.js';
import { SignInCodes } from '../../src/api/http/dashboard-codes.js';
import { systemClock } from '../../src/runtime/clock.js';
import { systemRandom } from '../../src/runtime/random.js';
import { folderWith, muster } from '../support/cli.js';
import { grpcClient } from '../support/grpc.js';
import { CLIENT_SECRET, GRANTS, newKey, startIssuer } from '../support/issuer.js';
import { useProxy } from '../support/proxy.js';
import { startInProcess } from '../support/service.js';
import { STREAMS } from '../support/streams.js';
import { waitFor } from '../support/wait.js';

type TestIssuer = Awaited<ReturnType<typeof startIssuer>>;
const inSeconds = (seconds: number) => Math.floor(Date.now() / 1000) + seconds;

async function start(oidc: object = {}, given?: TestIssuer) {
  const issuer = given ?? (await startIssuer());
  const service = await startInProcess({
    config: { teams: { genomics: {} }, auth: { oidc: { ...issuer.settings, ...oidc } } },
    env: { CLIENT_SECRET, WRONG: 'another-client-secret' },
    plugins: [dashboard(new SignInCodes(systemClock, systemRandom()), folderWith({ 'assets/a.js': '' }))],
  });
  onTestFinished(() => service.dispose());
  const redirectUri = `${service.url}/`;
  issuer.allowRedirects(redirectUri);
  const post = (step: string, body: object) => service.request('POST', `/sign-in/oidc/${step}`, body, { token: null });
  return {
    issuer,
    service,
    whoIs: async (token: string | Promise<string>) =>
      service.request('GET', '/v1/whoami', undefined, { token: await token }),
    async logIn(user?: string) {
      const { url, ticket } = (await post('begin', { redirectUri })).body;
      return { ticket, query: await issuer.visit(url, user) };
    },
    finish: (body: object) => post('finish', body),
  };
}

describe("an issuer's JWT", () => {
  it('is a caller over gRPC', async () => {
    const { issuer, service } = await start();
    const client = grpcClient(service.grpcAddress, await issuer.sign());
    onTestFinished(() => client.close());
    expect(await client.call('WhoAmI')).toMatchObject({ name: 'oidc:ada@example.org', role: 'admin' });
  });

  it('names the person in the audit log, and is itself kept out of the logs', async () => {
    const { issuer, service } = await start();
    const token = await issuer.sign();
    await service.request('POST', '/v1/pause', {}, { token });
    const misplaced = await service.request('GET', `/v1/no/${token}`.slice(0, 2000), undefined, { token });
    const { events } = (await service.request('GET', '/v1/audit?filter=actor=oidc:*')).body;
    expect(events).toMatchObject([{ actor: 'oidc:ada@example.org' }]);
    expect(service.output() + misplaced.text).not.toContain(token.split('.')[2]);
  });

  const bytes = (text: string) => new TextEncoder().encode(text);
  const withSecret = async (issuer: TestIssuer, secret: string) =>
    new SignJWT(decodeJwt(await issuer.sign())).setProtectedHeader({ alg: 'HS256', kid: 'key-1' }).sign(bytes(secret));

  it.each<[string, (issuer: TestIssuer) => Promise<string>, string]>([
    ['another issuer', (issuer) => issuer.sign({ iss: `${issuer.url}/other` }), '"iss"'],
    ['another audience', (issuer) => issuer.sign({ aud: 'wiki' }), '"aud"'],
    ['no audience', (issuer) => issuer.sign({ aud: undefined }), '"aud"'],
    ['another key of the same id', async (issuer) => issuer.sign({}, await newKey()), 'signature'],
    ['an unknown key', async (issuer) => issuer.sign({}, await newKey('other')), 'no applicable key'],
    ['the algorithm none', async (issuer) => new UnsecuredJWT(decodeJwt(await issuer.sign())).encode(), '"alg"'],
    ['HS256 under the public key', async (i) => withSecret(i, await exportSPKI(i.key().publicKey)), '"alg"'],
    ['HS256 under the client secret', (issuer) => withSecret(issuer, CLIENT_SECRET), '"alg"'],
    ['an expiry a second ago', (issuer) => issuer.sign({ exp: inSeconds(-1) }), 'has expired'],
    ['an expiry a day ago', (issuer) => issuer.sign({ exp: inSeconds(-86_400) }), 'has expired'],
    ['no expiry', (issuer) => issuer.sign({ exp: undefined }), '"exp"'],
    ['a start in an hour', (issuer) => issuer.sign({ nbf: inSeconds(3600) }), '"nbf"'],
    ['the events of a sign-out', (issuer) => issuer.sign({ events: {} }), 'neither an ID token'],
  ])('with %s is refused', async (_, make, cause) => {
    const { issuer, whoIs } = await start({ clientSecret: { env: 'CLIENT_SECRET' } });
    expect((await whoIs(make(issuer))).body).toMatchObject({ status: 401, detail: expect.stringContaining(cause) });
  });

  it('is taken under a new key, once the issuer has rotated', async () => {
    const { issuer, whoIs } = await start();
    await whoIs(issuer.sign());
    await issuer.rotateKey();
    await waitFor('the new key', async () => (await whoIs(issuer.sign())).status === 200);
    expect(issuer.seen.filter((path) => path === '/jwks')).toHaveLength(2);
  });

  it.each(Object.entries(STREAMS))('ends its stream over %s when it expires', async (_, open) => {
    const { issuer, service, whoIs } = await start();
    const token = await issuer.sign({ exp: inSeconds(3) });
    await (await open(service, token)).ended;
    expect((await whoIs(token)).body).toMatchObject({ status: 401, reason: 'expired' });
  });

  it('ends its stream when a reload takes its grant away', async () => {
    const { issuer, service } = await start();
    const { ended } = await STREAMS.HTTP(service, await issuer.sign());
    service.rewriteConfig({ auth: { oidc: { ...issuer.settings, grants: [{ ...GRANTS[0], value: 'nobody' }] } } });
    await service.request('POST', '/v1/config/reload');
    expect(await ended).not.toContain('Revision 2');
  });
});

describe('grants', () => {
  const grants = [
    { claim: 'email', value: 'boss@example.org', role: 'admin' },
    { claim: 'realm_access.roles', value: 'lab', role: 'scheduler', team: 'genomics', pools: ['default'] },
    { claim: 'https://example.org/level', value: 3, role: 'scheduler' },
    { claim: 'groups', value: 'staff', role: 'viewer' },
  ];

  it.each([
    ['a member of a list', {}, { role: 'viewer' }],
    ['the first that matches', { email: 'boss@example.org' }, { role: 'admin' }],
    [
      'a nested claim',
      { realm_access: { roles: ['lab'] } },
      { role: 'scheduler', team: 'genomics', pools: ['default'] },
    ],
    ['a claim with dots in its name', { 'https://example.org/level': 3 }, { role: 'scheduler' }],
    [
      'no unverified address',
      { email: 'boss@example.org', email_verified: false },
      { role: 'viewer', name: 'oidc:ada' },
    ],
    ["no token's name", { email: 'admin' }, { name: 'oidc:admin' }],
    ['no control character in a name', { email: 'a\nb\0' }, { name: 'oidc:a\ufffdb\ufffd' }],
  ])('take %s', async (_, claims, caller) => {
    const { issuer, service } = await start({ grants });
    expect(await service.muster.authenticate(await issuer.sign(claims))).toMatchObject(caller);
  });

  it.each([[['guests']], ['staff-alumni'], [undefined]])('give no access to the groups %j', async (groups) => {
    const { issuer, whoIs } = await start({ grants });
    const { body } = await whoIs(issuer.sign({ groups }));
    expect(body).toMatchObject({ status: 403, detail: expect.stringContaining('matches none of auth.oidc.grants') });
  });
});

describe('while the issuer is away', () => {
  async function startWithout() {
    const issuer = await startIssuer();
    issuer.away = true;
    return start({}, issuer);
  }

  it('the service starts, and takes the tokens in the file', async () => {
    const { service, whoIs } = await startWithout();
    expect((await whoIs(service.token)).status).toBe(200);
  });

  it('a person is told to try again, without a request for each try, and gets in once it is back', async () => {
    const { issuer, whoIs } = await startWithout();
    const answers = await Promise.all(Array.from({ length: 20 }, () => whoIs(issuer.sign())));
    expect(new Set(answers.map(({ status }) => status))).toEqual(new Set([503]));
    expect(issuer.seen.length).toBeLessThan(5);
    issuer.away = false;
    await waitFor('the issuer', async () => (await whoIs(issuer.sign())).status === 200);
  });

  it('the keys that are known go on working', async () => {
    const { issuer, whoIs } = await start();
    await whoIs(issuer.sign());
    issuer.away = true;
    expect((await whoIs(issuer.sign())).status).toBe(200);
  });
});

describe('the code flow', () => {
  it.each([
    ['public', false, {}],
    ['confidential', true, { clientSecret: { env: 'CLIENT_SECRET' } }],
  ])('gives a %s client a token', async (_, confidential, oidc) => {
    const { logIn, finish, whoIs } = await start(oidc, await startIssuer({ confidential }));
    const { token } = (await finish(await logIn())).body;
    expect((await whoIs(token)).body).toMatchObject({ name: 'oidc:ada@example.org', role: 'admin' });
  });

  type Login = { ticket: string; query: string };
  const withParameter = (query: string, name: string, value: string | null) =>
    `?${new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(query)), [name]: value ?? '' })}`;
  const codeOf = ({ query }: Login) => new URLSearchParams(query).get('code');

  it.each<[string, (own: Login, other: Login) => Partial<Login>, string]>([
    ['a wrong state', ({ query }) => ({ query: withParameter(query, 'state', 'x') }), '"state"'],
    ['a wrong issuer', ({ query }) => ({ query: withParameter(query, 'iss', 'https://x.test') }), '"iss"'],
    [
      "another sign-in's code",
      (own, other) => ({ query: withParameter(own.query, 'code', codeOf(other)) }),
      'invalid_grant',
    ],
    ['a ticket that Muster did not make', () => ({ ticket: 'A'.repeat(200) }), 'not begun here'],
  ])('refuses %s', async (_, spoil, cause) => {
    const { logIn, finish } = await start();
    const own = await logIn();
    const { body } = await finish({ ...own, ...spoil(own, await logIn()) });
    expect(body).toMatchObject({ status: 401, detail: expect.stringContaining(cause) });
  });

  it('takes a code only once', async () => {
    const { logIn, finish } = await start();
    const login = await logIn();
    await finish(login);
    expect((await finish(login)).status).toBe(401);
  });

  it('names a wrong client secret as the cause', async () => {
    const { logIn, finish } = await start(
      { clientSecret: { env: 'WRONG' } },
      await startIssuer({ confidential: true }),
    );
    expect((await finish(await logIn())).body.detail).toContain('invalid_client');
  });

  it('gives no token to a person without a grant', async () => {
    const { logIn, finish } = await start();
    expect((await finish(await logIn('eve'))).body).toMatchObject({ status: 403 });
  });
});

describe("the environment's proxy", () => {
  it('carries the calls to the issuer', async () => {
    const proxy = await useProxy();
    proxy.refusal = 403;
    const check = new Issuer({ issuer: 'https://login.test', clientId: 'muster' }, systemClock).check();
    await expect(check).rejects.toThrow('opened no tunnel to login.test');
    expect(proxy.seen).toEqual(['login.test:443']);
  });
});

describe('the command line', () => {
  const run = (command: string[], oidc: object) => {
    const cwd = folderWith({ 'muster.yaml': JSON.stringify({ auth: { oidc } }) });
    return muster([...command, '--config', 'muster.yaml'], { cwd });
  };
  const issuerCheck = async (oidc: object) =>
    JSON.parse((await run(['doctor', '-o', 'json'], oidc)).stdout).checks.find(
      ({ name }: { name: string }) => name === 'auth.oidc.issuer',
    );

  it("has doctor count the issuer's keys", async () => {
    const { settings } = await startIssuer();
    expect(await issuerCheck(settings)).toMatchObject({ ok: true, detail: expect.stringContaining('with 1 key') });
  });

  it('has doctor fail on a wrong path', async () => {
    const { settings, url } = await startIssuer();
    const check = await issuerCheck({ ...settings, issuer: `${url}/realms/x` });
    expect(check).toMatchObject({ ok: false, detail: expect.stringContaining('it answered 404') });
  });

  it.each([
    [{ issuer: 'http://login.test' }, 'is plain http'],
    [{ issuer: 'login.test' }, 'is not an http or https URL'],
    [{ issuer: 'https://login.test/.well-known/openid-configuration' }, 'End it before'],
    [{ clientSecret: 'in-clear' }, "can't be written in clear"],
    [{ grants: [] }, 'auth.oidc.grants'],
    [{ grants: [{ ...GRANTS[0], team: 'physics' }] }, 'there is no team named physics'],
    [{ grants: [{ ...GRANTS[0], pools: ['gpu'] }] }, 'there is no pool named gpu'],
  ])('refuses %j', async (wrong, cause) => {
    const oidc = { issuer: 'https://login.test', clientId: 'muster', grants: GRANTS, ...wrong };
    expect(await run(['config', 'validate'], oidc)).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
  });
});
