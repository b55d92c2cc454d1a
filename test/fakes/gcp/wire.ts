import { Rejection, type Reply } from '../http.js';

export const PROJECT = 'muster-test';
export const ZONES = ['us-central1-a', 'us-central1-b'];
export const IMAGE = 'projects/debian-cloud/global/images/family/debian-12';
export const ARM_IMAGE = `${IMAGE}-arm64`;
export const IMAGES: Record<string, { status: string; architecture: string; diskSizeGb: string }> = {
  [IMAGE]: { status: 'READY', architecture: 'X86_64', diskSizeGb: '10' },
  [ARM_IMAGE]: { status: 'READY', architecture: 'ARM64', diskSizeGb: '20' },
  'projects/rocky-linux-cloud/global/images/family/rocky-linux-9': {
    status: 'READY',
    architecture: 'X86_64',
    diskSizeGb: '20',
  },
  'projects/rocky-linux-cloud/global/images/family/rocky-linux-9-arm64': {
    status: 'READY',
    architecture: 'ARM64',
    diskSizeGb: '20',
  },
  'projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64': {
    status: 'READY',
    architecture: 'X86_64',
    diskSizeGb: '10',
  },
  'projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-arm64': {
    status: 'READY',
    architecture: 'ARM64',
    diskSizeGb: '10',
  },
};
for (const [family, image] of Object.entries(IMAGES)) {
  const name = `${family.split('/').at(-1)}-v20250610`;
  IMAGES[family.replace(/family\/.*/, name)] = Object.assign(image, { name });
}
export const DISK_TYPES = ['pd-standard', 'pd-balanced', 'pd-ssd', 'pd-extreme', 'hyperdisk-balanced'];
export const SUBNETS = ['default', 'rdma'];
export const BASE = `https://www.googleapis.com/compute/v1/projects/${PROJECT}`;

export const TYPES: Record<string, object> = {
  'n2-standard-4': { guestCpus: 4, memoryMb: 16_384 },
  'n4-standard-4': { guestCpus: 4, memoryMb: 16_384 },
  'n1-standard-8': { guestCpus: 8, memoryMb: 30_720 },
  'c2-standard-60': { guestCpus: 60, memoryMb: 245_760 },
  't2a-standard-2': { guestCpus: 2, memoryMb: 8192, architecture: 'ARM64' },
  'a2-highgpu-2g': {
    guestCpus: 24,
    memoryMb: 174_080,
    accelerators: [{ guestAcceleratorType: 'nvidia-tesla-a100', guestAcceleratorCount: 2 }],
  },
};

/** A custom type is in no list. */
export const CUSTOM_TYPES: Record<string, object> = { 'n2-custom-6-8192': { guestCpus: 6, memoryMb: 8192 } };

export function errorReply(code: number, reason: string, message: string): Reply {
  return { status: code, body: { error: { code, message, errors: [{ message, domain: 'global', reason }] } } };
}

export function reject(code: number, reason: string, message: string): never {
  throw new Rejection(errorReply(code, reason, message));
}

export function notFound(path: string): never {
  return reject(404, 'notFound', `The resource '${path}' was not found`);
}

/** Understands one comparison, as in `labels.team = "physics"`. */
export function matcher(url: URL) {
  const filter = url.searchParams.get('filter');
  if (!filter) return () => true;
  const [, path, value] = /^([\w.-]+) = "([^"]*)"$/.exec(filter) ?? [];
  if (!path) reject(400, 'invalid', `Invalid value for field 'filter': '${filter}'. Invalid list filter expression.`);
  return (item: object) => path.split('.').reduce((inner, key) => inner?.[key], item) === value;
}

export function pageLimit(url: URL) {
  const limit = Number(url.searchParams.get('maxResults') ?? 500);
  return limit <= 500 ? limit : reject(400, 'invalid', "Invalid value for field 'maxResults'. Must be at most 500");
}

/** Keeps what a partial-response mask such as `a,b(c,d)` selects. */
export function select(value: unknown, mask: string | null | undefined): unknown {
  if (!mask || value === undefined) return value;
  if (Array.isArray(value)) return value.map((item) => select(item, mask));
  const parts = [...mask.matchAll(/(\w+)(?:\/\w+)*(?:\(((?:[^()]|\([^()]*\))*)\))?/g)];
  return Object.fromEntries(parts.map(([, key, inner]) => [key, select(value[key], inner)]));
}
