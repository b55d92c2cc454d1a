import type { Agent } from 'node:http';
import type { AccessToken, TokenCredential } from '@azure/identity';
import { messageOf } from '../../model/errors.js';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import { abortable } from '../kit/calls.js';
import { readText } from '../kit/settings.js';
import type { Call } from '../provider.js';
import { signInError } from './errors.js';
import type { AzureSettings } from './settings.js';

const RENEW_EARLY_MS = 120_000;

export interface Transport {
  retryOptions: { maxRetries: 0 };
  tlsOptions?: { ca: string };
  agent?: Agent;
  proxyOptions?: { host: string; port: number };
}

async function credentialOf(context: ProviderContext<AzureSettings>, transport: Transport): Promise<TokenCredential> {
  const { provisioner, secrets } = context;
  const { auth, authorityHost = provisioner.endpoint } = provisioner.settings;
  if (auth && 'accessToken' in auth) {
    const token = secrets.get(auth.accessToken).reveal();
    return { getToken: async () => ({ token, expiresOnTimestamp: Number.POSITIVE_INFINITY }) };
  }
  const { ClientSecretCredential, DefaultAzureCredential } = await import('@azure/identity');
  const options = { ...transport, ...(authorityHost && { authorityHost, disableInstanceDiscovery: true }) };
  if (auth) {
    const [tenant, client] = [readText(auth.tenantId, secrets), readText(auth.clientId, secrets)];
    return new ClientSecretCredential(tenant, client, secrets.get(auth.clientSecret).reveal(), options);
  }
  if (provisioner.endpoint && !provisioner.settings.authorityHost) {
    throw new CloudError(
      'auth',
      'NoCredentials',
      "With `endpoint`, the SDK's usual sign-in would call other addresses",
      {
        remedy: 'Set `auth`, or allow it by setting `authorityHost`',
      },
    );
  }
  return new DefaultAzureCredential(options);
}

/** Bearer tokens for Resource Manager. Expiry is checked on the wall clock at each use. */
export class Tokens {
  readonly #cache: Cache<AccessToken>;
  #credential?: TokenCredential;

  constructor(
    private readonly context: ProviderContext<AzureSettings>,
    private readonly transport: Transport,
    private readonly scope: string,
  ) {
    const { clock } = context;
    this.#cache = new Cache(clock, (token) => token.expiresOnTimestamp - clock.now() - RENEW_EARLY_MS);
  }

  async get(call: Call): Promise<string> {
    return (await this.#cache.get('', () => this.#signIn(call))).token;
  }

  /** The credential goes too, because it has a cache of its own. */
  forget(): void {
    this.#cache.clear();
    this.#credential = undefined;
  }

  async #signIn(call: Call): Promise<AccessToken> {
    try {
      this.#credential ??= await credentialOf(this.context, this.transport);
      const credential = this.#credential;
      const abortSignal = await call.permit('read');
      const token = await abortable(credential.getToken(this.scope, { abortSignal }), abortSignal);
      if (!token) throw signInError('Azure gave no token');
      return token;
    } catch (error) {
      // The SDK reads a certificate's file once for each credential.
      this.#credential = undefined;
      if (error instanceof CloudError) throw error;
      const message = `Can't sign in to Azure: ${messageOf(error)}`;
      const passing = /network_error|endpoints_resolution_error|temporarily_unavailable|server_error/.test(message);
      throw passing ? new CloudError('unknown', 'SignInUnavailable', message) : signInError(message);
    }
  }
}
