import { type Clock, systemClock } from '../runtime/clock.js';
import { randomUuid, systemRandom } from '../runtime/random.js';
import type { OperationName, WatchInput } from '../service/operations/index.js';
import type { EventView, PoolView, RequestView } from '../service/operations/views.js';
import { ClientError, isTransient, isUncertain } from './errors.js';
import { type WatchOptions, watchEvents } from './events.js';
import { createBackoff, type RetryListener } from './retry.js';
import { ROUTES, toRequest, UNREPEATABLE } from './routes.js';
import { type Connection, createTransport } from './transport.js';
import type { Call, CallOptions, Methods, Paginate } from './types.js';
import { type NodesProgress, type WaitOptions, waitForNodes, waitForSize } from './wait.js';

export type { Input, OperationName, Output } from '../service/operations/index.js';
export type { BudgetView, TeamView } from '../service/operations/money.js';
export type { TokenView } from '../service/operations/tokens.js';
export type {
  ChoiceView,
  EventView,
  MachineView,
  NodeView,
  OrderView,
  OrphanView,
  PoolView,
  ProblemView,
  RequestView,
} from '../service/operations/views.js';
export { ClientError, type ClientErrorCode } from './errors.js';
export type { WatchOptions } from './events.js';
export type { CallOptions, Item, ListName } from './types.js';
export { type NodesProgress, WaitError, type WaitOptions } from './wait.js';

export interface ClientOptions extends Connection, Omit<CallOptions, 'signal'> {
  /** Called before each pause between attempts. */
  onRetry?: RetryListener;
  /** Gives up at once when the first attempt can't connect, as suits a person at a terminal. */
  failFast?: boolean;
  clock?: Clock;
}

export interface MusterClient extends Methods {
  /** Every item of a list, fetching pages as they are needed. */
  paginate: Paginate;
  /** Follows events. After a lost connection it resumes where it was. */
  watchEvents(input?: WatchInput, options?: WatchOptions): AsyncGenerator<EventView, void>;
  /** Resolves when every granted node of a scale request has registered, or throws a `WaitError`. */
  waitForNodes(request: string | { id: string }, options?: WaitOptions<NodesProgress>): Promise<RequestView>;
  /** Resolves when a pool has its desired size, with no node coming or going, or throws a `WaitError`. */
  waitForSize(pool: string, options?: WaitOptions<PoolView>): Promise<PoolView>;
  /** Closes its connections. Idle ones don't keep a process alive. */
  close(): void;
}

const DEFAULT_TIMEOUT_MS = 30_000;
const DEFAULT_RETRIES = 5;
/** A caller who is told to stay away for longer should hear of it, rather than hang. */
const LONGEST_RETRY_AFTER_MS = 60_000;

export function createClient(options: ClientOptions): MusterClient {
  const { clock = systemClock, failFast, timeoutMs = DEFAULT_TIMEOUT_MS, retries = DEFAULT_RETRIES } = options;
  const random = systemRandom();
  const transport = createTransport(options, clock);
  const backoff = createBackoff(clock, random, options.onRetry);

  async function send(name: OperationName, input: object = {}, own: CallOptions = {}): Promise<unknown> {
    const { idempotencyKey: givenKey, dryRun } = input as { idempotencyKey?: string; dryRun?: boolean };
    const idempotencyKey = givenKey ?? (name === 'scale' && !dryRun ? randomUuid(random) : undefined);
    const request = toRequest(ROUTES[name], { ...input, idempotencyKey });
    let uncertain = false;
    for (let failures = 1; ; failures++) {
      try {
        return await transport.json(request, own.timeoutMs ?? timeoutMs, own.signal);
      } catch (error) {
        if (!(error instanceof ClientError)) throw error;
        if (failFast && failures === 1 && error.notSent) throw error;
        uncertain ||= isUncertain(error);
        if (uncertain) error.idempotencyKey = idempotencyKey;
        const safe = !(uncertain && UNREPEATABLE.has(name));
        const soon = (error.retryAfterMs ?? 0) <= LONGEST_RETRY_AFTER_MS;
        if (failures > (own.retries ?? retries) || !safe || !soon || !isTransient(error)) throw error;
        await backoff(failures, error, own.signal);
      }
    }
  }

  async function* paginate(name: OperationName, input: object = {}, own?: CallOptions): AsyncGenerator<unknown, void> {
    for (let next: object | undefined = input; next; ) {
      const page = (await send(name, next, own)) as { nextPageToken?: string };
      yield* Object.values<unknown>(page).find(Array.isArray) ?? [];
      next = page.nextPageToken ? { ...input, pageToken: page.nextPageToken } : undefined;
    }
  }

  const call = send as Call;
  const methods = Object.keys(ROUTES).map((name) => [name, send.bind(undefined, name as OperationName)]);
  return {
    ...(Object.fromEntries(methods) as Methods),
    paginate: paginate as Paginate,
    watchEvents: (input = {}, own = {}) =>
      watchEvents({ transport, backoff, retries: failFast ? 0 : retries }, input, own),
    waitForNodes: (request, own = {}) =>
      waitForNodes(call, clock, typeof request === 'string' ? request : request.id, own),
    waitForSize: (pool, own = {}) => waitForSize(call, clock, pool, own),
    close: transport.close,
  };
}
