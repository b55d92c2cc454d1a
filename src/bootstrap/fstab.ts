import type { Machine, Mount } from '../config/types.js';

export function mountsOf(machine: Machine): Mount[] {
  return machine.sharedFs ? [machine.sharedFs, ...machine.mounts] : machine.mounts;
}

/** The configuration admits no character that fstab would need escaped. */
export function fstabLine({ uri, destination, type, opts }: Mount): string {
  return `${uri} ${destination} ${type} ${opts} 0 0`;
}
