import { Agent } from 'node:http';
import { Agent as SecureAgent } from 'node:https';
import { EC2Client } from '@aws-sdk/client-ec2';
import { PricingClient } from '@aws-sdk/client-pricing';
import { proxyAgent } from '../../runtime/proxy.js';
import type { ProviderContext } from '../definition.js';
import { abortable } from '../kit/calls.js';
import type { Call } from '../provider.js';
import { Credentials } from './credentials.js';
import { classify, refusesKeys } from './errors.js';
import type { AwsSettings } from './settings.js';

export interface SendOptions {
  abortSignal: AbortSignal;
}

/** The most values that EC2 takes in a call's filters. */
export const MAX_FILTER_VALUES = 200;

/** How every client connects, those that fetch credentials too. */
export interface Transport {
  requestHandler: { httpAgent: Agent; httpsAgent: Agent };
  maxAttempts: 1;
  retryMode: 'standard';
}

function createTransport(): Transport {
  const pooled = { keepAlive: true, maxSockets: 50 };
  const agent = proxyAgent({ keepAlive: true });
  const requestHandler = { httpAgent: agent ?? new Agent(pooled), httpsAgent: agent ?? new SecureAgent(pooled) };
  return { requestHandler, maxAttempts: 1, retryMode: 'standard' };
}

/** The SDK's clients. Each request through `send` is permitted first, tried once, and its error classified. */
export class Api {
  readonly ec2: EC2Client;
  readonly pricing: PricingClient;
  /** For the clients that are seldom needed, and so are loaded late. All share their connections. */
  readonly options: Transport & { region: string; endpoint?: string; credentials: Credentials['provider'] };
  readonly #credentials: Credentials;

  constructor(readonly context: ProviderContext<AwsSettings>) {
    const { endpoint, settings } = context.provisioner;
    const { region } = settings;
    const transport = createTransport();
    this.#credentials = new Credentials(context, transport);
    this.options = { ...transport, region, endpoint, credentials: this.#credentials.provider };
    this.ec2 = new EC2Client(this.options);
    // One region of each partition serves the prices of all.
    const pricingRegion = region.startsWith('cn-') ? 'cn-northwest-1' : 'us-east-1';
    this.pricing = new PricingClient({ ...this.options, region: pricingRegion });
  }

  async send<T>(
    call: Call,
    bucket: string | undefined,
    request: (options: SendOptions) => Promise<T>,
    hidden: string[] = [],
  ): Promise<T> {
    try {
      // Before the permit, so that a launch whose keys can't be had is known not to have been sent.
      await this.#credentials.refresh(call);
      const abortSignal = await call.permit(bucket);
      return await abortable(request({ abortSignal }), abortSignal);
    } catch (thrown) {
      const error = classify(thrown, this.context.clock.now(), [...this.#credentials.hidden(), ...hidden]);
      if (refusesKeys(error)) this.#credentials.forget();
      throw error;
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
    for (const agent of Object.values(this.options.requestHandler)) agent.destroy();
  }
}
