import { writeFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { Agent, get } from 'node:https';
import { join } from 'node:path';
import type { TLSSocket } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { grpcClient, refusal } from '../support/grpc.js';
import { type ClientTls, type InProcessService, startInProcess } from '../support/service.js';
import { type Authority, makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';

const TLS = { certFile: 'cert.pem', keyFile: 'key.pem' };
const MUTUAL = { ...TLS, clientCaFile: 'clients.pem' };

async function filesOf(ca: Authority) {
  const { cert, key } = await ca.server();
  return { 'cert.pem': cert, 'key.pem': key, 'clients.pem': ca.cert };
}

async function start(ca: Authority, tls: object) {
  const service = await startInProcess({ config: { server: { tls } }, files: await filesOf(ca) });
  onTestFinished(service.dispose);
  return service;
}

function reload({ muster }: InProcessService) {
  return muster.call('reloadConfig', { name: 'test', role: 'admin' }, {});
}

function grpcOf({ grpcAddress, token }: InProcessService, tls: ClientTls) {
  const client = grpcClient(grpcAddress, token, { tls });
  onTestFinished(client.close);
  return client;
}

async function getWith(agent: Agent, { url, token }: InProcessService) {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    get(`${url}/v1/whoami`, { agent, headers: { authorization: `Bearer ${token}` } }, resolve).on('error', reject);
  });
  const socket = response.socket as TLSSocket;
  const resumed = socket.isSessionReused();
  await response.toArray();
  return { status: response.statusCode, resumed, socket };
}

test('with a client CA, only nodes and health probes may come without a certificate', async () => {
  const [ca, other] = await Promise.all([makeCa(), makeCa('Other')]);
  const service = await start(ca, MUTUAL);
  const bare = { ca: ca.cert };
  const trusted = { ...bare, ...(await ca.client()) };
  const ask = async (tls: ClientTls, path: string, body?: object) =>
    (await service.request(body ? 'POST' : 'GET', path, body, { tls })).body;

  expect((await ask(trusted, '/v1/whoami')).name).toBe('admin');
  expect((await service.request('GET', '/v1/whoami', undefined, { tls: trusted, token: null })).status).toBe(401);
  for (const path of ['/v1/whoami', '/metrics', '/openapi.json', '/nothing']) {
    expect((await ask(bare, path)).detail).toContain('No client certificate');
  }
  expect((await ask({ ...bare, ...(await other.client()) }, '/v1/whoami')).detail).toContain('not trusted');
  expect(await ask(bare, '/readyz')).toEqual({ status: 'ready' });
  expect((await ask(bare, '/v1/heartbeat', { nodeId: 'n', status: 'ready' })).detail).not.toContain('certificate');

  expect((await grpcOf(service, trusted).call('WhoAmI')).name).toBe('admin');
  expect((await refusal(grpcOf(service, bare).call('WhoAmI'))).detail).toContain('No client certificate');
  expect(await grpcOf(service, bare).call('grpc.health.v1.Health/Check')).toEqual({ status: 'SERVING' });

  for (const [tls, status] of [
    [bare, 401],
    [trusted, 200],
  ] as const) {
    const agent = new Agent(tls);
    await getWith(agent, service);
    expect(await getWith(agent, service)).toMatchObject({ status, resumed: true });
  }
});

test('a reload swaps the certificates on both ports, and a bad pair changes nothing', async () => {
  const [old, next] = await Promise.all([makeCa('Old'), makeCa('New')]);
  const service = await start(old, TLS);
  const files = await filesOf(next);
  const ready = (ca: Authority) => service.request('GET', '/readyz', undefined, { tls: { ca: ca.cert } });

  writeFileSync(join(service.dir, 'cert.pem'), files['cert.pem']);
  await expect(reload(service)).rejects.toThrow('server.tls');
  expect((await ready(old)).status).toBe(200);

  writeFileSync(join(service.dir, 'key.pem'), files['key.pem']);
  await reload(service);
  expect((await ready(next)).status).toBe(200);
  await expect(ready(old)).rejects.toThrow('certificate');
  expect((await grpcOf(service, { ca: next.cert }).call('WhoAmI')).name).toBe('admin');
});

test('a reload can start to demand client certificates, and shuts out those of a replaced CA', async () => {
  const [ca, next] = await Promise.all([makeCa(), makeCa('New')]);
  const service = await start(ca, TLS);
  service.rewriteConfig({ server: { tls: MUTUAL } });
  await reload(service);
  expect((await getWith(new Agent({ ca: ca.cert }), service)).status).toBe(401);
  const agent = new Agent({ ca: ca.cert, ...(await ca.client()), keepAlive: true });
  onTestFinished(() => agent.destroy());
  const { status, socket } = await getWith(agent, service);
  expect(status).toBe(200);

  writeFileSync(join(service.dir, 'clients.pem'), next.cert);
  await reload(service);
  await waitFor('the open connection to be closed', () => socket.destroyed, 30_000);
  expect((await getWith(agent, service)).status).toBe(401);
  expect((await getWith(new Agent({ ca: ca.cert, ...(await next.client()) }), service)).status).toBe(200);
});
