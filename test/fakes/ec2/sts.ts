import type { Clock } from '../../../src/runtime/clock.js';
import type { FakeRequest, Reply } from '../http.js';
import { ACCOUNT_ID } from './account.js';
import { isSigned, type Params, xml } from './wire.js';

export const ROLE = `arn:aws:iam::${ACCOUNT_ID}:role/muster`;
export const EXTERNAL_ID = 'external-7c1e';

export interface Keys {
  id: string;
  secret: string;
  token?: string;
  expiresAt?: number;
  /** Keys of another account, which may only assume the role. */
  foreign?: true;
}

export function stsFailure(Code: string, Message: string, status = 403): Reply {
  return {
    status,
    headers: { 'content-type': 'text/xml' },
    body: xml({ ErrorResponse: { Error: { Code, Message } } }),
  };
}

/** The keys that AWS knows, and the one role, whose trust policy asks for an external id. */
export class Sts {
  /** The names of the sessions that were begun. */
  readonly sessions: string[] = [];
  outage = false;

  constructor(
    private readonly clock: Clock,
    public keys: Keys[],
  ) {}

  signerOf(request: FakeRequest, region: string, service: string) {
    return this.keys.find(
      (keys) => keys.token === request.headers['x-amz-security-token'] && isSigned(request, keys, region, service),
    );
  }

  hasExpired({ expiresAt = Number.POSITIVE_INFINITY }: Keys) {
    return expiresAt <= this.clock.now();
  }

  assumeRole(params: Params): Reply {
    if (this.outage) return stsFailure('ServiceUnavailable', 'Service is unavailable', 503);
    const name = params.get('RoleSessionName') ?? '';
    if (!/^[\w+=,.@-]{2,64}$/.test(name)) return stsFailure('ValidationError', 'Bad roleSessionName', 400);
    if (params.get('RoleArn') !== ROLE || params.get('ExternalId') !== EXTERNAL_ID) {
      const message = `User: arn:aws:iam::999999999999:user/ops is not authorized to perform: sts:AssumeRole on resource: ${params.get('RoleArn')}`;
      return stsFailure('AccessDenied', message);
    }
    const serial = this.sessions.push(name);
    const expiresAt = this.clock.now() + Number(params.get('DurationSeconds') ?? 3600) * 1000;
    const keys = {
      id: `ASIASESSION${serial}`,
      secret: `session-secret-${serial}`,
      token: `session-token-${serial}`,
      expiresAt,
    };
    this.keys.push(keys);
    const Credentials = {
      AccessKeyId: keys.id,
      SecretAccessKey: keys.secret,
      SessionToken: keys.token,
      Expiration: new Date(expiresAt).toISOString(),
    };
    return {
      headers: { 'content-type': 'text/xml' },
      body: xml({ AssumeRoleResponse: { AssumeRoleResult: { Credentials } } }),
    };
  }
}
