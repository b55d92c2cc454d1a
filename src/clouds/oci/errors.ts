import { CloudError, type ErrorClass } from '../errors.js';
import { parseJson } from '../kit/http.js';

/** OCI gives one answer for what doesn't exist and for what the caller may not see. */
export const NOT_FOUND = 'NotAuthorizedOrNotFound';

const REMEDIES: Partial<Record<ErrorClass, string>> = {
  capacity: 'Add availability domains or shapes to fall back on',
  quota: 'Raise the service limit or compartment quota, or lower maxNodes',
  auth: "Check `auth`, this host's clock, the OCIDs and their region, and the policy in docs/clouds/oci.md",
  invalid: "Correct what it names: the provisioner's image, subnet or availability domains, or the shape and its size",
};

function classOf(status: number, code: string, message: string): ErrorClass {
  // A stockout is a 500 that only its message tells from a real fault.
  if (/out of (host )?capacity|OutOf(Host)?Capacity/i.test(`${code} ${message}`)) return 'capacity';
  if (status === 429 || code === 'TooManyRequests') return 'throttled';
  if (code === 'LimitExceeded' || code === 'QuotaExceeded') return 'quota';
  if (status === 401 || status === 403 || code === NOT_FOUND) return 'auth';
  // A 409 may be about an earlier try with the same token.
  return status >= 400 && status < 500 && status !== 408 && status !== 409 ? 'invalid' : 'unknown';
}

export function classify(status: number, code: string, message: string, retryAfterMs?: number): CloudError {
  const kind = classOf(status, code, message);
  return new CloudError(kind, code, message, { remedy: REMEDIES[kind], retryAfterMs });
}

export function replyError(status: number, body: string, retryAfterMs: number | undefined): CloudError {
  const reply = parseJson(body) as { code?: unknown; message?: unknown } | null | undefined;
  const message = String(reply?.message ?? `OCI answered ${status}`);
  return classify(status, String(reply?.code ?? `HTTP${status}`), message, retryAfterMs);
}

export function isNotFound(error: unknown): boolean {
  return error instanceof CloudError && error.code === NOT_FOUND;
}
