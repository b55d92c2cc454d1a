import { CloudError, type ErrorClass } from '../errors.js';
import { unlessCode } from '../kit/calls.js';

/** Resource Manager's error. The cause is often a level or two down. */
export interface ErrorBody {
  code?: string;
  message?: string;
  details?: ErrorBody[];
}

const SIGN_IN = 'Check `auth`, and that it belongs to the tenant of `subscription`';

const SETTING = 'Correct the setting that it names';

/** Tried in order against `code: message`. */
const KNOWN: [RegExp, ErrorClass, string?][] = [
  [
    /^(Overconstrained)?(Zonal)?Allocation(Failed|Request)\w*:|^SkuNotAvailable:/,
    'capacity',
    'List more zones or types; `az vm list-skus` shows those that the subscription may use',
  ],
  [/^SubnetIsFull:/, 'capacity', 'Use a larger subnet'],
  [
    /^(\w*QuotaExceeded\w*|\w+LimitReached):|^OperationNotAllowed:.*(quota|LowPriorityCores)/is,
    'quota',
    'Ask for more under Quotas in the Azure portal. Spot VMs have a quota of their own',
  ],
  [
    /^DenyAssignmentAuthorizationFailed:|deny assignment/,
    'auth',
    'A deny assignment forbids this, whatever the role grants. Ask whoever manages the resource group',
  ],
  [
    /^(KeyVault|DiskEncryptionSet)\w*:/,
    'invalid',
    "Check that the disks' key is enabled, and that the disk encryption set may use it",
  ],
  [/^(Linked)?AuthorizationFailed:/, 'auth', 'Grant the action that it names: see docs/clouds/azure.md'],
  [
    /^RequestDisallowedBy\w+:/,
    'auth',
    "Meet the organisation's policy that it names, through `tags`, `region` or the type, or ask for an exemption",
  ],
  [/^ScopeLocked:/, 'auth', 'Remove the lock from the resource group or the VM'],
  [/^(Expired|Invalid)AuthenticationToken\w*:/, 'auth', SIGN_IN],
  [/^(ReadOnly)?DisabledSubscription:/, 'auth', 'Enable the subscription again'],
  [/^(SubscriptionNotFound|InvalidSubscriptionId):/, 'invalid', 'Check `subscription`'],
  [/^ResourceGroupNotFound:/, 'invalid', 'Create the group with `az group create`, or correct `resourceGroup`'],
  [/^MissingSubscriptionRegistration:/, 'invalid', 'Register the namespace that it names with `az provider register`'],
  [/^\w*ImageNotFound:/, 'invalid', 'Check `image`; `az vm image list` shows what the region has'],
  [
    /^(VMMarketplaceInvalidInput|MarketplacePurchaseEligibilityFailed|ResourcePurchaseValidationFailed):/,
    'invalid',
    "Accept the image's terms with `az vm image terms accept`, and set `extra.plan`",
  ],
  [/^InvalidResourceReference:/, 'invalid', 'Check that `subnet` and `securityGroups` exist in this region'],
  [/^ResourceGroupBeingDeleted:/, 'invalid', 'Set `resourceGroup` to a group that stays'],
  // These say that the VM exists and is busy, so a launch that meets one has not been refused.
  [
    /^(Conflict|AnotherOperationInProgress|OperationPreempted|RetryableError|PreconditionFailed|PropertyChangeNotAllowed):|^OperationNotAllowed:.*(being deleted|marked for deletion|in progress|not running)/is,
    'unknown',
  ],
  [/^(InvalidParameter|BadRequest|OperationNotAllowed|NotSupported):/, 'invalid', SETTING],
];

function flatten(body: ErrorBody): ErrorBody[] {
  return [body, ...(Array.isArray(body.details) ? body.details.flatMap(flatten) : [])];
}

function byStatus(status: number | undefined): [ErrorClass, string?] {
  if (status === 401 || status === 403) return ['auth', SIGN_IN];
  const refused = status !== undefined && status >= 400 && ![408, 412, 499].includes(status);
  return refused ? ['invalid', SETTING] : ['unknown'];
}

/** Without `status`, the error comes from inside an operation or a VM. */
export function classify(body: ErrorBody, status?: number, retryAfterMs?: number): CloudError {
  const levels = flatten(body);
  const message =
    [...new Set(levels.map((level) => level.message).filter(Boolean))].join(' ') ||
    (status ? `Azure answered ${status}` : 'Azure gave no reason');
  const code = body.code ?? (status ? `Http${status}` : 'Failed');
  // A throttle can carry the code of a quota, and a 5xx is no proof of a refusal whatever its code.
  if (status === 429) return new CloudError('throttled', code, message, { retryAfterMs });
  if (status && status >= 500) return new CloudError('unknown', code, message, { retryAfterMs });
  for (const level of levels.toReversed()) {
    const [, kind, remedy] = KNOWN.find(([form]) => form.test(`${level.code}: ${level.message}`)) ?? [];
    if (kind) return new CloudError(kind, level.code ?? code, message, { remedy });
  }
  const [kind, remedy] = byStatus(status);
  return new CloudError(kind, code, message, { remedy, retryAfterMs });
}

export function signInError(message: string): CloudError {
  return new CloudError('auth', 'SignInFailed', message, { remedy: SIGN_IN });
}

/** Undefined in place of "not found". A missing subscription stays an error: it says nothing of the resource. */
export const unlessMissing = unlessCode(/^(Resource|ResourceGroup|Operation)?NotFound$/);
