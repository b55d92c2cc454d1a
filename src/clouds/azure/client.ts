import { ComputeManagementClient } from '@azure/arm-compute';
import { createComputeManagement } from '@azure/arm-compute/api';
import { proxyAgent } from '../../runtime/proxy.js';
import type { ProviderContext } from '../definition.js';
import { CloudError, retryAfterMs } from '../errors.js';
import { noAnswer, parseJson } from '../kit/http.js';
import type { Call } from '../provider.js';
import { classify, type ErrorBody } from './errors.js';
import type { AzureSettings } from './settings.js';
import { Tokens, type Transport } from './tokens.js';

const PUBLIC_CLOUD = 'https://management.azure.com';

/** The SDK's own sign-in is taken out of each pipeline, but its constructor wants a credential. */
const UNUSED_CREDENTIAL = { getToken: async (): Promise<null> => null };

/** The agent decides. Without this the SDK would parse the variables too, and throw at one that has no scheme. */
const UNUSED_PROXY = { host: 'http://localhost', port: 0 };

type Pipeline = ComputeManagementClient['pipeline'];

export interface Answer<Body> {
  status: number;
  headers: Record<string, string | undefined>;
  body: Body;
}

function errorBody(text: string | null | undefined): ErrorBody {
  const parsed = parseJson(text ?? '') as (ErrorBody & { error?: ErrorBody }) | null | undefined;
  return parsed?.error ?? parsed ?? {};
}

/**
 * The SDK's clients, with one policy in place of its sign-in, retries and redirects. The policy takes a permit for
 * every request, later pages included, and turns every failure into a CloudError.
 */
export class Azure {
  readonly settings: AzureSettings;
  /** Set when no other address may be called. */
  readonly endpoint?: string;
  readonly #origin: string;
  readonly #transport: Transport;
  readonly #tokens: Tokens;

  constructor(readonly context: ProviderContext<AzureSettings>) {
    const { settings, endpoint } = context.provisioner;
    this.settings = settings;
    this.#origin = new URL(endpoint ?? PUBLIC_CLOUD).origin;
    this.endpoint = endpoint && this.#origin;
    if (!this.#origin.startsWith('https:')) {
      throw new CloudError('invalid', 'InsecureEndpoint', 'Azure takes tokens only over https', {
        remedy: 'Give `endpoint` an https address, and `caFile` if its CA is private',
      });
    }
    const ca = settings.caFile && context.secrets.get(settings.caFile).reveal();
    const agent = proxyAgent({ keepAlive: true, ca });
    this.#transport = {
      retryOptions: { maxRetries: 0 },
      ...(ca && { tlsOptions: { ca } }),
      ...(agent && { agent, proxyOptions: UNUSED_PROXY }),
    };
    this.#tokens = new Tokens(context, this.#transport, `${this.#origin}/.default`);
  }

  groupPath(group: string = this.settings.resourceGroup): string {
    return `/subscriptions/${this.settings.subscription}/resourceGroups/${encodeURIComponent(group)}`;
  }

  compute(call: Call, bucket?: string): ComputeManagementClient {
    const client = new ComputeManagementClient(UNUSED_CREDENTIAL, this.settings.subscription, this.#options());
    this.#govern(client.pipeline, call, bucket, true);
    return client;
  }

  /** For what the compute client lacks: operations, networks and resources at large. */
  request<Body>(method: 'get' | 'delete', path: string, call: Call, bucket: string): Promise<Answer<Body>> {
    return this.#send(method, path, call, bucket, true);
  }

  async *pages<Item>(path: string, call: Call): AsyncIterable<Item> {
    for (let next: string | undefined = path; next; ) {
      const { body }: Answer<{ value: Item[]; nextLink?: string }> = await this.request('get', next, call, 'list');
      yield* body.value;
      next = body.nextLink;
    }
  }

  /** Prices and blobs, which must not be given the token. */
  async download<Body>(url: string, call: Call): Promise<Body> {
    const { origin } = new URL(url);
    if (this.endpoint && origin !== this.endpoint) {
      throw new CloudError('invalid', 'OtherAddress', `With \`endpoint\` set, Muster does not call ${origin}`);
    }
    return (await this.#send<Body>('get', url, call, 'read', false)).body;
  }

  async #send<Body>(
    method: 'get' | 'delete',
    url: string,
    call: Call,
    bucket: string,
    signed: boolean,
  ): Promise<Answer<Body>> {
    const client = createComputeManagement(UNUSED_CREDENTIAL, this.settings.subscription, this.#options());
    this.#govern(client.pipeline, call, bucket, signed);
    const { status, headers, body } = await client.pathUnchecked(url)[method]();
    return { status: Number(status), headers, body };
  }

  #options(): Transport & { endpoint: string } {
    return { ...this.#transport, endpoint: this.#origin };
  }

  #govern(pipeline: Pipeline, call: Call, bucket: string | undefined, signed: boolean): void {
    pipeline.removePolicy({ phase: 'Retry' });
    for (const name of ['bearerTokenAuthenticationPolicy', 'redirectPolicy']) pipeline.removePolicy({ name });
    pipeline.addPolicy({
      name: 'muster',
      sendRequest: async (request, next) => {
        if (signed) {
          // Links to pages and operations name Azure's own host, even when they came through a private endpoint.
          const { pathname, search } = new URL(request.url);
          request.url = this.#origin + pathname + search;
          request.headers.set('authorization', `Bearer ${await this.#tokens.get(call)}`);
        }
        const signal = await call.permit(bucket);
        request.abortSignal = signal;
        const response = await next(request).catch((error: unknown) => {
          throw noAnswer(request.url, signal.aborted ? signal.reason : error);
        });
        if (response.status < 300) return response;
        if (response.status === 401 && signed) this.#tokens.forget();
        const wait = retryAfterMs(response.headers.get('retry-after'), this.context.clock.now());
        throw classify(errorBody(response.bodyAsText), response.status, wait);
      },
    });
  }
}
