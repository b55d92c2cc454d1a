import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { startInProcess } from '../support/service.js';
import { makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';

const [FIRST, ROTATED] = ['canary-first-91c4', 'canary-rotated-5be1'];

/** The service in real time, and the API server of an empty cluster. */
async function start() {
  const ca = await makeCa();
  /** `watches` has the token of each open watch. */
  const api = { token: FIRST, watches: new Map<object, string>() };
  const server = createServer(await ca.server(), ({ url = '', headers }, response) => {
    if (headers.authorization !== `Bearer ${api.token}`) return response.writeHead(401).end();
    if (!url.includes('watch=true')) return response.end('{"items":[],"metadata":{"resourceVersion":"1"}}');
    api.watches.set(response, api.token);
    response.on('close', () => api.watches.delete(response)).flushHeaders();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const cluster = {
    server: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    'certificate-authority-data': btoa(ca.cert),
  };
  const kubeconfig = (token: string) =>
    JSON.stringify({
      'current-context': 'test',
      clusters: [{ name: 'test', cluster }],
      users: [{ name: 'test', user: { token } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    });
  const config = {
    timing: { poll: '250ms' },
    kubernetes: { kubeconfig: 'kubeconfig' },
    provisioners: { here: { cloud: 'local' } },
    pools: { cpu: { maxNodes: 1, busyFrom: 'kubernetes', machines: [{ provisioner: 'here', type: 'process' }] } },
  };
  const service = await startInProcess({ config, files: { kubeconfig: kubeconfig(FIRST) } });
  onTestFinished(() => service.dispose());
  /** One watch of Nodes and one of pods, and no other. */
  const watchedWith = (token: string) =>
    waitFor(`watches with ${token}`, () => [...api.watches.values()].join() === `${token},${token}`);
  await watchedWith(FIRST);
  const write = (text: string) => writeFileSync(join(service.dir, 'kubeconfig'), text);
  return { service, api, kubeconfig, write, watchedWith };
}

it('picks up a rotated kubeconfig without a reload, and scrubs its token', async () => {
  const { service, api, kubeconfig, write, watchedWith } = await start();
  api.token = ROTATED;
  write(kubeconfig(ROTATED));
  await watchedWith(ROTATED);
  expect(service.muster.host.configs.scrub(`with ${ROTATED}`)).toBe('with ********');
});

it('keeps its connection while the kubeconfig is half-written', async () => {
  const { service, api, kubeconfig, write, watchedWith } = await start();
  const before = [...api.watches.keys()];
  write(kubeconfig(ROTATED).slice(0, -20));
  await waitFor('a warning', () => service.output().includes('does not hold a valid kubeconfig'));
  expect(before.map((watch) => api.watches.has(watch))).toEqual([true, true]);
  expect(service.output()).not.toContain(ROTATED);

  api.token = ROTATED;
  write(kubeconfig(ROTATED));
  await watchedWith(ROTATED);
});
