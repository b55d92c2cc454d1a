import type { Machine, Mount } from '../config/types.js';

export function mountsOf(machine: Machine): Mount[] {
  return machine.sharedFs ? [machine.sharedFs, ...machine.mounts] : machine.mounts;
}

/** The configuration admits no character that fstab would need escaped. */
export function fstabLine({ uri, destination, type, opts }: Mount): string {
  return `${uri} ${destination} ${type} ${opts} 0 0`;
}

/** What provides each type's mount helper: under apt, and then under dnf where that differs. */
const CLIENT_PACKAGES = new Map([
  ['nfs', 'nfs-common or nfs-utils'],
  ['nfs4', 'nfs-common or nfs-utils'],
  ['cifs', 'cifs-utils'],
  ['smb3', 'cifs-utils'],
  ['efs', 'amazon-efs-utils'],
  ['lustre', 'lustre-client-utils or lustre-client'],
  ['glusterfs', 'glusterfs-client or glusterfs-fuse'],
]);

/** Undefined for a type that may need no helper. */
export function clientPackageOf(type: string): string | undefined {
  return CLIENT_PACKAGES.get(type);
}
