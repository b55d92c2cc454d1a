import { CloudError, type ErrorClass } from '../errors.js';
import { unlessCode } from '../kit/calls.js';

export interface ErrorBody {
  message?: string;
  errorCode?: string;
  class?: string;
}

export const NOT_FOUND = 'NotFound';
export const QUOTA_REMEDY = "Raise the project's quota under Quota and Regions in the control panel";
export const STOCK_REMEDY = 'List another type or region for this pool';
export const SIGN_IN_REMEDY = 'Check `auth`, and that `api` is where the account was opened (eu, ca or us)';

/** OVHcloud passes OpenStack's refusals on as prose, so these are tried in order against `code: message`. */
const KNOWN: [RegExp, ErrorClass, string][] = [
  [
    /(maximum (number|amount) of|too many) node ?pools/i,
    'quota',
    'Use another cluster, or delete node pools of this one',
  ],
  [/no more IP addresses/i, 'capacity', "Enlarge the private network's subnet, or use another network"],
  [/is locked/i, 'invalid', 'Unlock it with `openstack server unlock`'],
  [/quota|maximum (number|amount)/i, 'quota', QUOTA_REMEDY],
  [/out of stock|no valid host|not enough (hosts|resources)/i, 'capacity', STOCK_REMEDY],
  [/NOT_GRANTED_CALL|not (been )?granted/i, 'auth', 'Grant the calls that docs/clouds/ovh.md or ovh-mks.md lists'],
  [/INVALID_(SIGNATURE|KEY|CREDENTIAL)|NOT_CREDENTIAL|Invalid (signature|application key)/i, 'auth', SIGN_IN_REMEDY],
  [/service does not exist/i, 'invalid', 'Check `project`, and that these credentials may see it'],
  [/service is expired/i, 'auth', 'Settle the bills of the project'],
];

export function classify(status: number, body: ErrorBody, queryId?: string | null, retryAfterMs?: number): CloudError {
  const code = body.errorCode ?? body.class ?? `Http${status}`;
  // OVHcloud's support asks for the query id.
  const message = `${body.message ?? `OVHcloud answered ${status}`}${queryId ? ` (query ${queryId})` : ''}`;
  if (status === 429) return new CloudError('throttled', code, message, { retryAfterMs });
  if (status < 400 || status >= 500 || status === 408)
    return new CloudError('unknown', code, message, { retryAfterMs });
  const [, kind, remedy] = KNOWN.find(([form]) => form.test(`${code}: ${body.message}`)) ?? [];
  if (kind) return new CloudError(kind, code, message, { remedy });
  if (status === 401 || status === 403) return new CloudError('auth', code, message, { remedy: SIGN_IN_REMEDY });
  // Without a message, it might be about a name that an earlier try has taken.
  if (status === 409 && !body.message) return new CloudError('unknown', code, message);
  // A proxy's 404 has no message, and is no word on the resource.
  const missing = status === 404 && body.message !== undefined;
  return new CloudError('invalid', missing ? NOT_FOUND : code, message, {
    remedy: 'Correct the setting that it names',
  });
}

export const unlessMissing = unlessCode(new RegExp(`^${NOT_FOUND}$`));
