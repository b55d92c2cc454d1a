import { readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { listen } from '../fakes/node-protocol.js';
import { realPowerShell, WindowsBox } from '../support/powershell.js';
import { requirePrograms } from '../support/programs.js';
import { type InProcessService, startInProcess } from '../support/service.js';
import { type KeyFiles, makeKey, type OwnHost, sshProvisioner, startHost } from '../support/sshd.js';
import { makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';

const CANARY = 'canary-27c5e0a1bd';
const PATIENCE_MS = 240_000;

interface Node {
  id: string;
  state: string;
  provisioner: string;
  drifted?: boolean;
}

let login: KeyFiles;
let host: OwnHost;

beforeAll(async () => {
  requirePrograms('pwsh');
  login = await makeKey('rsa', 'open sesame');
  const owner = await makeKey();
  const readOnly = [dirname(dirname(realPowerShell()))];
  host = await startHost({ ...owner, public: owner.public + login.public }, { keyType: 'rsa', readOnly });
});
afterAll(() => host?.dispose());

function provisionerOf(hosts: object[]) {
  return sshProvisioner(hosts, { auth: { privateKey: { env: 'SSH_KEY' }, passphrase: { env: 'PASSPHRASE' } } });
}

async function serve(config: object, env: object = {}) {
  const service = await startInProcess({
    config,
    env: { SSH_KEY: login.private, PASSPHRASE: 'open sesame', DEPOT: CANARY, ...env },
  });
  onTestFinished(async ({ task }) => {
    if (task.result?.state === 'fail') console.error(service.output());
    await service.dispose();
  });
  await host.wireTo(service.url);
  const nodes = async (): Promise<Node[]> => (await service.request('GET', '/v1/nodes')).body.nodes;
  const until = (what: string, holds: (list: Node[]) => boolean) =>
    waitFor(what, () => nodes().then((list) => holds(list) && list), PATIENCE_MS);
  return { service, nodes, until };
}

async function reload(service: InProcessService) {
  expect(await service.request('POST', '/v1/config/reload')).toMatchObject({ status: 200 });
}

const registered = (list: Node[]) => list.filter(({ state }) => state === 'registered');
const complaints = (log: string) => log.split('\n').filter((line) => /"level":("warn"|"error"|[4-6]0)/.test(line));

it('fills its own host first, bursts, and upgrades both kinds within one budget', async () => {
  // It takes connections, and speaks no SSH.
  const dead = { address: await listen(() => {}), hostKey: host.entry.hostKey };
  const configWith = (version: string) => ({
    timing: { heartbeat: '500ms', poll: '1s', bench: '1s' },
    provisioners: { own: provisionerOf([dead, host.entry]), cloud: { cloud: 'local', maxNodes: 2 } },
    pools: {
      cpu: {
        maxNodes: 3,
        onDrift: 'replace',
        disruptionBudget: 1,
        machines: [
          { provisioner: 'own', type: 'host' },
          { provisioner: 'cloud', type: 'process' },
        ],
        bootstrap: {
          credentials: { depot: { env: 'DEPOT' } },
          steps: [
            { name: 'install', run: `cat "$MUSTER_CREDENTIALS/depot"\necho ${version} >>versions\n`, reboot: true },
          ],
          teardown: [{ name: 'remove', run: 'echo removed >>versions' }],
        },
      },
    },
  });
  const { service, nodes, until } = await serve(configWith('one'));

  await service.request('POST', '/v1/pools/cpu/scale', { count: 1 });
  expect(await until('the first node', (list) => registered(list).length === 1)).toMatchObject([
    { provisioner: 'own' },
  ]);
  await service.request('POST', '/v1/pools/cpu/scale', { count: 2 });
  const old = await until('the burst', (list) => registered(list).length === 3);
  expect(old.map((node) => node.provisioner).sort()).toEqual(['cloud', 'cloud', 'own']);

  // Both the file's own line ends and those inside a step change.
  const withCrLf = configWith('one');
  for (const step of withCrLf.pools.cpu.bootstrap.steps) step.run = step.run.replaceAll('\n', '\r\n');
  service.rewriteConfig(withCrLf);
  writeFileSync(service.configFile, readFileSync(service.configFile, 'utf8').replaceAll('\n', '\r\n'));
  await reload(service);
  await host.shutDown();
  host.powerOn();
  await host.up();
  expect(await nodes()).toMatchObject(old.map(({ id }) => ({ id, state: 'registered' })));
  expect((await nodes()).filter((node) => node.drifted)).toEqual([]);

  service.rewriteConfig(configWith('two'));
  await reload(service);
  let fewest = 3;
  await until('the upgrade', (list) => {
    fewest = Math.min(fewest, registered(list).length);
    return registered(list).filter(({ id }) => !old.some((node) => node.id === id)).length === 3;
  });
  expect(fewest).toBe(2);
  expect(host.read('versions')).toBe('one\nremoved\ntwo\n');

  await service.request('PUT', '/v1/pools/cpu/size', { desired: 0 });
  await until('the end', (list) => !list.length);
  expect([host.has('var/lib/muster-node'), host.has('var/lib/muster-host/claim')]).toEqual([false, false]);
  expect(await host.run(`grep -rl ${CANARY} /etc /root /run /tmp /var; echo searched`)).toBe('searched\n');
  expect(service.output() + host.console()).not.toContain(CANARY);
  expect(service.output()).toContain('"level"');
  expect(complaints(service.output())).toEqual([]);
});

it('configures a Windows host, and gives it back across a reboot', async () => {
  const box = new WindowsBox(host.path('box'));
  onTestFinished(({ task }) => {
    if (task.result?.state === 'fail') console.error(box.logs());
  });
  box.write('windows/shares/__files_team/hello', 'shared');
  box.write('C:/worker.conf', "The owner's");
  const variables = Object.entries(box.env).map(([name, value]) => `'${name}=${value.replaceAll(box.root, '/box')}'`);
  const inBox = `env ${variables.join(' ')}`;
  host.write('../local/bin/powershell.exe', `#!/bin/sh\nexec ${inBox} powershell.exe "$@"\n`, 0o755);

  const bootstrap = {
    caBundle: { env: 'CA' },
    credentials: { depot: { env: 'DEPOT' } },
    files: [{ path: 'C:\\worker.conf', content: 'ours' }],
    steps: [
      { name: 'up', run: 'Add-Content $env:SystemDrive/order (Get-Item "$env:MUSTER_CREDENTIALS/depot").Length' },
    ],
    teardown: [{ name: 'down', run: 'Add-Content $env:SystemDrive/order down', reboot: true }],
  };
  const sharedFs = { uri: '//files/team', type: 'cifs', opts: 'username=ci,credentials=depot' };
  const { service, until } = await serve(
    {
      provisioners: { own: provisionerOf([{ ...host.entry, os: 'windows', user: 'root' }]) },
      pools: {
        win: { os: 'windows', maxNodes: 1, machines: [{ provisioner: 'own', type: 'host' }], sharedFs, bootstrap },
      },
    },
    { CA: (await makeCa()).cert },
  );
  const installed = () => host.run('cd /box; ls windows/roots/* windows/mappings/* windows/tasks/* C:/mnt/*/*');

  await service.request('POST', '/v1/pools/win/scale', { count: 1 });
  await until('the node', (list) => registered(list).length === 1);
  expect(await installed()).toMatch(/shared\/hello.*__files_team.*\.pem.*muster-node/s);
  expect(box.read('C:/worker.conf')).toBe('ours');

  await service.request('PUT', '/v1/pools/win/size', { desired: 0 });
  await waitFor("the teardown's reboot", () => box.has('windows/shutdown'), PATIENCE_MS);
  await host.shutDown();
  expect(box.has('C:/Program Files/Muster/node')).toBe(true);
  box.setFact('boots', 2);
  host.powerOn();
  await until('the end', (list) => !list.length);
  expect(box.read('C:/order')).toBe(`${CANARY.length}\ndown\n`);
  expect([await installed(), box.read('C:/worker.conf')]).toEqual(['', "The owner's"]);
  expect(await host.run('ls /box/C:/Program*/Muster')).toBe('host.lock\nlast-node.log\n');
  for (const canary of [CANARY, btoa(CANARY)]) expect(box.everything() + service.output()).not.toContain(canary);
  expect(complaints(service.output())).toEqual([]);
});
