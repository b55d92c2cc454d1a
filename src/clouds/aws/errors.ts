import { MASK } from '../../config/secret.js';
import { messageOf } from '../../model/errors.js';
import { CloudError, type ErrorClass, retryAfterMs } from '../errors.js';

const PERMISSIONS = 'Grant the permissions in docs/clouds/aws.md';
const CREDENTIALS = "Check the provisioner's auth, or the credentials in Muster's environment";
const SETTINGS = "Correct the provisioner's or machine's settings; `muster doctor` checks them";
const MAX_MESSAGE_LENGTH = 600;

/** By EC2's code. The first match wins. */
const RULES: [code: RegExp, kind: ErrorClass, remedy?: string][] = [
  // The token has been used, so instances exist or did.
  [/^Idempotent/, 'unknown'],
  [/^(RequestLimitExceeded|RequestResourceCountExceeded|Throttl|TooManyRequests)/, 'throttled'],
  [/^InsufficientFreeAddressesInSubnet$/, 'capacity', 'Add a subnet with free addresses'],
  [/^ReservationCapacityExceeded$/, 'capacity', 'Enlarge the reservation, or add a machine without one'],
  [/^Unsupported$/, 'capacity', 'Check that the zone offers this type with these settings'],
  [/^(Insufficient\w*Capacity|UnfulfillableCapacity|SpotMaxPriceTooLow)/, 'capacity', 'Add subnets or instance types'],
  [/(Limit|Count)Exceeded$/, 'quota', 'Ask for more in Service Quotas, or lower maxNodes'],
  [/ServiceLinkedRole/, 'auth', 'Run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`'],
  [/^(UnauthorizedOperation|AccessDenied)/, 'auth', PERMISSIONS],
  [/^RequestExpired$/, 'auth', "Renew the session's credentials, or correct this host's clock"],
  [/^OptInRequired$/, 'auth', 'Enable the region, or subscribe to the image in AWS Marketplace'],
  [/^(Blocked|PendingVerification)$/, 'auth', 'Ask AWS Support about the state of the account'],
  [/^(AuthFailure|SignatureDoesNotMatch|InvalidClientTokenId|ExpiredToken|UnrecognizedClient)/, 'auth', CREDENTIALS],
  [/^(Credentials|Token)ProviderError$/, 'auth', CREDENTIALS],
  [/^InvalidAMIID/, 'invalid', 'Set `image` to an AMI of this region that the account may use'],
  [/^InvalidSubnet/, 'invalid', 'Set `subnets` to subnets of this account and region'],
  [/^Invalid(Security)?Group/, 'invalid', "Set `securityGroups` to groups in the subnets' VPC"],
  [/^InvalidKeyPair/, 'invalid', 'Set `sshKey` to the name of a key pair in this region'],
  [/^InvalidPlacementGroup/, 'invalid', 'Set `placement` to a placement group in this region'],
  [/^InvalidCapacityReservation/, 'invalid', 'Set `reservation` to an active reservation for this type and zone'],
  [/^InvalidKMSKey/, 'invalid', "Let Muster's role use the key that encrypts the disks"],
  [/^OperationNotPermitted$/, 'invalid', "Turn off the instance's termination protection, if it is on"],
];

function byCode(code: string): { kind: ErrorClass; remedy?: string } | undefined {
  const rule = RULES.find(([pattern]) => pattern.test(code));
  return rule && { kind: rule[1], remedy: rule[2] };
}

function byStatus(status: number | undefined): { kind: ErrorClass; remedy?: string } {
  if (status === undefined) return { kind: 'unknown', remedy: "Check that this host can reach the region's endpoint" };
  if (status === 429) return { kind: 'throttled' };
  if (status === 401 || status === 403) return { kind: 'auth', remedy: CREDENTIALS };
  const refused = status >= 400 && status < 500 && status !== 408;
  return refused ? { kind: 'invalid', remedy: SETTINGS } : { kind: 'unknown' };
}

interface SdkError {
  name?: string;
  code?: unknown;
  $metadata?: { httpStatusCode?: number };
  $response?: { headers?: Record<string, string> };
}

/** AWS may quote the signed request after the first line, or a refused value within it. */
function safeMessage(error: unknown, hidden: string[]): string {
  let message = messageOf(error).replace(/(\n| ?Encoded authorization failure message).*/s, '');
  for (const value of hidden) if (value) message = message.replaceAll(value, MASK);
  return message.slice(0, MAX_MESSAGE_LENGTH);
}

export function classify(error: unknown, now: number, hidden: string[]): CloudError {
  if (error instanceof CloudError) return error;
  const { name = 'Unknown', code: systemCode, $metadata, $response } = (error ?? {}) as SdkError;
  const code = typeof systemCode === 'string' ? systemCode : name;
  const { kind, remedy } = byCode(code) ?? byStatus($metadata?.httpStatusCode);
  const advice = { remedy, retryAfterMs: retryAfterMs($response?.headers?.['retry-after'], now) };
  return new CloudError(kind, code, safeMessage(error, hidden) || code, advice);
}

/** Why EC2 ended an instance, unless someone asked it to or it was preempted. */
export function stateError(reason: string, message = reason): CloudError | undefined {
  if (!/^(Client|Server)\./.test(reason) || /Initiated|SpotInstance/.test(reason)) return undefined;
  const code = reason.replace(/^\w+\./, '');
  const { kind, remedy } = byCode(code) ?? byStatus(reason.startsWith('Client.') ? 400 : 500);
  return new CloudError(kind, code, message, { remedy });
}
