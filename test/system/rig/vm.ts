import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { holdsCanary } from './canary.js';
import { makeDisk } from './disk.js';
import { BRIDGE, NFS_EXPORT, WORK } from './layout.js';
import type { Instance } from './metadata.js';
import { launch, sh } from './shell.js';

/** The real policy is loaded, but not enforced. No file has a label until something restores it. */
const SELINUX = 'security=selinux enforcing=0 audit=0';

/** A whole machine with a kernel of its own, which can mount NFS. It is emulated, so it needs no KVM. */
export async function startVm(folder: string, instance: Instance) {
  const { root } = await makeDisk(folder, instance);
  await sh(
    `cd "$1"
    mkfs.ext4 -q -d root disk.img 900M
    genisoimage -quiet -output seed.iso -volid cidata -joliet -rock seed
    ip tuntap add vm mode tap && ip link set vm master ${BRIDGE} up`,
    folder,
  );
  const image = join(folder, 'disk.img');
  const qemu = launch('qemu-system-x86_64', [
    ...['-accel', 'tcg', '-m', '768', '-nodefaults', '-display', 'none', '-serial', 'stdio', '-no-reboot'],
    ...['-kernel', join(root, 'vmlinuz'), '-initrd', join(root, 'initrd.img')],
    // On a busy host, an emulated machine misses the kernel's and systemd's own deadlines.
    ...['-append', `root=/dev/vda rw console=ttyS0 no_timer_check systemd.default_timeout_start_sec=900 ${SELINUX}`],
    ...['-drive', `file=${image},format=raw,if=virtio`],
    ...['-drive', `file=${join(folder, 'seed.iso')},format=raw,if=virtio,readonly=on`],
    ...['-netdev', 'tap,id=net,ifname=vm,script=no,downscript=no', '-device', 'virtio-net-pci,netdev=net,romfile='],
    ...['-device', 'virtio-rng-pci'],
  ]);
  return {
    console: qemu.output,
    /** Reads every block, so it also finds what was deleted. */
    diskHolds: (canaries: string[]) => holdsCanary(readFileSync(image), canaries),
    async destroy() {
      qemu.child.kill('SIGKILL');
      await qemu.exited;
    },
  };
}

export type Vm = Awaited<ReturnType<typeof startVm>>;

/** Exports a new folder as NFS_EXPORT, until the site closes. */
export async function serveNfs() {
  const [folder, config] = [join(WORK, 'export'), join(WORK, 'ganesha.conf')];
  await sh('mkdir "$1" && mount -t tmpfs none "$1" && mount -t tmpfs none /var/lib/nfs', folder);
  writeFileSync(
    config,
    `NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; }
    NFSV4 { Graceless = true; }
    EXPORT {
      Export_Id = 1; Path = ${folder}; Pseudo = ${NFS_EXPORT}; Filesystem_Id = 1.1;
      Access_Type = RW; Squash = No_Root_Squash; SecType = sys;
      FSAL { Name = VFS; }
    }`,
  );
  const server = launch('ganesha.nfsd', ['-F', '-f', config, '-L', 'STDERR', '-p', join(WORK, 'ganesha.pid')]);
  return { log: server.output, read: (name: string) => readFileSync(join(folder, name), 'utf8') };
}

export type Nfs = Awaited<ReturnType<typeof serveNfs>>;
