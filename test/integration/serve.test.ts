import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { stopLocalNodes } from '../../src/clouds/local/stop-all.js';
import { deleteEveryNode } from '../../src/server/farewell.js';
import { CLI, send, spawnCli, startInProcess, startService } from '../support/service.js';
import { openEvents } from '../support/transports.js';
import { waitFor } from '../support/wait.js';

const ANY_PORTS = { ...process.env, MUSTER_LISTEN: '127.0.0.1:0', MUSTER_GRPC_LISTEN: '127.0.0.1:0' };

function emptyFolder() {
  const dir = mkdtempSync(join(tmpdir(), 'muster-serve-'));
  onTestFinished(async () => {
    await stopLocalNodes(join(dir, '.muster'));
    rmSync(dir, { recursive: true });
  });
  return dir;
}

test('SIGHUP reloads, a bad file changes nothing, and SIGTERM leaves the nodes running', async () => {
  const service = await startService();
  onTestFinished(service.dispose);
  const pool = async () => (await service.request('GET', '/v1/pools/default')).body;
  await service.request('POST', '/v1/pools/default/scale', { count: 1 });
  await waitFor('the node', async () => (await pool()).counts.registered === 1);

  const machines = [{ provisioner: 'local', type: 'process' }];
  service.rewriteConfig({ pools: { default: { maxNodes: 4, machines } } });
  service.signal('SIGHUP');
  await waitFor('the new cap', async () => (await pool()).maxNodes === 4);
  service.rewriteConfig({ pools: { default: { maxNodes: 'many', machines } } });
  service.signal('SIGHUP');
  await waitFor('the refusal', () => /reload was refused.*pools\.default\.maxNodes/.test(service.output()));
  expect((await pool()).maxNodes).toBe(4);

  const events = await openEvents(`${service.url}/v1/events`, service.token);
  expect(await service.stop()).toBe(0);
  await events.ended;
  expect(events.response.complete).toBe(true);
  const lines = service.output().trim().split('\n');
  expect(lines.map((line) => JSON.parse(line).msg).at(-1)).toBe('Muster has stopped. 1 node still runs.');
  expect(service.output()).not.toContain(service.token);
});

test('with no file, it makes private files, says what to type, and takes its nodes with it', async () => {
  const dir = emptyFolder();
  const state = (name: string) => join(dir, '.muster', name);
  const read = (name: string) => readFileSync(state(name), 'utf8').trim();
  const first = spawnCli(['serve'], dir, { ...ANY_PORTS, MUSTER_LOG_FORMAT: 'text' });
  onTestFinished(() => void first.child.kill('SIGKILL'));
  await waitFor('the greeting', () => first.seen.stderr.includes('muster scale default --add 3 --wait'));
  for (const name of ['admin-token', 'secret-key']) {
    expect(statSync(state(name)).mode & 0o777).toBe(0o600);
    expect(first.seen.stderr).not.toContain(read(name));
  }
  const token = read('admin-token');
  const pool = async () => (await send(`${read('url')}/v1/pools/default`, 'GET', undefined, { token })).body;
  await send(`${read('url')}/v1/pools/default/scale`, 'POST', { count: 2 }, { token });
  await waitFor('the nodes', async () => (await pool()).counts.registered === 2);
  first.child.kill('SIGINT');
  expect([await first.exited, first.seen.stdout, existsSync(state('url'))]).toEqual([0, '', false]);

  // As under `npm start`, where the shell in between dies of the signal and does not pass it on.
  const env = { ...ANY_PORTS, npm_lifecycle_script: 'node bin/muster.js serve' };
  const shell = spawn('sh', ['-c', '"$@"; exit', 'sh', process.execPath, CLI, 'serve'], { cwd: dir, env });
  onTestFinished(() => void shell.kill());
  const output = shell.stderr.toArray();
  expect(await waitFor('the second start', pool)).toMatchObject({
    desired: 0,
    counts: { pending: 0, registered: 0, draining: 0, terminating: 0 },
  });
  shell.kill('SIGTERM');
  await once(shell, 'exit');
  const json = (await output).join('');
  expect(json).toContain('Muster has stopped, and so have its local nodes');
  // Neither is a terminal, so each says where the token is, and holds no code that stands for it.
  for (const log of [first.seen.stderr, json]) {
    expect(log).toContain('.muster/admin-token');
    expect(log).not.toContain('code=');
  }
});

test('taking its nodes with it ends a demand for them, so that none is replaced', async () => {
  const service = await startInProcess();
  onTestFinished(service.dispose);
  const get = async (path: string) => (await service.request('GET', path)).body;
  await service.request('PUT', '/v1/demands/nightly', { tasks: [{ count: 1, cpu: 1, memory: '1Mi' }] });
  await waitFor('the node', async () => (await get('/v1/pools/default')).counts.registered === 1);
  await deleteEveryNode(service.muster);
  expect((await get('/v1/nodes?state=all')).nodes).toMatchObject([{ state: 'terminated' }]);
  expect(await get('/v1/pools/default')).toMatchObject({ desired: 0 });
});

test('taking its nodes with it gets a lost one past a pause', async () => {
  const machines = [{ provisioner: 'local', type: 'process' }];
  const service = await startInProcess({
    config: { timing: { poll: '100ms' }, pools: { default: { maxNodes: 1, machines } } },
  });
  onTestFinished(service.dispose);
  const nodes = async () => (await service.request('GET', '/v1/nodes')).body.nodes;
  await service.request('POST', '/v1/pools/default/scale', { count: 1 });
  await waitFor('the node', async () => (await nodes())[0].state === 'registered');
  await service.request('POST', '/v1/pause', {});
  const [{ instanceId }] = await nodes();
  process.kill(-Number(readFileSync(join(service.dir, '.muster/local/local', instanceId, 'pid'), 'utf8')), 'SIGKILL');
  await waitFor('its loss', async () => (await nodes())[0].state === 'terminating');
  await deleteEveryNode(service.muster);
  expect(await nodes()).toEqual([]);
});

test('a port in use is named, and a second service on one ledger is refused', async () => {
  const service = await startInProcess();
  onTestFinished(service.dispose);
  await expect(startInProcess({ config: { server: { grpcListen: service.grpcAddress } } })).rejects.toThrow(
    new RegExp(`${service.grpcAddress}: the port is in use.*server.grpcListen`),
  );
  const second = spawnCli(['serve', '--config', service.configFile], service.dir, service.env);
  expect(await second.exited).toBe(1);
  expect(second.seen.stderr).toContain('ledger.db');
  expect(readFileSync(join(service.dir, '.muster/url'), 'utf8')).toBe(`${service.url}\n`);
});
