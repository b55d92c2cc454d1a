import type { Arch, System } from '../../model/catalog.js';
import { unlessCode } from '../kit/calls.js';
import type { Call } from '../provider.js';
import type { GcpApi } from './api.js';
import { NOT_FOUND } from './errors.js';
import { imagePath, lastPart } from './request.js';
import type { Image } from './sdk.js';

/** Each publisher's own project, and its families. */
const PUBLISHED: Partial<Record<System, { project: string } & Record<Arch, string>>> = {
  'ubuntu-24.04': { project: 'ubuntu-os-cloud', amd64: 'ubuntu-2404-lts-amd64', arm64: 'ubuntu-2404-lts-arm64' },
  'debian-12': { project: 'debian-cloud', amd64: 'debian-12', arm64: 'debian-12-arm64' },
  'rocky-9': { project: 'rocky-linux-cloud', amd64: 'rocky-linux-9', arm64: 'rocky-linux-9-arm64' },
};

export async function readImage(api: GcpApi, name: string, call: Call): Promise<Image> {
  const path = imagePath(name, api.project);
  const project = path.split('/')[1];
  const [image] = await api.send(call, 'read', (options) =>
    path.includes('/family/')
      ? api.images.getFromFamily({ project, family: lastPart(path) }, options)
      : api.images.get({ project, image: lastPart(path) }, options),
  );
  return image;
}

export function archOfImage(image: Image | undefined): Arch | undefined {
  return ({ ARM64: 'arm64', X86_64: 'amd64' } as const)[String(image?.architecture)];
}

export async function newestImage(api: GcpApi, system: System, arch: Arch, call: Call): Promise<string | undefined> {
  const { project, [arch]: family } = PUBLISHED[system] ?? {};
  const images = `projects/${project}/global/images`;
  const image = await unlessCode(new RegExp(`^${NOT_FOUND}$`))(readImage(api, `${images}/family/${family}`, call));
  return image && `${images}/${image.name}`;
}
