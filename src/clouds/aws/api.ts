import { EC2Client } from '@aws-sdk/client-ec2';
import { PricingClient } from '@aws-sdk/client-pricing';
import { defaultProvider } from '@aws-sdk/credential-provider-node';
import { proxyAgent } from '../../runtime/proxy.js';
import type { ProviderContext } from '../definition.js';
import { abortable } from '../kit/calls.js';
import { readText } from '../kit/settings.js';
import type { Call } from '../provider.js';
import { classify } from './errors.js';
import type { AwsSettings } from './settings.js';

export interface SendOptions {
  abortSignal: AbortSignal;
}

/** The most values that EC2 takes in a call's filters. */
export const MAX_FILTER_VALUES = 200;

/** The SDK's clients. Each request through `send` is permitted first, tried once, and its error classified. */
export class Api {
  readonly ec2: EC2Client;
  readonly pricing: PricingClient;
  readonly #hidden: string[];

  constructor(readonly context: ProviderContext<AwsSettings>) {
    const { provisioner, secrets } = context;
    const { region, auth } = provisioner.settings;
    const credentials = auth && {
      accessKeyId: readText(auth.accessKeyId, secrets),
      secretAccessKey: secrets.get(auth.secretAccessKey).reveal(),
      sessionToken: auth.sessionToken && secrets.get(auth.sessionToken).reveal(),
    };
    this.#hidden = Object.values(credentials ?? {}).filter((value) => value !== undefined);
    const agent = proxyAgent({ keepAlive: true });
    const transport = {
      requestHandler: { httpAgent: agent, httpsAgent: agent },
      maxAttempts: 1,
      retryMode: 'standard',
    };
    const shared = {
      ...transport,
      credentials: credentials ?? defaultProvider({ clientConfig: transport }),
      endpoint: provisioner.endpoint,
    };
    this.ec2 = new EC2Client({ ...shared, region });
    // One region of each partition serves the prices of all.
    this.pricing = new PricingClient({ ...shared, region: region.startsWith('cn-') ? 'cn-northwest-1' : 'us-east-1' });
  }

  async send<T>(
    call: Call,
    bucket: string | undefined,
    request: (options: SendOptions) => Promise<T>,
    hidden: string[] = [],
  ): Promise<T> {
    try {
      const abortSignal = await call.permit(bucket);
      return await abortable(request({ abortSignal }), abortSignal);
    } catch (error) {
      throw classify(error, this.context.clock.now(), [...this.#hidden, ...hidden]);
    }
  }

  /** An empty page may still have a token, so only its absence ends a listing. */
  async *pages<Page extends { NextToken?: string }>(
    call: Call,
    request: (token: string | undefined, options: SendOptions) => Promise<Page>,
    bucket = 'read',
  ): AsyncGenerator<Page> {
    let token: string | undefined;
    do {
      const page = await this.send(call, bucket, (options) => request(token, options));
      yield page;
      token = page.NextToken;
    } while (token);
  }

  close(): void {
    this.ec2.destroy();
    this.pricing.destroy();
  }
}
