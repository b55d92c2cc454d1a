import type { Call } from '../provider.js';
import type { Azure } from './client.js';
import { unlessMissing } from './errors.js';
import { imageReference } from './request.js';

const GALLERY_API = 'api-version=2024-03-03';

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
