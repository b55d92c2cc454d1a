import type { CatalogEntry } from '../provider.js';

/** How much memory a flavor's name gives one GPU, by family: `l4-180` has two. */
const MEMORY_PER_GPU = new Map([
  ['t1', 45],
  ['t2', 45],
  ['a10', 45],
  ['l4', 90],
  ['l40s', 90],
  ['a100', 180],
  ['h100', 380],
  ['rtx5000', 28],
]);

function namedMemory(name: string): number | undefined {
  return Number(/-(\d+)(-flex)?$/.exec(name)?.[1]) || undefined;
}

/**
 * OVHcloud's APIs give `ram` in GB or in MB, and no field says which. The name settles it, since `b3-8` has 8 GB;
 * without one, no flavor has 1,900 GB or more, nor less than that many MB. Its GB is 1,000 of OpenStack's MiB.
 */
export function memoryOf(name: string, ram: number): number {
  return ram < (namedMemory(name) ?? 19) * 100 ? ram * 1000 : ram;
}

/** The instance API counts no GPUs. Undefined for a GPU family that is newer than this table. */
export function gpusOf(name: string, type: string = ''): number | undefined {
  const each = MEMORY_PER_GPU.get(name.replace(/^win-/, '').split('-')[0] ?? '');
  const memory = namedMemory(name);
  if (each && memory) return Math.max(1, Math.round(memory / each));
  return /gpu/i.test(type) ? undefined : 0;
}

export interface Flavor {
  id: string;
  name: string;
  type?: string;
  vcpus: number;
  ram: number;
  /** In GB. */
  disk: number;
  available: boolean;
  osType?: string;
  /** How many more the project's quota allows. */
  quota?: number;
}

export function offerOf({ name, type, vcpus, ram, disk }: Flavor): CatalogEntry {
  return { cpu: vcpus, memory: memoryOf(name, ram), gpu: gpusOf(name, type), disk: disk * 1024, arch: 'amd64' };
}
