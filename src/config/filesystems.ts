import type { ConfigPath } from './faults.js';
import type { ProvisionerEntry } from './provisioners.js';
import type { Reader } from './reader.js';
import type { Machine, Mount, Pool } from './types.js';

const WINDOWS_TYPES = ['cifs', 'smb', 'smb3'];

interface WrittenMounts {
  sharedFs?: Mount | 'none';
  mounts?: Mount[];
}

export function requireSharedFs(reader: Reader, { provisioner, common }: ProvisionerEntry): void {
  const path = ['provisioners', provisioner.name, 'sharedFs'];
  if (!provisioner.cloud.requiresSharedFs || common.sharedFs || !reader.isSound(path)) return;
  const remedy = 'Set sharedFs with uri, type and opts, or write "sharedFs: none" if nodes share no filesystem';
  reader.fault([...path, 'uri'], `is required on ${provisioner.cloud.name}`, remedy);
}

/** What a pool's nodes on one provisioner mount. Faults are reported where the mount is written. */
export function resolveMounts(
  reader: Reader,
  pool: Pick<Pool, 'name' | 'os'> & WrittenMounts,
  entry: ProvisionerEntry,
): Pick<Machine, 'sharedFs' | 'mounts'> {
  const placeOf = (key: keyof WrittenMounts): ConfigPath =>
    pool[key] ? ['pools', pool.name, key] : ['provisioners', entry.provisioner.name, key];
  if (!pool.sharedFs && reader.isSound(['pools', pool.name, 'sharedFs'])) requireSharedFs(reader, entry);
  const written = pool.sharedFs ?? entry.common.sharedFs;
  const sharedFs = written === 'none' ? undefined : written;
  const mounts = pool.mounts ?? entry.common.mounts ?? [];

  const all = mounts.map((mount, index) => ({ mount, path: [...placeOf('mounts'), index] }));
  if (sharedFs) all.unshift({ mount: sharedFs, path: [...placeOf('sharedFs')] });
  for (const [index, { mount, path }] of all.entries()) {
    const hidden = all
      .slice(0, index)
      .find((other) => `${other.mount.destination}/`.startsWith(`${mount.destination}/`));
    if (hidden) {
      const message = `would hide the filesystem that is already mounted at ${hidden.mount.destination}`;
      reader.fault([...path, 'destination'], message, 'Give each its own destination, and mount outer folders first');
    }
    if (pool.os === 'windows' && !WINDOWS_TYPES.includes(mount.type)) {
      const remedy = 'Use an SMB share (type: cifs), or give that pool "sharedFs: none" and "mounts: []"';
      reader.fault([...path, 'type'], `can't be mounted by the Windows nodes of the pool ${pool.name}`, remedy);
    }
  }
  return { sharedFs, mounts };
}

export function warnOfMixedFilesystems(reader: Reader, pool: Pool): void {
  const views = pool.machines.map(({ sharedFs, mounts }) =>
    [sharedFs, ...mounts].map((mount) => mount && `${mount.uri} ${mount.destination}`).join('\n'),
  );
  if (new Set(views).size < 2) return;
  reader.warn(
    ['pools', pool.name, 'machines'],
    'mount different filesystems, so a job sees different files from one node to the next',
    "Set the pool's own sharedFs and mounts, or split the pool",
  );
}
