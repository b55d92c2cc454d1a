import { randomBytes } from 'node:crypto';
import { expect, it, onTestFailed, onTestFinished } from 'vitest';
import { requirePrograms } from '../support/programs.js';
import { waitFor } from '../support/wait.js';
import { canariesOf, holdsCanary } from './rig/canary.js';
import { NFS_EXPORT, PATIENCE_MS, SERVER } from './rig/layout.js';
import { openSite } from './rig/site.js';

const SECRET = `canary-${randomBytes(16).toString('hex')}`;
const PLANTED = `planted-${randomBytes(16).toString('hex')}`;
const URI = `${SERVER}:${NFS_EXPORT}`;

/** The types that the policy's file contexts give. The last shows what a file has if nothing restores its label. */
const LABELS = {
  '/etc/fstab': 'etc_t',
  '/etc/hostname': 'net_conf_t',
  '/etc/systemd/system/muster-agent.service': 'systemd_unit_t',
  '/root/.ssh': 'ssh_home_t',
  '/root/.ssh/authorized_keys': 'ssh_home_t',
  '/var/log/muster-bootstrap.log': 'var_log_t',
  '/opt/unlabelled': 'unlabeled_t',
};

const POOL = {
  sharedFs: { uri: URI, type: 'nfs4', opts: 'nfsvers=4.1,hard,retry=0', destination: '/data/shared' },
  bootstrap: {
    files: [{ path: '/root/.ssh/authorized_keys', mode: '0600', content: '' }],
    steps: [
      {
        name: 'write',
        run: `cat "$MUSTER_CREDENTIALS/depot"
          findmnt -rno SOURCE,TARGET,FSTYPE "$MUSTER_SHARED_FS" >"$MUSTER_SHARED_FS/$MUSTER_NODE_NAME"`,
      },
    ],
    onDrain: `cp /etc/fstab "$MUSTER_SHARED_FS/fstab"
      touch /opt/unlabelled
      stat -c '%n %C' ${Object.keys(LABELS).join(' ')} | cut -d: -f1,3 | sed 's/ .*:/ /' >"$MUSTER_SHARED_FS/labels"
      echo ${PLANTED} | tr a-z A-Z | tee /var/tmp/planted >/dev/console
      journalctl --sync && sync`,
  },
};

it('mounts a real NFS export that comes up late, restores SELinux labels, and shows no canary', {
  timeout: 3 * PATIENCE_MS,
}, async () => {
  requirePrograms('qemu-system-x86_64', 'ganesha.nfsd', 'genisoimage', 'mkfs.ext4');
  const site = openSite();
  let serial = '';
  onTestFinished(() => site.close());
  onTestFailed(() => console.error(serial.slice(-8000)));
  // Under emulation, a heartbeat each second would leave the boot little time.
  const service = await site.make('service', { cloud: 'aws', secret: SECRET, pools: { nfs: POOL }, heartbeat: '10s' });
  const { nodeId, instance } = await service.launch('nfs', 'nfs-1');
  const vm = await site.make('vm', instance);

  function until(what: string, holds: (state: string) => boolean) {
    const probe = async () => {
      serial = await vm.console();
      const node = await service.node(nodeId);
      return (holds(node.state) || node.failure) && node;
    };
    return waitFor(what, probe, 2 * PATIENCE_MS);
  }

  await until('the first try to mount', () => serial.includes('running "mounts"'));
  const nfs = await site.make('nfs');
  const node = await until('the node to register', (state) => state !== 'pending');
  expect(node.failure, await nfs.log()).toBeUndefined();
  expect(node).toMatchObject({ state: 'registered', metadataGuard: 'on' });
  expect(await nfs.read('nfs-1')).toBe(`${URI} /data/shared nfs4\n`);

  await service.cli('nodes', 'delete', nodeId);
  await until('the node to go', (state) => state === 'terminated');
  expect(await nfs.read('fstab')).toBe(`${URI} /data/shared nfs4 nfsvers=4.1,hard,retry=0 0 0\n`);
  const labels = (await nfs.read('labels')).trim().split('\n');
  expect(Object.fromEntries(labels.map((line) => line.split(' ')))).toEqual(LABELS);

  await vm.destroy();
  serial = await vm.console();
  expect(serial).toContain('muster: ready');
  expect(holdsCanary(serial, canariesOf(instance.userData, SECRET))).toBe(false);
  expect(await vm.diskHolds([SECRET])).toBe(false);
  // Both searches can fail.
  expect(holdsCanary(serial, [PLANTED.toUpperCase()])).toBe(true);
  expect(await vm.diskHolds([PLANTED.toUpperCase()])).toBe(true);
});
