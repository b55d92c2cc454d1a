import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { dashboard } from '../../src/api/http/dashboard.js';
import { CODE_MINUTES, SignInCodes } from '../../src/api/http/dashboard-codes.js';
import { Secret } from '../../src/config/secret.js';
import { systemRandom } from '../../src/runtime/random.js';
import { send, spawnCli, startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

async function serveFolder() {
  const parent = mkdtempSync(join(tmpdir(), 'muster-ui-'));
  onTestFinished(() => rmSync(parent, { recursive: true }));
  const folder = join(parent, 'ui');
  const clock = { time: 0, now: () => clock.time };
  const codes = new SignInCodes(clock, systemRandom());
  const service = await startInProcess({ plugins: [dashboard(codes, folder)] });
  onTestFinished(service.dispose);
  return {
    service,
    clock,
    newCode: () => codes.link(service.url, new Secret(service.token)).split('/#code=')[1],
    get: (path: string) => service.request('GET', path, undefined, { token: null }),
    signIn: (body: unknown) => service.request('POST', '/sign-in', body, { token: null }),
    build() {
      mkdirSync(join(folder, 'assets'), { recursive: true });
      writeFileSync(join(folder, 'index.html'), '<!doctype html>');
      writeFileSync(join(folder, 'assets/index-1.js'), 'export {};');
      writeFileSync(join(folder, 'private.txt'), 'not an asset');
    },
  };
}

test('/ says how to build the dashboard, and serves it as soon as that is done', async () => {
  const { get, build } = await serveFolder();
  expect(await get('/')).toMatchObject({ status: 503, text: expect.stringContaining('npm run build') });
  build();
  const page = await get('/');
  expect(page).toMatchObject({ status: 200, text: '<!doctype html>', headers: { 'cache-control': 'no-store' } });
  expect(page.headers['content-security-policy']).toMatch(/^default-src 'none';.*frame-ancestors 'none'/);
  expect(page.headers['content-security-policy']).not.toMatch(/unsafe|\*|:/);
  expect((await get('/assets/index-1.js')).headers).toMatchObject({
    'content-type': expect.stringContaining('javascript'),
    'cache-control': expect.stringContaining('immutable'),
    'x-content-type-options': 'nosniff',
  });
});

test('only assets are served, and the API still needs a token', async () => {
  const { get, build } = await serveFolder();
  build();
  for (const path of ['/assets/', '/assets/old.js', '/private.txt', '/assets/..%2fprivate.txt', '/assets/%00']) {
    const { status, headers } = await get(path);
    expect([400, 403, 404], path).toContain(status);
    expect(headers['content-type'], path).toContain('problem+json');
  }
  expect((await get('/v1/pools')).status).toBe(401);
});

test('a code gives the token once, and only until it expires', async () => {
  const { service, clock, newCode, signIn } = await serveFolder();
  const [code, late] = [newCode(), newCode()];
  clock.time = CODE_MINUTES * 60_000 - 1;
  const answers = await Promise.all(Array.from({ length: 5 }, () => signIn({ code })));
  expect(answers.map(({ status }) => status).sort()).toEqual([200, 401, 401, 401, 401]);
  expect(answers.find(({ status }) => status === 200)).toMatchObject({
    body: { token: service.token },
    headers: { 'cache-control': 'no-store' },
  });
  clock.time++;
  for (const refused of [late, '', service.token]) expect((await signIn({ code: refused })).status).toBe(401);
  for (const body of [undefined, 'null', [], { code: 7 }]) expect((await signIn(body)).status).toBe(400);
  for (const secret of [code, late, service.token]) expect(service.output()).not.toContain(secret);
});

test('a terminal is given a code only when there is no configuration file, and the token never is', async () => {
  async function greeting(...args: string[]) {
    const dir = mkdtempSync(join(tmpdir(), 'muster-link-'));
    const [listen, grpcListen] = ['127.0.0.1:0', '127.0.0.1:0'];
    const pools = { one: { maxNodes: 1, machines: [{ provisioner: 'local', type: 'process' }] } };
    const config = {
      cluster: 'test',
      server: { listen, grpcListen },
      provisioners: { local: { cloud: 'local' } },
      pools,
    };
    writeFileSync(join(dir, 'given.yaml'), JSON.stringify(config));
    const env = {
      ...process.env,
      MUSTER_LISTEN: listen,
      MUSTER_GRPC_LISTEN: grpcListen,
      NODE_OPTIONS: '--import=data:text/javascript,process.stderr.isTTY=true',
    };
    const { child, seen, exited } = spawnCli(['serve', ...args], dir, env);
    onTestFinished(async () => {
      child.kill('SIGKILL');
      await exited;
      rmSync(dir, { recursive: true });
    });
    await waitFor('the greeting', () => seen.stderr.includes('Ctrl-C') || child.exitCode !== null);
    const token = readFileSync(join(dir, '.muster/admin-token'), 'utf8').trim();
    expect(seen.stderr).not.toContain(token);
    return { text: seen.stderr, token };
  }
  const [bare, configured] = await Promise.all([greeting(), greeting('--config', 'given.yaml')]);
  const [, url, code] = /(http:\S+)\/#code=(\w+)/.exec(bare.text) ?? [];
  expect((await send(`${url}/sign-in`, 'POST', { code })).body).toEqual({ token: bare.token });
  expect(configured.text).toMatch(/dashboard is at http:\S+\/\n/);
  expect(configured.text).not.toContain('code=');
});
