import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { buildCopy, CHECKOUT, expectMainJob, scratchFolder } from '../support/packaging.js';
import { requirePrograms, requireRoot } from '../support/programs.js';
import { waitFor } from '../support/wait.js';
import { rootfs } from './rig/layout.js';
import { launch, runInGuest, sh } from './rig/shell.js';

const scratch = scratchFolder('unit');
let guest: ReturnType<typeof launch> | undefined;

/** The guest has no network but its own loopback, and its disk is an overlay that only it sees. */
const BOOT = `mkdir /sys/fs/cgroup/guest && echo 0 >/sys/fs/cgroup/guest/cgroup.procs
  cd "$1" && mkdir root changes work
  rm muster/node_modules && mkdir muster/node_modules
  mount -t overlay -o "lowerdir=$2,upperdir=changes,workdir=work" none root
  touch root/etc/cloud/cloud-init.disabled
  ln -s /opt/muster/bin/muster.js root/usr/local/bin/muster
  exec systemd-nspawn --boot --directory=root --machine=guest --console=read-only --private-network \\
    --register=no --keep-unit --resolv-conf=off --timezone=off --link-journal=no \\
    --bind-ro="$1/muster:/opt/muster" --bind-ro="$(realpath "$3"):/opt/muster/node_modules" \\
    --bind-ro="$4:/usr/local/bin/node" systemd.mask=run-rpc_pipefs.mount`;

const config = (maxNodes: number | string) => `server: { listen: '0.0.0.0:8080' }
provisioners: { local: { cloud: local } }
pools: { default: { maxNodes: ${maxNodes}, machines: [{ provisioner: local, type: process }] } }`;

/** The guest's systemd, at the end of the chain of processes that started it. */
function initOf(pid = guest?.child.pid): number {
  if (readFileSync(`/proc/${pid}/comm`, 'utf8') === 'systemd\n') return pid as number;
  return initOf(Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'), 10));
}

function exec(script: string, ...args: string[]) {
  const env = ['env', '-i', 'PATH=/usr/local/bin:/usr/sbin:/usr/bin'];
  return runInGuest(initOf(), [...env, 'sh', '-ec', script, 'sh', ...args]);
}

const muster = (...args: string[]) =>
  exec('runuser -u muster -- muster --config /etc/muster/muster.yaml "$@"', ...args);
const pool = async () => JSON.parse(await muster('pools', 'default', '-o', 'json'));
const property = (name: string) => exec('systemctl show muster --value --property "$1"', name);
const writeConfig = (text: string) => exec('echo "$1" >/etc/muster/muster.yaml', text);

beforeAll(async () => {
  requireRoot('to boot systemd in a container');
  requirePrograms('systemd-nspawn', 'unshare', 'nsenter', 'ip', 'npm', 'git');
  await buildCopy(join(scratch, 'muster'));
  const paths = [scratch, rootfs(), join(CHECKOUT, 'node_modules'), process.execPath];
  guest = launch('sh', [join(CHECKOUT, 'test/system/rig/isolate.sh'), 'sh', '-ec', BOOT, 'sh', ...paths]);
  await waitFor('the guest to boot', () => exec('systemctl is-active multi-user.target')).catch((cause) => {
    throw new Error(guest?.output(), { cause });
  });

  // The steps are the manual's own.
  const manual = readFileSync(join(CHECKOUT, 'docs/install.md'), 'utf8');
  const [prepare, enable] = manual.split('## systemd')[1]?.match(/(?<=```sh\n)[^`]+/g) ?? [];
  await exec(`cd /opt/muster\n${prepare}`);
  await writeConfig(config(3));
  await exec(enable as string);
  await waitFor('the service', pool);
});

afterAll(async () => {
  if (guest?.child.exitCode === null) {
    process.kill(initOf(), 'SIGKILL');
    await guest.exited;
  }
  await sh('rm -rf --one-file-system "$1"', scratch);
});

it('passes systemd-analyze, as a unit and as a sandbox', async () => {
  expect(await exec('systemd-analyze verify /etc/systemd/system/muster.service')).toBe('');
  expect(await exec('systemd-analyze security --threshold=20 muster')).toMatch(/Overall exposure level.* OK/);
});

it('does the main job inside that sandbox', async () => {
  const status = await exec('cat "/proc/$1/status"', await property('MainPID'));
  expect(status).toMatch(/^Uid:\s+[1-9]/m);
  expect(status).toMatch(/^CapBnd:\s+0+$/m);
  await expectMainJob(muster);
});

it('reloads in place, and fails to reload a bad file', async () => {
  const pid = await property('MainPID');
  await writeConfig(config(7));
  await exec('systemctl reload muster');
  await waitFor('the new cap', async () => (await pool()).maxNodes === 7);

  await writeConfig(config('many'));
  await expect(exec('systemctl reload muster')).rejects.toThrow(/failed/);
  expect(await property('MainPID')).toBe(pid);
  expect(await pool()).toMatchObject({ maxNodes: 7 });
});

it('comes back after kill -9, stops cleanly, and does not retry a bad file', async () => {
  await writeConfig(config(9));
  await exec('systemctl kill --kill-whom=main --signal=KILL muster');
  await waitFor('the restart', async () => (await pool()).maxNodes === 9);

  await exec('systemctl stop muster');
  expect(await property('Result')).toBe('success');

  await writeConfig(config('many'));
  await exec('systemctl start muster');
  await waitFor('it to give up', async () => (await property('ActiveState')) === 'failed');
  expect([await property('ExecMainStatus'), await property('NRestarts')]).toEqual(['2', '0']);
});
