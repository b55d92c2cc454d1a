import type { Page } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { eventually, press, region, textOf, useDashboard } from '../support/dashboard.js';
import { CLIENT_SECRET, startIssuer } from '../support/issuer.js';
import { type Postgres, startPostgres } from '../support/postgres.js';
import { send } from '../support/service.js';
import { STREAMS } from '../support/streams.js';

const startSite = useDashboard();

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.dispose());

async function startReplicas(idTokenSeconds?: number) {
  const issuer = await startIssuer({ confidential: true, idTokenSeconds });
  const auth = { oidc: { ...issuer.settings, clientSecret: { env: 'CLIENT_SECRET' } } };
  const database = await postgres.createDatabase();
  const site = await startSite({ database, secretKey: { env: 'KEY' }, auth }, { KEY: 'k'.repeat(64), CLIENT_SECRET });
  const second = await site.addReplica();
  issuer.allowRedirects(`${site.url}/`, `${second.url}/`);
  site.origins.push(issuer.url);
  return { issuer, site, second, page: (await site.newPage()).page };
}

async function logIn(page: Page, link: string, user = 'ada') {
  await page.goto(link);
  await page.getByRole('button', { name: /^Continue with 127\.0\.0\.1/ }).click();
  await page.getByLabel('User').fill(user);
  await press(page, 'Log in');
}

const isLive = (page: Page) => textOf(page.getByRole('status', { name: 'Connection' })).toBe('Live');

describe('signing in at an issuer', () => {
  it.each(['site', 'second'] as const)('on the replica %s leads to the view that was asked for', async (which) => {
    const { page, ...replicas } = await startReplicas();
    const link = `${replicas[which].url}/#/orders?pool=cpu`;
    await logIn(page, link);
    await isLive(page);
    await textOf(page.getByRole('banner')).toContain('oidc:ada@example.org (admin)');
    expect(page.url()).toBe(link);
  });

  it('is finished by another replica than began it, and the audit log names the person', async () => {
    const { site, second, page } = await startReplicas();
    let finishedBySecond = 0;
    await page.route('**/sign-in/oidc/finish', async (route) => {
      const { status, text } = await send(`${second.url}/sign-in/oidc/finish`, 'POST', route.request().postData());
      finishedBySecond++;
      await route.fulfill({ status, body: text });
    });
    await logIn(page, `${site.url}/`);
    await press(page, 'Pause cpu');
    await eventually(async () => (await site.api('GET', '/audit?filter=actor=oidc:*')).events).toMatchObject([
      { actor: 'oidc:ada@example.org', pool: 'cpu' },
    ]);
    expect(finishedBySecond).toBe(1);
  });

  it.each([
    ['eve', 'oidc:eve@example.org matches none of auth.oidc.grants'],
    ['a stranger', 'access_denied'],
  ])('as %s says why it failed', async (user, cause) => {
    const { site, page } = await startReplicas();
    await logIn(page, `${site.url}/`, user);
    await textOf(page.getByRole('alert')).toContain(cause);
  });

  it("refuses the answer to someone else's sign-in", async () => {
    const { issuer, site, page } = await startReplicas();
    const theirs = await send(`${site.url}/sign-in/oidc/begin`, 'POST', { redirectUri: `${site.url}/` });
    const query = await issuer.visit(theirs.body.url);
    await page.goto(`${site.url}/`);
    await page.getByRole('button', { name: /^Continue with/ }).click();
    await page.getByLabel('User').waitFor();
    await page.goto(`${site.url}/${query}`);
    await textOf(page.getByRole('alert')).toContain('"state"');
  });

  it('gets a new token without asking, once the first has expired', async () => {
    const { issuer, site, page } = await startReplicas(8);
    await logIn(page, `${site.url}/#/nodes`);
    await eventually(async () => issuer.seen.filter((path) => path === '/token').length).toBeGreaterThan(1);
    await isLive(page);
    expect(page.url()).toBe(`${site.url}/#/nodes`);
  });

  it('says that the issuer is away, and still takes a token', async () => {
    const { issuer, site, page } = await startReplicas();
    issuer.away = true;
    await page.goto(`${site.url}/`);
    await page.getByRole('button', { name: /^Continue with/ }).click();
    await textOf(page.getByRole('alert')).toContain("Can't use the issuer");
    await page.getByLabel('Token').fill(site.token);
    await press(page, 'Sign in');
    await isLive(page);
  });
});

describe('tokens', () => {
  it.each(Object.entries(STREAMS))("revoked on one replica end another's stream over %s", async (_, open) => {
    const { site, second } = await startReplicas();
    const { token } = await site.api('POST', '/tokens', { name: 'ci', role: 'admin' });
    const { ended } = await open(second, token);
    await site.api('DELETE', '/tokens/ci');
    expect((await second.request('GET', '/v1/whoami', undefined, { token })).status).toBe(401);
    expect(await ended).not.toContain('token.revoked');
  });

  it('are issued on their page, and revoking one there signs its tab out', async () => {
    const site = await startSite();
    const page = await site.open('/tokens');
    await press(page, 'Issue a token');
    await page.getByLabel('Name').fill('nextflow');
    await page.getByLabel('Role').selectOption('scheduler');
    await page.getByLabel('Pools').fill('cpu, gpu');
    await press(page, 'Issue');
    const token = await region(page, 'New token').locator('code').innerText();
    expect(await site.api('GET', '/whoami', undefined, token)).toMatchObject({
      role: 'scheduler',
      pools: ['cpu', 'gpu'],
    });

    const theirs = await site.open('/', { as: token });
    await press(page, 'Revoke nextflow');
    await press(page, 'Revoke');
    await textOf(theirs.getByRole('alert')).toBe('Muster no longer accepts this token.');
  });
});

it("a pool's card shows its timetable's next change, in the browser's zone", async () => {
  const days = new Date(Date.now() + 3 * 86_400_000).toLocaleString('en', { weekday: 'short' });
  const schedule = [{ days, from: '08:00', to: '18:00', minNodes: 2 }];
  const machines = [{ provisioner: 'east', type: 'c6i.large', costPerHour: 0.25 }];
  const site = await startSite({ timeZone: 'Asia/Tokyo', pools: { cpu: { maxNodes: 5, schedule, machines } } });
  const page = await site.open('/', { timezoneId: 'UTC' });
  await textOf(region(page, 'cpu')).toMatch(/Next change: .* 11:00:00\sPM, minNodes from 0 to 2/);
});
