import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { copySource, expectDashboard, expectMainJob, scratchFolder, withoutCompiling } from '../support/packaging.js';
import { findProgram, requirePrograms, requireRoot } from '../support/programs.js';
import { waitFor } from '../support/wait.js';
import { rootfs } from './rig/layout.js';
import { launch, run, sh } from './rig/shell.js';

const scratch = scratchFolder('image');
const STORE = ['--root', join(scratch, 'store'), '--runroot', join(scratch, 'run'), '--storage-driver', 'overlay'];
/** The image listens on every address, so it gets a network of its own, which this process keeps open. */
let network: ReturnType<typeof launch>;
let image: { Entrypoint: string[]; Cmd: string[]; User: string; Healthcheck: { Test: string[] } };

const output = async (program: string, args: string[]) =>
  (await promisify(execFile)(program, args, { maxBuffer: 2 ** 26 })).stdout.trim();
const buildah = (...args: string[]) => output('buildah', [...STORE, ...args]);
const inNetwork = (...command: string[]) => ['--net', '--target', String(network.child.pid), ...command];

/** Stands for the official image, which needs a registry: Debian without curl, and this machine's Node and npm. */
async function makeBase(env: Record<string, string>) {
  const container = await buildah('from', 'scratch');
  await sh(
    `tar -C "$2" --exclude=./boot --exclude=./usr/lib/modules --exclude='./dev/*' -c . | tar -C "$1" -x
    chroot "$1" dpkg --purge curl
    cp "$3" "$1/usr/local/bin/node"
    cp -r "$4" "$1/usr/local/lib/npm"
    ln -s ../lib/npm/bin/npm-cli.js "$1/usr/local/bin/npm"`,
    await buildah('mount', container),
    rootfs(),
    process.execPath,
    dirname(dirname(realpathSync(findProgram('npm') as string))),
  );
  await buildah('config', ...Object.entries(env).map(([name, value]) => `--env=${name}=${value}`), container);
  await buildah('commit', '--rm', container, 'base');
}

beforeAll(async () => {
  requireRoot('to build and run an image');
  requirePrograms('buildah', 'unshare', 'nsenter', 'ip', 'chroot', 'curl', 'npm', 'git');
  const [prebuilds, certificates] = [join(scratch, 'prebuilds'), '/etc/ssl/certs/ca-certificates.crt'];
  const cache = await output('npm', ['config', 'get', 'cache']);
  await makeBase({
    ...withoutCompiling(prebuilds),
    PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin',
    npm_config_better_sqlite3_local_prebuilds: '/mnt/prebuilds',
    npm_config_cache: '/mnt/cache',
    npm_config_cafile: '/mnt/ca.crt',
    npm_config_registry: await output('npm', ['config', 'get', 'registry']),
    npm_config_audit: 'false',
    npm_config_update_notifier: 'false',
  });

  const context = copySource(join(scratch, 'context'));
  mkdirSync(join(context, 'examples/.muster'));
  writeFileSync(join(context, 'examples/.muster/admin-token'), 'secret');
  const volumes = [`${prebuilds}:/mnt/prebuilds`, `${cache}:/mnt/cache`, `${certificates}:/mnt/ca.crt:ro`];
  await run('buildah', [
    ...[...STORE, 'build', '--isolation=chroot', '--pull-never', '--format=docker', '--tag=muster'],
    ...['--build-arg=BASE_IMAGE=localhost/base', ...volumes.map((volume) => `--volume=${volume}`), context],
  ]);
  image = JSON.parse(await buildah('inspect', '--type=image', 'muster')).Docker.config;

  network = launch('unshare', ['--net', 'sh', '-ec', 'ip link set lo up; echo up; exec sleep 3600']);
  await waitFor('the network', () => network.output() === 'up\n');
});

afterAll(async () => {
  network?.child.kill();
  await buildah('rm', '--all');
  await sh('umount "$1/store/overlay" 2>/dev/null || :', scratch);
  rmSync(scratch, { recursive: true, force: true });
});

/** A new container. As with an engine, its user, folder, variables and volume are the image's. */
async function makeContainer(...flags: string[]) {
  const name = await buildah('from', '--pull-never', 'muster');
  // Unlike an engine, buildah may put the image's volume in place of the one that is given.
  if (flags.some((flag) => flag.endsWith(':/var/lib/muster')))
    await buildah('config', '--volume=/var/lib/muster-', name);
  const inside = (command: string[]) =>
    inNetwork('buildah', ...STORE, 'run', '--isolation=chroot', ...flags, name, '--', ...command);
  const exec = (...command: string[]) => output('nsenter', inside(command));

  async function start() {
    const { child, exited, output: log } = launch('nsenter', inside([...image.Entrypoint, ...image.Cmd]));
    await waitFor('the greeting', () => child.exitCode !== null || /Muster is serving.*\n/.test(log()));
    expect(log()).toContain('Muster is serving');
    const status = readFileSync(`/proc/${/"pid":(\d+)/.exec(log())?.[1]}/status`, 'utf8');
    const field = (key: string) => Number(new RegExp(`^${key}:\\s+(\\d+)`, 'm').exec(status)?.[1]);
    /** An engine signals the entrypoint, which is the service's parent. */
    const stop = () => {
      if (child.exitCode === null) process.kill(field('PPid'), 'SIGTERM');
      return exited;
    };
    onTestFinished(async () => void (await stop()));
    return { uid: field('Uid'), log, stop };
  }

  return { exec, start, checkHealth: () => exec('sh', '-c', image.Healthcheck.Test[1] as string) };
}

it('does the main job with no configuration, as non-root, and says when it is healthy', async () => {
  const { exec, start, checkHealth } = await makeContainer();
  expect(image).toMatchObject({
    Volumes: { '/var/lib/muster': {} },
    ExposedPorts: { '8080/tcp': {}, '50051/tcp': {} },
  });
  expect(image.Healthcheck.Test[0]).toBe('CMD-SHELL');
  await expect(checkHealth()).rejects.toThrow(/Failed to connect/);

  const service = await start();
  expect(service.uid).toBe(10001);
  await checkHealth();
  await expectMainJob((...args) => exec('muster', ...args));

  // Like a published port, this address reaches no listener on 127.0.0.1.
  const curl = (path: string, ...more: string[]) =>
    output('nsenter', inNetwork('curl', '-fsS', '--noproxy', '*', ...more, `http://127.0.0.2:8080${path}`));
  await expectDashboard(curl);
  await expect(curl('/v1/pools')).rejects.toThrow(/401/);
  const token = await exec('cat', '/var/lib/muster/.muster/admin-token');
  const { counts } = JSON.parse(await curl('/v1/pools/default', '--oauth2-bearer', token));
  expect(counts.registered).toBe(3);

  expect(await service.stop()).toBe(0);
  expect(service.log()).toContain('Muster has stopped');
});

it("keeps a mounted configuration's ledger on the volume, for the next container", async () => {
  const [file, volume] = [join(scratch, 'muster.yaml'), join(scratch, 'volume')];
  writeFileSync(
    file,
    `provisioners: { local: { cloud: local } }
pools: { cpu: { maxNodes: 1, machines: [{ provisioner: local, type: process }] } }`,
  );
  await sh('chmod 644 "$1"; install -d -o 10001 "$2"', file, volume);
  const flags = [`-v=${file}:/etc/muster/muster.yaml:ro`, `-v=${volume}:/var/lib/muster`];
  const next = () => makeContainer(...flags, '--env=MUSTER_CONFIG=/etc/muster/muster.yaml');

  const first = await next();
  const service = await first.start();
  await first.exec('muster', 'pause', '--pool', 'cpu');
  await service.stop();

  const second = await next();
  await second.start();
  await second.checkHealth();
  expect(await second.exec('muster', 'pools')).toMatch(/^cpu .* paused$/m);
});

it('holds no source, development dependency or state, and its user can change none of it', async () => {
  const { exec } = await makeContainer();
  const unwanted = ['src', 'test', 'node_modules/typescript', 'node_modules/vitest', 'examples/.muster'];
  const tests = unwanted.flatMap((path) => ['-o', '-path', `/opt/muster/${path}`]);
  expect(await exec('find', '/opt/muster', '/etc/muster', '!', '-type', 'l', '-writable', ...tests)).toBe('');
});
