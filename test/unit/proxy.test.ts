import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { KubeConfig } from '@kubernetes/client-node';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { createTransport } from '../../src/client/transport.js';
import { aws } from '../../src/clouds/aws/definition.js';
import { azure } from '../../src/clouds/azure/definition.js';
import { exchange } from '../../src/clouds/kit/http.js';
import type { Core } from '../../src/fleet/core.js';
import { KubeClient } from '../../src/integrations/kubernetes/watcher/client.js';
import { post } from '../../src/integrations/notifications/post.js';
import { systemClock } from '../../src/runtime/clock.js';
import { proxyFor } from '../../src/runtime/proxy-choice.js';
import { runDoctor } from '../../src/setup/doctor.js';
import { drive } from '../contract/driver.js';
import { connect } from '../contract/harness.js';
import { SERVICE_PRINCIPAL, startAzure } from '../fakes/azure.js';
import { startEc2 } from '../fakes/ec2.js';
import { folderWith } from '../support/cli.js';
import { behindProxy, useProxy } from '../support/proxy.js';
import { makeCa } from '../support/tls.js';

const PROXY = 'http://proxy.test:3128/';

/** Answers with the request's body. Given a name, it serves TLS under that name. */
async function echo(name?: string) {
  const authority = await makeCa();
  const listener: RequestListener = async (request, response) =>
    response.end(JSON.stringify({ got: await text(request) }));
  const server = name ? createTlsServer(await authority.server(name), listener) : createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { port: (server.address() as AddressInfo).port, ca: authority.cert };
}

const notify = (url: string, ca?: string) =>
  post({ url, ca, headers: {}, body: Buffer.from('hi'), timeout: 60_000 }, systemClock, new AbortController().signal);

describe('the choice of a proxy', () => {
  it.each([
    ['https://a.test', { HTTPS_PROXY: PROXY }, PROXY],
    ['https://a.test', { https_proxy: PROXY, HTTPS_PROXY: 'http://other.test' }, PROXY],
    ['https://a.test', { https_proxy: '', HTTPS_PROXY: 'proxy.test:3128' }, PROXY],
    ['https://a.test', { HTTP_PROXY: PROXY }, undefined],
    ['http://a.test', { http_proxy: PROXY }, PROXY],
    ['http://a.test', { HTTPS_PROXY: PROXY }, undefined],
    ['https://a.test', { ALL_PROXY: PROXY }, PROXY],
    ['https://a.test', { ALL_PROXY: 'socks5://proxy.test' }, undefined],
  ])('for %s under %j is %s', (url, env, expected) => {
    expect(proxyFor(url, env)?.href).toBe(expected);
  });

  it.each([
    ['*', 'a.test', true],
    ['a.test', 'b.a.test', true],
    ['.A.test', 'a.test', true],
    ['x.test, *.a.test', 'b.a.test.', true],
    ['a.test', 'ba.test', false],
    ['a.test:443', 'a.test', true],
    ['a.test:8443', 'a.test', false],
    ['10.96.0.0/12', '10.100.0.1', true],
    ['10.96.0.0/12', '10.112.0.1', false],
    ['10.0.0.0/', '192.0.2.1', false],
    ['10.0.0.0/99', '10.0.0.0', false],
    ['0.1', '10.0.0.1', false],
    ['2001:db8::/32', '[2001:db8::1]', true],
    ['[2001:db8::1]:443', '[2001:db8::1]', true],
  ])('under no_proxy=%s goes directly to %s: %s', (no_proxy, host, direct) => {
    expect(proxyFor(`https://${host}`, { HTTPS_PROXY: PROXY, no_proxy })?.href).toBe(direct ? undefined : PROXY);
  });

  it.each([
    'localhost',
    '127.0.0.2',
    '[::1]',
    '169.254.169.254',
    '169.254.170.2',
    '[fd00:ec2::254]',
    '168.63.129.16',
    'metadata.google.internal.',
  ])('is none for %s', (host) => {
    expect(proxyFor(`http://${host}/`, { HTTP_PROXY: PROXY })).toBeUndefined();
  });

  it('names a variable that is no http address, without its password', () => {
    expect(() => proxyFor('https://a.test', { HTTPS_PROXY: 'socks5://me:hunter2@proxy.test' })).toThrow(
      /^HTTPS_PROXY must be an http or https address, such as \S+$/,
    );
  });
});

describe('behind a proxy', () => {
  it("a cloud's plain request logs in to it, and keeps its body", async () => {
    await useProxy({ login: 'me:p@ss' });
    const { text } = await exchange(`http://cloud.test:${(await echo()).port}/`, { method: 'POST', body: 'hi' });
    expect(text).toBe('{"got":"hi"}');
  });

  it.each([
    [403, 'it answered 403'],
    [0, 'it hung up'],
  ])("a cloud's request says that the proxy refused its tunnel (%i)", async (status, cause) => {
    const proxy = await useProxy();
    proxy.refusal = status;
    await expect(exchange('https://cloud.test/', {})).rejects.toMatchObject({
      code: 'ProxyFailed',
      message: expect.stringContaining(`opened no tunnel to cloud.test: ${cause}`),
    });
  });

  it.each(['hooks.test', '192.0.2.7'])('a notification reaches %s under its private CA', async (host) => {
    await useProxy({ login: 'me:p@ss' });
    const { port, ca } = await echo(host);
    expect(await notify(`https://${host}:${port}/`, ca)).toMatchObject({ status: 200 });
  });

  it("a certificate for the proxy's own address is not taken for the server's", async () => {
    await useProxy();
    const { port, ca } = await echo('127.0.0.1');
    await expect(notify(`https://192.0.2.7:${port}/`, ca)).rejects.toThrow(/does not match/);
  });

  it('loopback is called directly', async () => {
    const proxy = await useProxy();
    const { port, ca } = await echo('127.0.0.1');
    await notify(`https://127.0.0.1:${port}/`, ca);
    await exchange(`http://127.0.0.1:${(await echo()).port}/`, {});
    expect(proxy.seen).toEqual([]);
  });

  it.each(['http', 'https'])('the client calls twice over %s', async (scheme) => {
    await useProxy();
    const { port, ca } = await echo(scheme === 'https' ? 'muster.test' : undefined);
    const transport = createTransport({ url: `${scheme}://muster.test:${port}`, token: 't', tls: { ca } }, systemClock);
    onTestFinished(() => transport.close());
    for (const body of ['one', 'two']) {
      expect(await transport.json({ method: 'POST', path: '/', headers: {}, body }, 60_000)).toEqual({ got: body });
    }
  });

  it("Kubernetes' API server is reached under the kubeconfig's CA and server name", async () => {
    await useProxy();
    const { port, ca } = await echo('kubernetes');
    const kubeConfig = new KubeConfig();
    const cluster = { name: 'c', server: `https://192.0.2.7:${port}`, caData: btoa(ca), tlsServerName: 'kubernetes' };
    kubeConfig.loadFromClusterAndUser({ ...cluster, skipTLSVerify: false }, { name: 'u', token: 't' });
    const core = { clock: systemClock, configs: { latest: { config: { timing: { callTimeout: 60_000 } } } } } as Core;
    const client = new KubeClient(kubeConfig, core, new AbortController().signal);
    expect(await client.call('POST', '/api', {})).toEqual({ got: '{}' });
  });

  it('doctor tries publicUrl, whose name only the proxy knows', async () => {
    const proxy = await useProxy();
    const { port, ca } = await echo('muster.test');
    const document = {
      server: { listen: `127.0.0.1:${port}`, publicUrl: `https://muster.test:${port}` },
      bootstrap: { caBundle: 'ca' },
      provisioners: { here: { cloud: 'local' } },
      pools: { cpu: { maxNodes: 1, machines: [{ provisioner: 'here', type: 'process' }] } },
    };
    const cwd = folderWith({ 'muster.yaml': JSON.stringify(document), ca });
    const checks = await runDoctor(join(cwd, 'muster.yaml'), { cwd, env: {} });
    expect(checks.filter(({ name }) => name === 'server.publicUrl')).toMatchObject([
      { ok: true, detail: expect.stringContaining('answers from this machine') },
    ]);
    expect(proxy.seen).toEqual([`muster.test:${port}`]);
  });

  it('AWS launches', async () => {
    await useProxy();
    const ec2 = await startEc2();
    const driver = await drive(await connect(aws, ec2, { provisioner: { endpoint: behindProxy(ec2.url) } }));
    await driver.launch(driver.spec(1));
    expect(ec2.model.liveCount()).toBe(1);
  });

  async function openAzure() {
    const fake = await startAzure();
    const provisioner = { endpoint: behindProxy(String(fake.provisioner.endpoint)), auth: SERVICE_PRINCIPAL };
    return { fake, driver: await drive(await connect(azure, fake, { provisioner })) };
  }

  it('Azure signs in and reads prices, where the variable has no scheme', async () => {
    const proxy = await useProxy();
    vi.stubEnv('HTTPS_PROXY', proxy.url.replace('http://', ''));
    const { driver } = await openAzure();
    const offers = await driver.specs();
    expect(offers?.[0]?.costPerHour).toBeGreaterThan(0);
  });

  it('a launch whose tunnel is refused is known to have made nothing', async () => {
    const proxy = await useProxy();
    proxy.refusal = 503;
    const provisioner = { endpoint: 'https://cloud.test' };
    const driver = await drive(await connect(aws, await startEc2(), { provisioner }));
    expect(await driver.send(driver.prepare(driver.spec(1)))).toMatchObject({
      kind: 'done',
      shortfall: { code: 'ProxyFailed' },
    });
  });
});
