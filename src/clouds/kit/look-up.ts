import { asCloudError, type CloudError } from '../errors.js';
import { eachRef, isThrottle } from './calls.js';

const HOPELESS = 16;

/** For `describe`. A ref whose look-up fails is left out, as unknown, unless the cloud throttles or all fail. */
export async function lookUpEach<T>(refs: string[], ask: (ref: string) => Promise<T>): Promise<Map<string, T>> {
  const found = new Map<string, T>();
  const errors: CloudError[] = [];
  await eachRef(refs, async (ref) => {
    // A cloud that fails every look-up is not asked about them all.
    if (found.size === 0 && errors.length >= HOPELESS) return;
    try {
      found.set(ref, await ask(ref));
    } catch (error) {
      if (isThrottle(error)) throw error;
      errors.push(asCloudError(error));
    }
  });
  if (found.size === 0 && errors[0]) throw errors[0];
  return found;
}
