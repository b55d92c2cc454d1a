import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { openPrivateKey, runCommand } from '../../src/clouds/ssh/connection.js';
import { systemClock } from '../../src/runtime/clock.js';
import { requirePrograms, requireRoot } from './programs.js';
import { waitFor } from './wait.js';

const ISOLATE = join(import.meta.dirname, '../system/rig/isolate.sh');

/** Boots the folder $1 again after each reboot, once `off` is gone. It ends when its standard input does. */
const POWER = `
  boots=0
  while :; do
    while [ -e "$1/off" ]; do sleep 0.1; done
    boots=$((boots + 1))
    mkdir /sys/fs/cgroup/$boots
    sh -c 'echo 0 >"$0/cgroup.procs" && exec "$@"' /sys/fs/cgroup/$boots systemd-nspawn --quiet --boot \\
      --directory "$1/root" --machine=host --console=read-only --register=no --keep-unit --resolv-conf=off \\
      --timezone=off --link-journal=no --bind "$1/wire:/wire" --bind "$1/local:/usr/local" $2 >>"$1/console" 2>&1
    [ $? = 133 ] || break
    echo $boots >"$1/shutdowns"
  done </dev/null &
  read -r _`;

/** What this machine's packages would start, and a test's host does not need. */
const WANTS = ['sysinit', 'multi-user', 'sockets', 'timers', 'getty', 'local-fs'];

export interface KeyFiles {
  private: string;
  public: string;
}

export async function makeKey(type = 'ed25519', passphrase = ''): Promise<KeyFiles> {
  const dir = mkdtempSync(join(tmpdir(), 'muster-key-'));
  try {
    await promisify(execFile)('ssh-keygen', ['-q', '-t', type, '-a', '1', '-N', passphrase, '-f', join(dir, 'key')]);
    return { private: readFileSync(join(dir, 'key'), 'utf8'), public: readFileSync(join(dir, 'key.pub'), 'utf8') };
  } finally {
    rmSync(dir, { recursive: true });
  }
}

function splice(one: Socket, other: Socket, alter = (chunk: Buffer) => chunk) {
  one.pipe(other);
  other.on('data', (chunk) => one.write(alter(chunk)));
  one.on('error', () => {}).on('close', () => other.destroy());
  other.on('error', () => {}).on('close', () => one.end());
}

function systemFiles(hostKey: KeyFiles, authorized: string): Record<string, string> {
  return {
    'etc/passwd': 'root:*:0:0::/root:/bin/sh\nsshd:*:100:100::/run/sshd:/usr/sbin/nologin\n',
    'etc/group': 'root:*:0:\n',
    'etc/machine-id': `${'1'.repeat(32)}\n`,
    'etc/hostname': 'own-host\n',
    'etc/fstab': '# The owner wrote this.\ntmpfs /mnt/shared tmpfs noauto 0 0\n',
    'etc/ca-certificates.conf': '',
    'etc/ssl/certs/ca-certificates.crt': '',
    'etc/ssh/key': hostKey.private,
    'etc/ssh/authorized': authorized,
    'etc/ssh/sshd_config': 'HostKey /etc/ssh/key\nAuthorizedKeysFile /etc/ssh/authorized\nStrictModes no\n',
    'etc/systemd/system/multi-user.target.d/test.conf': '[Unit]\nWants=door.socket muster.socket\n',
    'etc/systemd/system/door.socket': '[Socket]\nListenStream=/wire/ssh\nAccept=yes\n',
    'etc/systemd/system/door@.service': `[Service]\nExecStart=-/usr/sbin/sshd -i\nStandardInput=socket
      StandardError=null\nKillMode=process\nRuntimeDirectory=sshd\nRuntimeDirectoryPreserve=yes\n`,
    'etc/systemd/system/muster.service': '[Service]\nExecStart=/usr/lib/systemd/systemd-socket-proxyd /wire/muster\n',
    'etc/systemd/system.conf': '[Manager]\nDefaultTimeoutStopSec=5s\n',
  };
}

/**
 * A host that boots systemd and a real sshd, in namespaces of its own. It has a root of its own with this machine's
 * /usr read-only, and no network: SSH comes in, and calls to the service go out, through two sockets in a folder.
 */
export async function startHost(login: KeyFiles, options: { keyType?: string; readOnly?: string[] } = {}) {
  requirePrograms('sshd', 'ssh-keygen', 'systemd-nspawn', 'unshare', 'ip', 'update-ca-certificates');
  requireRoot('to make namespaces');
  const dir = mkdtempSync(join(tmpdir(), 'muster-host-'));
  const path = (name: string) => join(dir, 'root', name);
  const write = (name: string, content: string, mode = 0o644) => {
    mkdirSync(dirname(path(name)), { recursive: true });
    writeFileSync(path(name), content, { mode });
  };
  const hostKey = await makeKey(options.keyType);
  for (const [name, content] of Object.entries(systemFiles(hostKey, login.public)))
    write(name, content, name === 'etc/ssh/key' ? 0o600 : undefined);
  for (const name of ['../wire', '../local/bin', '../empty', 'usr', 'root', 'var/log', 'mnt']) {
    mkdirSync(path(name), { recursive: true });
  }
  for (const name of ['bin', 'sbin', 'lib', 'lib64']) symlinkSync(`usr/${name}`, path(name));
  const hidden = WANTS.map((name) => `/usr/lib/systemd/system/${name}.target.wants`).filter(existsSync);
  const binds = [
    ...['/etc/alternatives', ...(options.readOnly ?? [])].map((folder) => `--bind-ro=${folder}`),
    ...hidden.map((folder) => `--bind-ro=${dir}/empty:${folder}`),
  ];
  const script = `mount --bind -o ro /usr "$1/root/usr" || exit${POWER}`;
  const machine = spawn('sh', [ISOLATE, 'sh', '-c', script, 'sh', dir, binds.join(' ')], {
    stdio: ['pipe', 'ignore', 'inherit'],
  });
  const ended = once(machine, 'exit');

  let servicePort = 0;
  const sockets = new Set<Socket>();
  const door = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket);
    if (host.cable === 'cut') socket.destroy();
    else if (host.cable === 'silent') socket.on('error', () => {});
    else splice(socket, connect(join(dir, 'wire/ssh')), host.alter);
  }).listen(0, '127.0.0.1');
  const exit = createServer((socket) => {
    sockets.add(socket);
    splice(socket, connect(servicePort, '127.0.0.1'));
  }).listen(join(dir, 'wire/muster'));
  await once(door, 'listening');

  const entry = { address: `127.0.0.1:${(door.address() as AddressInfo).port}`, hostKey: hostKey.public };
  const host = {
    /** As `hosts` lists it. */
    entry,
    cable: 'plugged' as 'plugged' | 'cut' | 'silent',
    /** Changes what the server sends. */
    alter: undefined as ((chunk: Buffer) => Buffer) | undefined,
    path,
    write,
    has: (name: string) => existsSync(path(name)),
    read: (name: string) => readFileSync(path(name), 'utf8'),
    console: () => readFileSync(join(dir, 'console'), 'utf8'),
    shutdowns: () => (host.has('../shutdowns') ? Number(host.read('../shutdowns')) : 0),
    /** Runs a script as root, and gives what it printed. */
    async run(input: string) {
      const key = hostKey.public.split(' ').slice(0, 2).join(' ');
      const settings = { address: entry.address, hostKey: [key], os: 'linux' as const, type: 'host' };
      const root = { host: settings, user: 'root', key: openPrivateKey(login.private), connectTimeout: 30_000 };
      return (await runCommand(root, { line: 'sh -s', input }, systemClock, new AbortController().signal)).stdout;
    },
    up: () =>
      waitFor('the host to be up', async () => /running|degraded/.test(await host.run('systemctl is-system-running'))),
    /** Lets it reach a service on loopback, at that same address. */
    async wireTo(url: string) {
      servicePort = Number(new URL(url).port);
      write('etc/systemd/system/muster.socket', `[Socket]\nListenStream=127.0.0.1:${servicePort}\n`);
      await host.run(
        'systemctl stop muster.socket muster.service; systemctl daemon-reload; systemctl start muster.socket',
      );
    },
    /** After its next shutdown, it stays off until `powerOn`. */
    holdOff: () => write('../off', ''),
    powerOn: () => rmSync(path('../off'), { force: true }),
    async shutDown() {
      const before = host.shutdowns();
      host.holdOff();
      await host.run('systemctl reboot').catch(() => 'The shutdown may cut the answer off.');
      await waitFor('the shutdown', () => host.shutdowns() > before);
    },
    async dispose() {
      for (const socket of sockets) socket.destroy();
      door.close();
      exit.close();
      machine.stdin.end();
      await ended;
      rmSync(dir, { recursive: true, force: true });
    },
  };
  await host.up().catch(async (cause) => {
    const shown = host.has('../console') ? host.console() : '';
    await host.dispose();
    throw new Error(`The host did not boot:\n${shown}`, { cause });
  });
  return host;
}

export type OwnHost = Awaited<ReturnType<typeof startHost>>;

/** A provisioner of these hosts. Its key is in the variable SSH_KEY. */
export function sshProvisioner(hosts: object[], more: object = {}) {
  return { cloud: 'ssh', auth: { privateKey: { env: 'SSH_KEY' } }, hosts, connectTimeout: '20s', ...more };
}
