import type { Arch, System } from '../../model/catalog.js';
import type { Call } from '../provider.js';
import type { Azure } from './client.js';
import { unlessMissing } from './errors.js';
import { imageReference } from './request.js';

const GALLERY_API = 'api-version=2024-03-03';

/** Each is `PUBLISHER:OFFER:SKU`, and of the second generation. */
const PUBLISHED: Partial<Record<System, Record<Arch, string>>> = {
  'ubuntu-24.04': { amd64: 'Canonical:ubuntu-24_04-lts:server', arm64: 'Canonical:ubuntu-24_04-lts:server-arm64' },
  'debian-12': { amd64: 'Debian:debian-12:12-gen2', arm64: 'Debian:debian-12:12-arm64' },
  'rocky-9': { amd64: 'resf:rockylinux-x86_64:9-base', arm64: 'resf:rockylinux-aarch64:rockylinux-aarch64-9' },
};

/** Whether Azure bills its licence by a meter of its own, which the size's price leaves out. */
export function isLicensed(image: string): boolean {
  return /^(RedHat:|SUSE:sles|Canonical:.*\bpro\b)/i.test(image) && !/byos/i.test(image);
}

export async function newestImage(azure: Azure, system: System, arch: Arch, call: Call): Promise<string | undefined> {
  const line = PUBLISHED[system]?.[arch] ?? '';
  const [publisher = '', offer = '', sku = ''] = line.split(':');
  const { virtualMachineImages } = azure.compute(call, 'read');
  const versions = await unlessMissing(virtualMachineImages.list(azure.settings.region, publisher, offer, sku));
  const [newest] = (versions ?? []).map(({ name }) => name).sort((a, b) => b.localeCompare(a, 'en', { numeric: true }));
  return newest && `${line}:${newest}`;
}

/** What a size must match, as far as Azure says. */
export interface ImageFacts {
  architecture?: string;
  hyperVGeneration?: string;
}

/** Undefined if there is no such image. */
export async function readImage(azure: Azure, image: string, call: Call): Promise<ImageFacts | undefined> {
  const { subscription, region } = azure.settings;
  const { publisher, offer = '', sku = '', version, id } = imageReference(image);
  if (publisher) {
    const { virtualMachineImages } = azure.compute(call, 'read');
    const versions = await unlessMissing(virtualMachineImages.list(region, publisher, offer, sku));
    const name = versions?.findLast((each) => version === 'latest' || each.name === version)?.name;
    return name ? virtualMachineImages.get(region, publisher, offer, sku, name) : undefined;
  }
  const path = id ?? `/subscriptions/${subscription}/providers/Microsoft.Compute/locations/${region}${image}`;
  const api = /galleries\//i.test(path) ? GALLERY_API : 'api-version=2024-07-01';
  const read = async (at: string): Promise<ImageFacts | undefined> => {
    const url = `${encodeURI(at)}?${api}`;
    const answer = await unlessMissing(azure.request<{ properties?: ImageFacts }>('get', url, call, 'read'));
    return answer && { ...answer.body.properties };
  };
  // A gallery keeps the facts with the image, not with its versions.
  if (/\/versions\/(?!latest$)[^/]+$/i.test(path) && !(await read(path))) return undefined;
  return read(path.replace(/\/versions\/[^/]+$/i, ''));
}
