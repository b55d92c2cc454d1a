import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import type { NodeView } from '../../src/client/index.js';
import { requirePrograms } from '../support/programs.js';
import { waitFor } from '../support/wait.js';
import { canariesOf } from './rig/canary.js';
import type { Container } from './rig/container.js';
import type { Image } from './rig/disk.js';
import { HARDENED, WITH_DNF } from './rig/images.js';
import { METADATA_ADDRESS, PATIENCE_MS } from './rig/layout.js';
import type { CloudName } from './rig/metadata.js';
import { AS_USER, REACH, SETTLED } from './rig/probes.js';
import type { Service } from './rig/service.js';
import { openSite, type Remote, type Site } from './rig/site.js';

const SECRET = `canary-${randomBytes(16).toString('hex')}`;

let site: Site;
let service: Remote<Service>;
let guest: Remote<Container>;
let nodeId: string;
let canaries: (string | Buffer)[];

beforeAll(() => {
  requirePrograms('systemd-nspawn');
  site = openSite();
});
afterAll(() => site?.close());

beforeEach(({ onTestFailed }) => {
  onTestFailed(async () => console.error((await guest.console()).slice(-3000)));
});

/** The tests of one group share this machine, and run in order. */
async function boot(cloud: CloudName, image: Image, pool: object) {
  service = await site.make('service', { cloud, secret: SECRET, pools: { main: pool } });
  const launched = await service.launch('main', 'node-1');
  nodeId = launched.nodeId;
  canaries = canariesOf(launched.instance.userData, SECRET);
  guest = await site.make('container', launched.instance, image);
  await guest.powerOn();
  return async () => {
    await guest.destroy();
    await service.destroy();
  };
}

/** Gives the node once `holds` is true of it, or once its boot has failed. */
function nodeWhen(what: string, holds: (node: NodeView) => unknown) {
  const probe = () => service.node(nodeId).then((node) => (holds(node) || node.failure ? node : undefined));
  return waitFor(what, probe, PATIENCE_MS);
}

const printedBy = (step: string) =>
  nodeWhen(`output of ${step}`, ({ progress }) => progress?.step === step && progress.output);
const registered = () => nodeWhen('the node to register', ({ state }) => state !== 'pending');
const lines = async (script: string) => (await guest.exec(script)).split('\n').filter(Boolean);

describe('a hardened image', () => {
  /** What an upgrade of libc does. Every running process is left with the old file. */
  const UPGRADE_LIBC = `libc=$(realpath /usr/lib/*-linux-gnu/libc.so.6)
    cp -p "$libc" "$libc.new" && mv "$libc.new" "$libc"
    systemctl show -P InvocationID bystander >>/var/tmp/bystander
    needrestart -l
    systemctl show -P InvocationID bystander >>/var/tmp/bystander`;
  const SOURCES = 'for at in /home /data; do findmnt -no SOURCE $at | tail -n 1; done';
  const REACH_TOO = `${REACH}
    try instance-connect ${METADATA_ADDRESS} setpriv --reuid ec2-instance-connect`;
  const GUARDED = ['root', 'allowed-user', 'container-elsewhere', 'instance-connect'];

  const pool = {
    sharedFs: { uri: 'team-homes', type: 'tmpfs', opts: 'size=1m', destination: '/home' },
    mounts: [{ uri: 'server:/data', type: 'lingerfs', opts: 'noauto', destination: '/data' }],
    bootstrap: {
      packages: ['lingerfs'],
      files: [{ path: '/etc/worker/pool/conf', content: 'slots=2' }],
      metadataGuard: { allow: { users: ['daemon'] } },
      steps: [
        {
          name: 'daily-update',
          run: 'systemd-run -p Type=notify -p NotifyAccess=all hold-lock /var/lib/apt/lists/lock',
        },
        { name: 'install', run: 'apt-get update && apt-get install -y worker' },
        { name: 'worker', run: 'setsid sleep infinity & echo $! >/var/tmp/worker' },
        { name: 'upgrade', run: `echo upgrade >>/var/tmp/ran\n${UPGRADE_LIBC}` },
        {
          name: 'early',
          early: true,
          run: `exec >/var/tmp/early
            ls "$MUSTER_CREDENTIALS" /usr/sbin/mount.lingerfs
            findmnt -no SOURCE /home
            ${AS_USER} curl -so /dev/null ${METADATA_ADDRESS} && echo unguarded`,
        },
      ],
      busyCheck: 'test -e /run/job',
      onDrain: 'touch /run/stopping\n"$MUSTER_WAIT_IDLE"\ntouch /home/results\necho the archive is full\nexit 3',
    },
  };

  beforeAll(() => boot('aws', HARDENED, pool));

  it("waits for dpkg's lock to install its packages, and shows that", async () => {
    expect(await printedBy('packages')).not.toHaveProperty('failure.step');
    expect(await service.cli('nodes', 'show', nodeId)).toMatch(
      /Last lines of the step packages:\s+Waiting for hold-lock/,
    );
    await guest.exec('touch /run/unlock');
  });

  it("has a step that uses apt wait for apt's lock", async () => {
    expect((await printedBy('install')).progress?.output).toContain('Waiting for hold-lock');
    await guest.exec('touch /run/unlock');
    expect(await registered()).toMatchObject({ state: 'registered', metadataGuard: 'on' });
    expect(await guest.exec('dpkg -s worker')).toContain('install ok installed');
  });

  it('has the traits that it claims', async () => {
    const noexec = 'for at in /var /tmp /run; do findmnt -no OPTIONS $at | tail -n 1 | grep -o noexec; done';
    expect(await lines(noexec)).toEqual(['noexec', 'noexec', 'noexec']);
    expect(await guest.exec('systemctl show -P UMask cloud-final')).toBe('0077');
    expect(await guest.exec('command -v nft iptables || echo neither')).toBe('neither');
  });

  it('ran its early step after the packages, before the guard and the mounts, and without credentials', async () => {
    expect(await lines('cat /var/tmp/early')).toEqual([
      '/usr/sbin/mount.lingerfs',
      '/run/muster-node/credentials:',
      'home-volume',
      'unguarded',
    ]);
  });

  it("has the share over the image's own volume, and the mount whose helper left a daemon", async () => {
    expect(await lines(SOURCES)).toEqual(['team-homes', 'lingering-daemon']);
  });

  it('leaves what it wrote readable, whatever the umask', async () => {
    expect(await guest.exec(`${AS_USER} cat /etc/worker/pool/conf`)).toBe('slots=2');
    expect(await lines('find /etc /usr/local -path "*muster*" ! -perm -o=r')).toEqual([]);
  });

  it('is left alone by needrestart, during a step and after it', async () => {
    await guest.until(SETTLED);
    const units = 'systemctl show -P InvocationID muster-boot muster-agent';
    const before = await guest.exec(units);
    await guest.exec(UPGRADE_LIBC);
    expect(await guest.exec(units)).toBe(before);
    expect(await lines('cat /var/tmp/ran')).toEqual(['upgrade']);
    expect(await guest.exec('cat /proc/$(cat /var/tmp/worker)/comm')).toBe('sleep');
    // Both times it did restart another service.
    expect(new Set(await lines('cat /var/tmp/bystander')).size).toBe(3);
  });

  it("guards metadata without a packet filter, and lets the cloud's agent in", async () => {
    expect(await lines(REACH_TOO)).toEqual(GUARDED);
  });

  it('stays guarded when systemd-networkd restarts, with no agent to help', async () => {
    await guest.exec(`systemctl stop muster-agent
      ip rule add pref 50 to 10.99.0.1 prohibit
      systemctl restart systemd-networkd`);
    await guest.until('! ip rule | grep 10.99.0.1');
    await guest.until(`curl -so /dev/null ${METADATA_ADDRESS}`);
    expect(await lines(REACH_TOO)).toEqual(GUARDED);
  });

  it('is guarded and mounted again after a reboot, and leaves no canary', async () => {
    await guest.powerOff();
    await guest.powerOn();
    await guest.until(SETTLED);
    expect(await lines(SOURCES)).toEqual(['team-homes', 'lingering-daemon']);
    expect(await guest.find(canaries)).toEqual([]);
    expect(await lines(REACH_TOO)).toEqual(GUARDED);
  });

  it('waits for its last job in onDrain, and reports that onDrain failed', async () => {
    await guest.exec('touch /run/job');
    await nodeWhen('the node to be busy', ({ busy }) => busy);
    await service.cli('nodes', 'delete', nodeId);
    await guest.until('test -e /run/stopping');
    await guest.exec('test ! -e /home/results && rm /run/job');
    await nodeWhen('the node to go', ({ state }) => state === 'terminated');
    await guest.exec('test -e /home/results');
    expect(await service.cli('nodes', 'show', nodeId)).toContain(
      'onDrain failed with exit code 3: the archive is full',
    );
  });
});

describe("an image with dnf and Google's scripts", () => {
  const pool = { bootstrap: { packages: ['worker'] } };

  beforeAll(() => boot('gcp', WITH_DNF, pool));

  it('installs its packages', async () => {
    expect(await registered()).toMatchObject({ state: 'registered' });
    expect(await guest.exec('cat /opt/worker')).toBe('from-rpm');
  });

  it("gets its name back from the agent when something sets the cloud's", async () => {
    await guest.exec('hostname from-cloud');
    await guest.until('[ "$(hostname)" = node-1 ]');
    expect(await guest.exec('cat /etc/hostname')).toBe('node-1');
  });

  it('keeps its name when a lease is renewed, with no agent to help', async () => {
    await guest.exec('systemctl stop muster-agent; new_host_name=from-cloud.c.project.internal google_set_hostname');
    expect(await lines('hostname; cat /etc/hostname')).toEqual(['node-1', 'node-1']);
  });
});

describe.each([
  [
    'apt',
    { ...HARDENED, prepare: `${HARDENED.prepare}; systemctl disable first-upgrade` },
    /Unable to locate package absent/,
  ],
  ['dnf', WITH_DNF, /Unable to find a match: absent/],
])('a package that %s does not have', (manager, image, cause) => {
  beforeAll(() => boot(manager === 'apt' ? 'aws' : 'gcp', image, { bootstrap: { packages: ['worker', 'absent'] } }));

  it('fails the boot at the first try, and is named', async () => {
    const { failure } = await registered();
    expect(failure).toMatchObject({ step: 'packages', output: expect.stringMatching(cause) });
    expect(failure?.output.split(cause)).toHaveLength(2);
  });
});
