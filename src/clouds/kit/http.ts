import { messageOf } from '../../model/errors.js';
import { proxiedFetch } from '../../runtime/proxy.js';
import { CloudError } from '../errors.js';

/** Keeps the system's code, which tells a connection that was never made from one that broke. */
export function noAnswer(url: string | URL, error: unknown): CloudError {
  const cause = (error instanceof Error && error.cause) || error;
  const { code } = (cause ?? {}) as { code?: unknown };
  const name = typeof code === 'string' ? code : 'NoAnswer';
  return new CloudError('unknown', name, `No answer from ${new URL(url).host}: ${messageOf(cause) || name}`);
}

/** One request, with its whole reply. A redirect is not followed, since it could lead to any address. */
export async function exchange(url: string | URL, init: RequestInit): Promise<{ response: Response; text: string }> {
  try {
    const response = await proxiedFetch(url, { ...init, redirect: 'manual' });
    return { response, text: await response.text() };
  } catch (error) {
    throw noAnswer(url, error);
  }
}

/** Undefined for what is not JSON, such as a gateway's error page. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
