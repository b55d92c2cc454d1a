import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { behindProxy, useProxy } from '../support/proxy.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';

const [FIRST, ROTATED] = ['canary-first-91c4', 'canary-rotated-5be1'];
const FILE = { file: 'secret' };

/** The service in real time, and a server without tasks that notes how each listing signs in. */
async function start(auth: object | undefined, route = (url: string) => url) {
  const seen: (string | undefined)[] = [];
  const server = createServer(({ headers }, response) => {
    seen.push(headers.authorization);
    response.end('{}');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const url = route(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  const cpu = { maxNodes: 1, bootstrap: { busyCheck: 'false' }, machines: [{ provisioner: 'here', type: 'process' }] };
  const config = {
    provisioners: { here: { cloud: 'local' } },
    pools: { cpu },
    tes: { funnel: { url, auth, poll: '100ms' } },
  };
  const service = await startInProcess({ config, files: { secret: FIRST } });
  onTestFinished(() => service.dispose());
  await waitFor('a listing', () => seen.length);
  return { service, seen, url, file: join(service.dir, FILE.file) };
}

it.each([
  ['token', { token: FILE }, `Bearer ${ROTATED}`],
  ['password', { username: 'muster', password: FILE }, `Basic ${btoa(`muster:${ROTATED}`)}`],
])('picks up a rotated %s without a reload, and scrubs it', async (_, auth, header) => {
  const { service, seen, file } = await start(auth);
  writeFileSync(file, ROTATED);
  await waitFor('the new value', () => seen.includes(header));
  expect(service.muster.host.configs.scrub(`with ${ROTATED}`)).toBe('with ********');
});

it('keeps the last token while its file is missing', async () => {
  const { seen, file } = await start({ token: FILE });
  writeFileSync(file, ROTATED);
  await waitFor('the new token', () => seen.includes(`Bearer ${ROTATED}`));
  rmSync(file);
  seen.length = 0;
  // A poll asks for five states, so these span more than one.
  await waitFor('more polls', () => seen.length > 10);
  expect(new Set(seen)).toEqual(new Set([`Bearer ${ROTATED}`]));
});

it('lists tasks through the proxy', async () => {
  const proxy = await useProxy();
  const { url } = await start(undefined, behindProxy);
  expect(proxy.seen).toContain(new URL(url).host);
});
