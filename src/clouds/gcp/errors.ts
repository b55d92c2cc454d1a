import { z } from 'zod';
import { CloudError, type ErrorClass } from '../errors.js';
import { parseJson } from '../kit/http.js';

export const NOT_FOUND = 'notFound';

const ACCESS = 'Check `auth`, and grant the permissions in docs/clouds/gcp.md';
const SETTINGS = "Correct what it names: the provisioner's project, zones, image or subnet, or the machine's type";

/** Requests name a reason in camelCase, and operations a code in capitals. The first match wins. */
const CLASSES: [RegExp, ErrorClass, string?][] = [
  [/rate_?(limit_?)?exceeded/i, 'throttled'],
  [
    /resource_?pool_?exhausted|insufficient_?capacity|stockout|VM_MIN_COUNT/i,
    'capacity',
    'Add zones or machine types to fall back on',
  ],
  [/quota|limit_?exceeded/i, 'quota', 'Raise the quota under IAM & Admin, or lower maxNodes'],
  [/IP_SPACE_EXHAUSTED/, 'quota', "Expand the subnet's range, or use another subnet"],
  [/accessNotConfigured|SERVICE_DISABLED/, 'auth', 'Run: gcloud services enable compute.googleapis.com'],
  [/permission|forbidden|access_?denied|authError/i, 'auth', ACCESS],
  [/condition_?not_?met/i, 'invalid', 'An organization policy forbids this VM: change the setting that it names'],
  // Only a look-up can tell whose it is.
  [/already_?exists/i, 'unknown'],
];

function classify(status: number, code: string, message: string, retryAfterMs?: number): CloudError {
  // A reservation that is used up is reported as a bad argument.
  const usedUp = /reservation.*(not have (enough|available)|insufficient)/i.test(message);
  const [, kind, remedy] = CLASSES.find(([pattern]) => pattern.test(usedUp ? 'stockout' : code)) ?? [];
  if (kind) return new CloudError(kind, code, message, { remedy, retryAfterMs });
  if (status === 429) return new CloudError('throttled', code, message, { retryAfterMs });
  if (status === 401 || status === 403) return new CloudError('auth', code, message, { remedy: ACCESS });
  const refused = status >= 400 && status < 500 && ![408, 409, 499].includes(status);
  return new CloudError(
    refused ? 'invalid' : 'unknown',
    code,
    message,
    refused ? { remedy: SETTINGS } : { retryAfterMs },
  );
}

const errorReply = z.object({
  error: z.object({
    message: z.string().optional(),
    status: z.string().optional(),
    errors: z.array(z.object({ reason: z.string().optional() })).optional(),
  }),
});

export function replyError(status: number, body: string, retryAfterMs: number | undefined): CloudError {
  const error = errorReply.safeParse(parseJson(body)).data?.error;
  const fallback = error && status === 404 ? NOT_FOUND : (error?.status ?? `HTTP${status}`);
  // GCP quotes the value that it refuses, and a startup script may hold secrets.
  const message = error?.message?.replace(/(metadata[^']*'): '.*'/s, '$1: (withheld)');
  return classify(status, error?.errors?.[0]?.reason ?? fallback, message ?? `GCP answered ${status}`, retryAfterMs);
}

interface Finished {
  httpErrorStatusCode?: number | null;
  error?: { errors?: { code?: string | null; message?: string | null }[] | null } | null;
}

/** DONE is not success. A bulk insert puts a summary first, and the cause after it. */
export function operationError({ error, httpErrorStatusCode }: Finished): CloudError | undefined {
  const errors = error?.errors ?? [];
  const cause = errors.find(({ code }) => code !== 'VM_MIN_COUNT_NOT_REACHED') ?? errors[0];
  if (!cause) return undefined;
  return classify(httpErrorStatusCode ?? 500, cause.code ?? 'Unknown', cause.message ?? 'The operation failed');
}

/** A 404 that is about the project, the zone or the route says nothing of the resource that was asked for. */
export function isMissing(error: unknown, collection: 'instances' | 'operations'): boolean {
  if (!(error instanceof CloudError) || ![NOT_FOUND, 'RESOURCE_NOT_FOUND'].includes(error.code)) return false;
  const named = /'(projects\/[^']*)'/.exec(error.message)?.[1];
  return named ? named.includes(`/${collection}/`) : !/\b(project|zone)\b/i.test(error.message);
}
