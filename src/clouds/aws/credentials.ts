import { defaultProvider } from '@aws-sdk/credential-provider-node';
import type { AwsCredentialIdentity } from '@smithy/types';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import { Cache } from '../kit/cache.js';
import { abortable } from '../kit/calls.js';
import { readText } from '../kit/settings.js';
import type { Call } from '../provider.js';
import type { Transport } from './api.js';
import type { AwsSettings } from './settings.js';

type Keys = AwsCredentialIdentity;

const RENEW_EARLY_MS = 300_000;
/** Keys in a profile don't say when they end, though a tool may be rewriting them. */
const REREAD_MS = 60_000;

/** The keys that requests are signed with: those of `auth` or of the SDK's chain, or a session of the role. */
export class Credentials {
  readonly #cache: Cache<Keys>;
  #own: Keys | undefined;
  #current: Keys | undefined;

  constructor(
    private readonly context: ProviderContext<AwsSettings>,
    private readonly transport: Transport,
  ) {
    const { clock, provisioner, secrets } = context;
    this.#cache = new Cache(clock, ({ expiration }) =>
      expiration ? Math.max(REREAD_MS, expiration.getTime() - clock.now() - RENEW_EARLY_MS) : REREAD_MS,
    );
    const { accessKeyId, secretAccessKey, sessionToken, assumeRole } = provisioner.settings.auth ?? {};
    if (!accessKeyId || !secretAccessKey) return;
    this.#own = {
      accessKeyId: readText(accessKeyId, secrets),
      secretAccessKey: secrets.get(secretAccessKey).reveal(),
      sessionToken: sessionToken && secrets.get(sessionToken).reveal(),
    };
    if (!assumeRole) this.#current = this.#own;
  }

  /** For the SDK's clients, after `refresh`. Unless it says that it is memoized, they keep its first answer for ever. */
  readonly provider = Object.assign(async (): Promise<Keys> => ({ ...(this.#current as Keys) }), { memoized: true });

  /** The values that no error may quote. */
  hidden(): string[] {
    return [this.#own, this.#current]
      .flatMap((keys) => [keys?.accessKeyId, keys?.secretAccessKey, keys?.sessionToken])
      .filter((value) => value !== undefined);
  }

  /** Keys that can't be renewed just now are used for as long as they may last. */
  async refresh(call: Call): Promise<void> {
    if (this.#own && this.#current === this.#own) return;
    const expiry = this.#current?.expiration?.getTime() ?? Number.POSITIVE_INFINITY;
    const spent = !this.#current || expiry <= this.context.clock.now();
    const load = (): Promise<Keys> => this.#load(call);
    this.#current = (await this.#cache.tryGet('', load, () => spent)) ?? this.#current;
  }

  /** After AWS has refused them. */
  forget(): void {
    this.#cache.clear();
  }

  async #load(call: Call): Promise<Keys> {
    const { cluster, provisioner } = this.context;
    const { region, auth } = provisioner.settings;
    const abortSignal = await call.permit('read');
    // A new chain each time, since one keeps both the files that it has read and the keys that it found.
    const chain = { ignoreCache: true, clientConfig: this.transport, parentClientConfig: { region } };
    const own = this.#own ?? (await abortable(defaultProvider(chain)(), abortSignal));
    if (!auth?.assumeRole) return own;

    const { AssumeRoleCommand, STSClient } = await import('@aws-sdk/client-sts');
    const sts = new STSClient({ ...this.transport, region, endpoint: provisioner.endpoint, credentials: { ...own } });
    const command = new AssumeRoleCommand({
      RoleArn: auth.assumeRole,
      RoleSessionName: `muster-${cluster}`,
      ExternalId: auth.externalId && readText(auth.externalId, this.context.secrets),
    });
    const { Credentials: session } = await abortable(sts.send(command, { abortSignal }), abortSignal);
    if (!session?.AccessKeyId || !session.SecretAccessKey) {
      throw new CloudError('unknown', 'EmptyReply', 'The reply to AssumeRole holds no keys');
    }
    const { AccessKeyId, SecretAccessKey, SessionToken, Expiration } = session;
    return {
      accessKeyId: AccessKeyId,
      secretAccessKey: SecretAccessKey,
      sessionToken: SessionToken,
      expiration: Expiration,
    };
  }
}
