import { ClientError, errorOfAnswer, parseObject } from '../../client/errors.js';
import { ROUTES, toRequest } from '../../client/routes.js';
import type { HttpRequest, Transport } from '../../client/transport.js';
import type { Call } from '../../client/types.js';
import { systemClock as clock } from '../../runtime/clock.js';

const TIMEOUT_MS = 30_000;

/** The client's transport, over `fetch`. Paths are relative to the page, which a proxy may have moved. */
export function browserTransport(token?: string): Transport {
  async function* stream(request: HttpRequest, idleMs: number, signal?: AbortSignal): AsyncGenerator<string, void> {
    const exchange = new AbortController();
    const expire = (): void => exchange.abort(new ClientError('timeout', 'Muster did not answer in time'));
    let cancelLimit = clock.after(idleMs, expire);
    try {
      const response = await fetch(`.${request.path}`, {
        method: request.method,
        headers: { ...request.headers, ...(token && { authorization: `Bearer ${token}` }) },
        body: request.body,
        cache: 'no-store',
        signal: AbortSignal.any([exchange.signal, ...(signal ? [signal] : [])]),
      });
      if (!response.ok || !response.body) throw errorOfAnswer(location.origin, response.status, await response.text());
      yield '';
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        cancelLimit();
        cancelLimit = clock.after(idleMs, expire);
        yield next.value;
      }
    } catch (error) {
      throw error instanceof ClientError ? error : new ClientError('unreachable', "Can't reach Muster");
    } finally {
      cancelLimit();
      exchange.abort();
    }
  }

  return {
    stream,
    async json(request, timeoutMs, signal) {
      let text = '';
      for await (const chunk of stream(request, timeoutMs, signal)) text += chunk;
      const answer = parseObject(text);
      if (!answer) throw new ClientError('bad_response', "The answer is not Muster's. Check any proxy on the way");
      return answer;
    },
    close() {},
  };
}

export function callsOver(transport: Transport): Call {
  const call: (...args: Parameters<Call>) => Promise<unknown> = async (name, input, options) =>
    transport.json(toRequest(ROUTES[name], input), TIMEOUT_MS, options?.signal);
  return call as Call;
}

/** For the routes of signing in, which take no token. */
export async function askOpenly<Answer>(route: string, input: object = {}): Promise<Answer> {
  return (await browserTransport().json(toRequest(route, input), TIMEOUT_MS)) as Answer;
}

export async function redeemCode(code: string): Promise<string> {
  return (await askOpenly<{ token: string }>('POST /sign-in', { code })).token;
}

export function isSignedOut(error: unknown): boolean {
  return error instanceof ClientError && error.code === 'unauthenticated';
}

export function isForbidden(error: unknown): boolean {
  return error instanceof ClientError && error.code === 'forbidden';
}
