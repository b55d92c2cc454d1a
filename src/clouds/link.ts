import { rereadFiles } from '../config/read-secrets.js';
import { findSecretRefs, type Secret, type SecretRef, type Secrets } from '../config/secret.js';
import type { Config, Provisioner } from '../config/types.js';
import { messageOf } from '../model/errors.js';
import type { Clock } from '../runtime/clock.js';
import type { Telemetry } from '../runtime/telemetry.js';
import { Adapter } from './adapter.js';
import { type CallOptions, NOT_SENT, withCall } from './call.js';
import { loadProvider } from './definition.js';
import { asCloudError, CloudError } from './errors.js';
import { Limiter } from './limiter.js';
import type { Call, Provider } from './provider.js';

interface Services {
  clock: Clock;
  telemetry: Telemetry;
  stateDir: string;
  /** Told of rotated values before they are used, so that they can be scrubbed. */
  onSecrets(secrets: Secret[]): void;
}

interface Configured {
  config: Config;
  secrets: Secrets;
}

/** How often refused credentials may cause the adapter to be loaded anew. */
const RENEWAL_REST_MS = 60_000;

/** One provisioner's adapter behind its rate limiter. It is replaced when its credentials may have changed. */
export class CloudLink {
  #secrets: Secrets;
  #adapter: Adapter;
  #renewedAt = Number.NEGATIVE_INFINITY;
  #retired = false;
  readonly #authRefs: SecretRef[];

  constructor(
    readonly configured: Configured,
    readonly provisioner: Provisioner,
    readonly limiter: Limiter,
    private readonly services: Services,
  ) {
    const { auth } = (provisioner.settings ?? {}) as { auth?: unknown };
    this.#authRefs = findSecretRefs(auth, []).map(({ ref }) => ref);
    this.#secrets = configured.secrets;
    this.#adapter = this.#newAdapter();
  }

  provider(): Promise<Provider> {
    return this.#current().provider();
  }

  /** Throws only CloudErrors. `errorOf` finds one that the adapter returned, so that its `Retry-After` counts too. */
  async call<T>(
    operation: string,
    fn: (provider: Provider, call: Call) => Promise<T>,
    options: CallOptions & { errorOf?(result: T): CloudError | undefined } = {},
  ): Promise<T> {
    const { clock, telemetry } = this.services;
    const started = clock.elapsed();
    let error: CloudError | undefined;
    try {
      const limits = { clock, limiter: this.limiter, timeout: this.configured.config.timing.callTimeout };
      const result = await this.#current().use((provider) => withCall(limits, options, (call) => fn(provider, call)));
      error = options.errorOf?.(result);
      return result;
    } catch (thrown) {
      error = asCloudError(thrown);
      // An SDK reads its own files, such as a key that a variable names, only as it is loaded.
      if (error.kind === 'auth' && operation !== 'attest' && clock.elapsed() >= this.#renewedAt + RENEWAL_REST_MS) {
        this.#renew();
      }
      throw error;
    } finally {
      const told = error?.advice.retryAfterMs;
      if (!error) this.limiter.succeeded();
      else if (told !== undefined || (error.kind === 'throttled' && error.code !== NOT_SENT))
        this.limiter.throttled(told);
      telemetry.cloudCall(this.provisioner.name, operation, error?.kind ?? 'ok', clock.elapsed() - started);
    }
  }

  /** Closes the adapter once its calls have ended. */
  retire(): Promise<void> {
    this.#retired = true;
    return this.#adapter.retire();
  }

  #current(): Adapter {
    const secrets = rereadFiles(this.configured.config, this.#secrets, this.#authRefs);
    if (secrets !== this.#secrets) {
      this.services.onSecrets(secrets.all());
      this.#secrets = secrets;
      this.#renew();
    }
    return this.#adapter;
  }

  #renew(): void {
    void this.#adapter.retire();
    this.#adapter = this.#newAdapter();
    this.#renewedAt = this.services.clock.elapsed();
    if (this.#retired) void this.#adapter.retire();
  }

  #newAdapter(): Adapter {
    const { clock, stateDir } = this.services;
    const { cluster } = this.configured.config;
    const context = { cluster, provisioner: this.provisioner, secrets: this.#secrets, clock, stateDir };
    return new Adapter(() =>
      loadProvider(context).catch((error: unknown) => {
        throw error instanceof CloudError ? error : new CloudError('invalid', 'LoadFailed', messageOf(error));
      }),
    );
  }
}

/** A reload makes new adapters, since secrets may have changed, but keeps each limiter. */
export class CloudLinks {
  readonly #links = new Map<string, CloudLink>();

  constructor(private readonly services: Services) {}

  get(configured: Configured, provisioner: Provisioner): CloudLink {
    const old = this.#links.get(provisioner.name);
    if (old?.configured === configured) return old;
    const limiter = old?.limiter ?? new Limiter(this.services.clock, provisioner.rateLimits);
    limiter.limits = provisioner.rateLimits;
    const link = new CloudLink(configured, provisioner, limiter, this.services);
    this.#links.set(provisioner.name, link);
    void old?.retire();
    return link;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#links.values()].map((link) => link.retire()));
  }
}
