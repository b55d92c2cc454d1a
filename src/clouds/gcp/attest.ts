import { createLocalJWKSet, decodeProtectedHeader, type JSONWebKeySet, jwtVerify } from 'jose';
import { z } from 'zod';
import { messageOf } from '../../model/errors.js';
import type { Clock } from '../../runtime/clock.js';
import { CloudError } from '../errors.js';
import { exchange } from '../kit/http.js';
import type { Call } from '../provider.js';
import type { GcpApi } from './api.js';
import { locate } from './instances.js';

const KEEP_KEYS_MS = 60 * 60_000;
/** Google rotates its keys, but a made-up key id must not buy a request each time. */
const REFETCH_MS = 60_000;

const claims = z.object({
  google: z.object({
    compute_engine: z.object({
      project_id: z.string(),
      project_number: z.number().optional(),
      zone: z.string(),
      instance_id: z.string(),
    }),
  }),
});

function refusal(reason: string): CloudError {
  return new CloudError('auth', 'BadAttestation', `The instance identity token is refused: ${reason}`);
}

/** Verifies instance identity tokens against Google's published keys. */
export class Attestor {
  #keys: { set: JSONWebKeySet; fetchedAt: number } | undefined;
  #fetching: Promise<JSONWebKeySet> | undefined;

  constructor(
    private readonly api: GcpApi,
    private readonly clock: Clock,
  ) {}

  async verify(proof: string, expected: { id: string; ref: string; launch: string }, call: Call): Promise<void> {
    const token = proof.trim();
    const keys = await this.#keysFor(keyId(token), call);
    const { payload } = await jwtVerify(token, createLocalJWKSet(keys), {
      algorithms: ['RS256'],
      issuer: ['https://accounts.google.com', 'accounts.google.com'],
      audience: `muster-launch:${expected.launch}`,
      requiredClaims: ['exp'],
      currentDate: new Date(this.clock.now()),
      clockTolerance: 60,
    }).catch((error: unknown) => {
      throw refusal(messageOf(error));
    });
    const vm = claims.safeParse(payload).data?.google.compute_engine;
    if (!vm) throw refusal('it names no instance, so it was not asked for with format=full');
    const { project, zone } = locate(this.api, expected.ref);
    if (![vm.project_id, String(vm.project_number)].includes(project)) throw refusal('it is from another project');
    if (vm.zone !== zone || vm.instance_id !== expected.id) throw refusal('it is for another instance');
  }

  async #keysFor(kid: string, call: Call): Promise<JSONWebKeySet> {
    if (this.#keys) {
      const { set, fetchedAt } = this.#keys;
      const known = set.keys.some((key) => key.kid === kid);
      if (this.clock.now() - fetchedAt < (known ? KEEP_KEYS_MS : REFETCH_MS)) return set;
    }
    this.#fetching ??= this.#fetchKeys(call).finally(() => {
      this.#fetching = undefined;
    });
    return this.#fetching;
  }

  /** Its failure is `unknown`, not `auth`: the node should try again. */
  async #fetchKeys(call: Call): Promise<JSONWebKeySet> {
    const signal = await call.permit('read');
    try {
      const url = `${this.api.endpoint ?? 'https://www.googleapis.com'}/oauth2/v3/certs`;
      const { response, text } = await exchange(url, { signal });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      const set = createLocalJWKSet(JSON.parse(text)).jwks();
      this.#keys = { set, fetchedAt: this.clock.now() };
      return set;
    } catch (error) {
      throw new CloudError('unknown', 'KeysUnavailable', `Google's signing keys can't be read: ${messageOf(error)}`);
    }
  }
}

function keyId(token: string): string {
  try {
    return decodeProtectedHeader(token).kid ?? '';
  } catch {
    throw refusal('it is not a JWT');
  }
}
