import { utimesSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, expect, it, onTestFinished } from 'vitest';
import { renderUserData } from '../../src/bootstrap/render.js';
import { ssh } from '../../src/clouds/ssh/definition.js';
import { connect, describeContract, drive, failureOf } from '../contract/suite.js';
import { inputFor, type Setup } from '../support/bootstrap.js';
import { type KeyFiles, makeKey, type OwnHost, sshProvisioner, startHost } from '../support/sshd.js';
import { makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';

const CANARY = 'canary-8e41b6d09a';
const CLAIM = 'var/lib/muster-host/claim';
const PACE = { timeoutMs: 90_000 };

let login: KeyFiles;
let first: OwnHost;
let second: OwnHost;

beforeAll(async () => {
  login = await makeKey();
  [first, second] = await Promise.all([startHost(login), startHost(login, { keyType: 'ecdsa' })]);
});
afterAll(() => Promise.all([first?.dispose(), second?.dispose()]));
afterEach(() => {
  for (const host of [first, second]) {
    Object.assign(host, { cable: 'plugged', alter: undefined });
    host.powerOn();
  }
});

function open(hosts: object[] = [first.entry, second.entry], more: object = {}, key = login.private) {
  const provisioner = sshProvisioner(hosts, more);
  return connect(ssh, { provisioner, type: 'host', env: { SSH_KEY: key }, close: async () => {} });
}

/** A driver that launches the real bootstrap, inline. */
async function start(harness: ReturnType<typeof open>, { bootstrap, ...setup }: Setup = {}) {
  const driver = await drive(await harness, PACE);
  driver.userData = renderUserData(inputFor({ ...setup, cloud: 'ssh', bootstrap: { mode: 'inline', ...bootstrap } }));
  return driver;
}

describeContract('ssh', {
  can: { replay: 'while-alive', catalog: true, console: true, check: true },
  userData: renderUserData(inputFor({ cloud: 'ssh', bootstrap: { mode: 'inline' } })),
  open: () => open(),
  ...PACE,
});

const SNAPSHOT = `uname -n; sort /etc/fstab; grep /mnt /proc/mounts; systemctl list-units --all --plain --no-legend 'muster-*'
  find /etc/ssl /etc/systemd /etc/motd /etc/worker.conf /etc/hostname /etc/fstab.* /usr/local /mnt /run/muster* /var/lib/muster-node ! -type d ! -name '*.[0-9]' -exec cksum {} + | sort`;

it('configures, survives restarts, gives back all that it took, and configures again', async () => {
  first.write('etc/motd', "The owner's\n");
  first.write('../local/share/ca-certificates/owner.crt', (await makeCa("The owner's CA")).cert);
  await first.run('update-ca-certificates');
  const before = await first.run(SNAPSHOT);
  const driver = await start(open([first.entry]), {
    secrets: { DEPOT: CANARY, CA: (await makeCa()).cert },
    provisioner: { sharedFs: { uri: 'scratch', type: 'tmpfs', opts: 'size=1m' } },
    bootstrap: {
      caBundle: { env: 'CA' },
      credentials: { depot: { env: 'DEPOT' } },
      env: { GREETING: "it's é" },
      files: ['/etc/motd', '/etc/worker.conf'].map((path) => ({ path, content: 'ours' })),
      steps: [
        { name: 'driver', run: 'cat /proc/[0-9]*/cmdline >/root/commands || :', reboot: true },
        { name: 'worker', run: 'echo "up $(wc -c <"$MUSTER_CREDENTIALS/depot")" >>/root/order' },
      ],
      teardown: [
        { name: 'stop', run: 'echo "stop $GREETING $MUSTER_NODE_NAME" >>/root/order', reboot: true },
        { name: 'wipe', run: 'mountpoint -q "$MUSTER_SHARED_FS" && echo wipe >>/root/order' },
      ],
    },
  });

  // The host goes down between its reservation and its configuration, and Muster restarts too.
  const request = driver.prepare(driver.spec());
  const reserved = await driver.send(request);
  if (reserved.kind !== 'working') throw new Error(`The launch is ${reserved.kind}`);
  await first.shutDown();
  await driver.restart();
  expect(await driver.provider.follow(request, reserved.handle, driver.call)).toMatchObject({ kind: 'working' });
  first.powerOn();
  const [{ id = '', ref = '' } = {}] = (await driver.follow(request, reserved)).instances ?? [];
  expect(await driver.running(ref)).toMatchObject({ address: '127.0.0.1' });
  expect(first.shutdowns()).toBe(2);
  expect(await first.run(SNAPSHOT)).toMatch(/scratch \/mnt\/shared.*muster-boot.*muster-1\.crt/s);
  expect(await first.run(`grep -rl ${CANARY} /etc /root /run /tmp /var; echo searched`)).toBe('searched\n');

  first.holdOff();
  const remove = async () => (await driver.provider.remove([ref], driver.call)).get(ref);
  const answers = new Set();
  await waitFor("the teardown's reboot", async () => answers.add(await remove()) && first.shutdowns() === 3);
  answers.add(await remove());
  expect([...answers]).toEqual(['going']);
  expect(first.read('root/order')).not.toContain('wipe');
  first.powerOn();
  await driver.removeAll([ref]);
  expect(first.read('root/order')).toBe(`up ${CANARY.length}\nstop it's é cpu-inline\nwipe\n`);
  expect(await first.run(SNAPSHOT)).toBe(before);

  driver.userData = renderUserData(
    inputFor({
      cloud: 'ssh',
      bootstrap: { mode: 'inline', steps: [{ name: 'again', run: 'echo again >/root/order' }] },
    }),
  );
  const [next] = await driver.launch();
  await driver.running(next.ref);
  expect([next.id === id, first.read('root/order')]).toEqual([false, 'again\n']);
  // The last node's ref can't touch this one.
  expect([await remove(), await driver.stateOf(next.ref)]).toEqual(['gone', 'running']);
});

it("mounts the share over a host's own volume, and uncovers that again", async () => {
  const top = 'findmnt -no SOURCE /mnt/shared | tail -n 1';
  await first.run('mkdir -p /mnt/shared && mount -t tmpfs own-volume /mnt/shared');
  onTestFinished(async () => void (await first.run('umount /mnt/shared; rmdir /mnt/shared')));
  const driver = await start(open([first.entry]), {
    provisioner: { sharedFs: { uri: 'scratch', type: 'tmpfs', opts: 'size=1m' } },
  });
  const [{ ref }] = await driver.launch();
  await driver.running(ref);
  expect(await first.run(top)).toBe('scratch\n');
  await driver.removeAll([ref]);
  expect(await first.run(top)).toBe('own-volume\n');
});

it('gives each host to one of the launches that replicas race with', async () => {
  const replicas = await Promise.all([1, 2, 3, 4].map(() => start(open())));
  const outcomes = await Promise.all(replicas.map((driver) => driver.attempt(driver.prepare(driver.spec()))));
  const addresses = outcomes.flatMap(({ instances = [] }) => instances.map(({ ref }) => ref.split('/')[0]));
  expect(addresses.sort()).toEqual([first.entry.address, second.entry.address].sort());
  const refusal = { shortfall: { kind: 'capacity', message: 'No host of type host is free (2 of 2 in use)' } };
  expect(outcomes.filter(({ instances }) => !instances?.length)).toMatchObject([refusal, refusal]);
});

it('uses the other hosts while one is out of reach, and calls nothing on that one gone', async () => {
  const driver = await start(open(undefined, { rebootTimeout: '1ms' }));
  const [{ ref }] = await driver.launch();
  first.cable = 'cut';
  const [other] = await driver.launch();
  expect(await driver.list()).toMatchObject([{ id: other.id }]);
  expect([...(await driver.provider.describe([ref, other.ref], driver.call)).keys()]).toEqual([other.ref]);
  expect((await driver.provider.remove([ref], driver.call)).get(ref)).toMatchObject({ code: 'Unreachable' });
  expect(await driver.attempt(driver.prepare(driver.spec()))).toMatchObject({
    shortfall: { kind: 'capacity', message: expect.stringContaining(`${first.entry.address} can't be reached`) },
  });
  second.cable = 'cut';
  await waitFor('the listing to fail', () => failureOf(driver.list()));
});

it('keeps a launch on the host that it may have configured', async () => {
  const driver = await start(open(undefined, { rebootTimeout: '1ms' }));
  const request = driver.prepare(driver.spec());
  const reserved = await driver.send(request);
  first.cable = 'cut';
  expect(await driver.follow(request, reserved)).toMatchObject({
    instances: [{ state: 'starting', ref: expect.stringContaining(first.entry.address) }],
  });
  expect(second.has(CLAIM)).toBe(false);
});

it('lets an unused reservation lapse, and then configures nothing for it', async () => {
  const driver = await start(open([first.entry]));
  const request = driver.prepare(driver.spec());
  const reserved = await driver.send(request);
  expect(await driver.list()).toEqual([]);
  utimesSync(first.path(`${CLAIM}/record`), 0, 0);
  const [{ id }] = await driver.launch();
  expect(await driver.follow(request, reserved)).toMatchObject({ kind: 'done', instances: [] });
  expect(await driver.list()).toMatchObject([{ id }]);
});

it('tells of a failed boot, keeps a host whose teardown fails, and then prefers another', async () => {
  const driver = await start(open(), {
    bootstrap: {
      steps: [{ name: 'install', run: 'exit 3' }],
      teardown: [{ name: 'wipe', run: 'test -e /root/mended || exit 4' }],
    },
  });
  const [{ ref }] = await driver.launch();
  await waitFor('the failure', async () => (await driver.stateOf(ref)) === 'failed');
  expect(await driver.describe(ref)).toMatchObject({
    error: { message: expect.stringContaining('failed at install') },
  });
  const error = await waitFor('the error', async () => {
    const answer = (await driver.provider.remove([ref], driver.call)).get(ref);
    return answer !== 'going' && answer;
  });
  expect(error).toMatchObject({ message: expect.stringContaining('step "wipe" failed with exit code 4') });
  first.write('root/mended', '');
  await driver.removeAll([ref]);
  second.write('root/mended', '');
  expect((await driver.launch())[0].ref).toContain(second.entry.address);
});

it('ends what a node left running on a host without systemd', async () => {
  // The scripts know systemd by this folder.
  await first.run('mv /run/systemd/system /run/systemd/hidden');
  onTestFinished(async () => void (await first.run('mv /run/systemd/hidden /run/systemd/system')));
  const steps = [{ name: 'worker', run: 'sleep 600 & echo $! >/root/worker' }];
  const driver = await start(open([first.entry]), { bootstrap: { steps } });
  const [{ ref }] = await driver.launch();
  await driver.running(ref);
  const worker = () => first.run('cat "/proc/$(cat /root/worker)/cmdline"');
  expect(await worker()).toContain('sleep');
  await driver.removeAll([ref]);
  expect([await worker(), first.has('var/lib/muster-node')]).toEqual(['', false]);
});

it('does not take a host that has a node of unknown origin', async () => {
  const driver = await start(open([first.entry]));
  first.write('var/lib/muster-node/installed', 'other');
  const outcome = await driver.attempt(driver.prepare(driver.spec()));
  await first.run('rm -r /var/lib/muster-node');
  expect(outcome).toMatchObject({ shortfall: { message: expect.stringContaining('is not clean') } });
});

it.each<[string, () => ReturnType<typeof open>]>([
  ['does not have the pinned host key', () => open([{ ...first.entry, hostKey: login.public }])],
  ['does not have the pinned host key', () => open([{ ...first.entry, hostKey: second.entry.hostKey }])],
  ['refuses the key for root', async () => open([first.entry], {}, (await makeKey()).private)],
  [
    'does not offer strict key exchange',
    () => {
      first.alter = (chunk) => Buffer.from(chunk.toString('latin1').replace('kex-strict-s', 'kex-unused-s'), 'latin1');
      return open([first.entry]);
    },
  ],
  [
    'no answer within 200ms',
    () => {
      first.cable = 'silent';
      return open([first.entry], { connectTimeout: '200ms' });
    },
  ],
])('claims nothing where it finds: %s', async (cause, harness) => {
  const opened = await harness();
  const provider = await opened.load();
  const driver = await start(open([second.entry]));
  const message = expect.stringContaining(cause);
  const outcome = await provider.launch(driver.prepare(driver.spec()), driver.call);
  expect(outcome).toMatchObject({ instances: [], shortfall: { message } });
  expect(await provider.check?.([], driver.call)).toMatchObject([{ ok: false, detail: message }]);
  expect(first.has(CLAIM)).toBe(false);
  await opened.close();
});
