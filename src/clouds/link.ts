import type { Secrets } from '../config/secret.js';
import type { Config, Provisioner } from '../config/types.js';
import { messageOf } from '../model/errors.js';
import type { Clock } from '../runtime/clock.js';
import type { Telemetry } from '../runtime/telemetry.js';
import { type CallOptions, NOT_SENT, withCall } from './call.js';
import { loadProvider } from './definition.js';
import { asCloudError, CloudError } from './errors.js';
import { Limiter } from './limiter.js';
import type { Call, Provider } from './provider.js';

interface Services {
  clock: Clock;
  telemetry: Telemetry;
  stateDir: string;
}

interface Configured {
  config: Config;
  secrets: Secrets;
}

/** One provisioner's adapter, loaded on first use, behind its rate limiter. */
export class CloudLink {
  #loading: Promise<Provider> | undefined;
  #calls = 0;
  #retired = false;

  constructor(
    readonly configured: Configured,
    readonly provisioner: Provisioner,
    readonly limiter: Limiter,
    private readonly services: Services,
  ) {}

  provider(): Promise<Provider> {
    const { provisioner, configured, services } = this;
    const { clock, stateDir } = services;
    this.#loading ??= loadProvider({
      cluster: configured.config.cluster,
      provisioner,
      secrets: configured.secrets,
      clock,
      stateDir,
    }).catch((error: unknown) => {
      this.#loading = undefined;
      throw error instanceof CloudError ? error : new CloudError('invalid', 'LoadFailed', messageOf(error));
    });
    return this.#loading;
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
    this.#calls++;
    try {
      const provider = await this.provider();
      const limits = { clock, limiter: this.limiter, timeout: this.configured.config.timing.callTimeout };
      const result = await withCall(limits, options, (call) => fn(provider, call));
      error = options.errorOf?.(result);
      return result;
    } catch (thrown) {
      error = asCloudError(thrown);
      throw error;
    } finally {
      const told = error?.advice.retryAfterMs;
      if (!error) this.limiter.succeeded();
      else if (told !== undefined || (error.kind === 'throttled' && error.code !== NOT_SENT))
        this.limiter.throttled(told);
      telemetry.cloudCall(this.provisioner.name, operation, error?.kind ?? 'ok', clock.elapsed() - started);
      if (--this.#calls === 0 && this.#retired) await this.retire();
    }
  }

  /** Closes the adapter once its calls have ended. */
  async retire(): Promise<void> {
    this.#retired = true;
    if (this.#calls) return;
    const loading = this.#loading;
    this.#loading = undefined;
    await loading?.then((provider) => provider.close?.()).catch(() => undefined);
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
