import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { MusterError } from '../model/errors.js';
import type { Clock } from '../runtime/clock.js';
import { keyedRateLimiter, type RateLimiter } from '../runtime/rate-limit.js';
import type { Caller, EventStream, Muster } from '../service/muster.js';
import type { NodeOperationName } from '../service/operations/node-protocol.js';
import { BodyAllowance } from './body-allowance.js';
import { API_LIMITS } from './limits.js';
import { TokenWatch } from './token-watch.js';

export interface Policy {
  maxRequestsPerSecond: number;
  needsClientCertificate: boolean;
}

const REFUSALS_OF_STRANGERS = new Set(['unauthenticated', 'forbidden', 'invalid_argument']);

export function bearerToken(authorization: string | undefined): string | undefined {
  return authorization && /^Bearer +(\S+)$/i.exec(authorization)?.[1];
}

/** Decides who gets through to the service, and how often, in the same way for every transport. */
export class Guard {
  readonly bodies: BodyAllowance;
  readonly #take: RateLimiter;
  readonly #streams = new Set<AbortController>();
  #closing = false;

  constructor(
    private readonly muster: Muster,
    private readonly clock: Clock,
    public policy: Policy,
    limits = API_LIMITS,
  ) {
    this.bodies = new BodyAllowance(limits);
    this.#take = keyedRateLimiter(clock);
  }

  /** Certificates are asked for in the handshake but demanded here, since nodes and health probes have none. */
  checkCertificate(socket: Socket): void {
    if (!this.policy.needsClientCertificate) return;
    const { authorized, authorizationError } = socket as TLSSocket;
    // A resumed TLS 1.3 session counts as authorized even if it never showed a certificate.
    const shown = (socket as TLSSocket).getPeerCertificate()?.raw !== undefined;
    if (shown && authorized) return;
    this.limitAddress(socket);
    const cause = shown ? `The client certificate is not trusted (${authorizationError})` : 'No client certificate';
    throw new MusterError('unauthenticated', `${cause}. This service needs one signed by server.tls.clientCaFile`);
  }

  /** For requests without a valid token. It never holds back one that has a valid token. */
  limitAddress(socket: Socket): void {
    this.#limit(`address ${socket.remoteAddress}`, 'without a valid token from this address');
  }

  async admit(socket: Socket, authorization: string | undefined): Promise<Caller> {
    let caller: Caller;
    try {
      caller = await this.muster.authenticate(bearerToken(authorization));
    } catch (error) {
      throw this.#charged(error, socket);
    }
    this.#limit(`token ${caller.name}`, 'with this token');
    return caller;
  }

  /** Each node has an allowance of its own, though it may share an address, and a launch's token, with thousands. */
  async callAsNode(
    name: NodeOperationName,
    socket: Socket,
    authorization: string | undefined,
    input: Record<string, unknown>,
  ): Promise<object> {
    const token = bearerToken(authorization);
    const instance = typeof input.instanceId === 'string' ? input.instanceId.slice(0, 255) : '';
    this.#limit(`node ${token?.slice(0, 255)} ${instance}`, 'from this node');
    try {
      return await this.muster.callAsNode(name, token, input);
    } catch (error) {
      throw this.#charged(error, socket);
    }
  }

  /** Events until `stream` aborts. A shutdown aborts it, and so does the end of the token, or any change to its access. */
  async watchEvents(
    caller: Caller,
    authorization: string | undefined,
    input: unknown,
    stream: AbortController,
  ): Promise<EventStream> {
    this.endOnClose(stream);
    const watch = new TokenWatch(this.muster, this.clock, { token: bearerToken(authorization), caller, stream });
    return watch.filter(await this.muster.watchEvents(caller, input, stream.signal));
  }

  /** Ties a stream to the server's life. Its owner must abort it when it ends for any other reason. */
  endOnClose(stream: AbortController): void {
    this.#checkOpen();
    if (stream.signal.aborted) throw new MusterError('request_timeout', 'The caller has gone');
    this.#streams.add(stream);
    stream.signal.addEventListener('abort', () => this.#streams.delete(stream));
  }

  async checkReady(): Promise<void> {
    this.#checkOpen();
    await this.muster.checkReady();
  }

  /** Fails readiness and ends every stream, so that the listeners can close. */
  close(): void {
    this.#closing = true;
    for (const stream of this.#streams) stream.abort();
  }

  #checkOpen(): void {
    if (this.#closing) throw new MusterError('unavailable', 'Muster is shutting down');
  }

  /**
   * A request that is refused before its caller is known counts against its address, so made-up tokens gain no
   * allowance.
   */
  #charged(error: unknown, socket: Socket): unknown {
    if (error instanceof MusterError && REFUSALS_OF_STRANGERS.has(error.code)) this.limitAddress(socket);
    return error;
  }

  #limit(key: string, whose: string): void {
    const limit = this.policy.maxRequestsPerSecond;
    if (this.#take(key, limit)) return;
    throw new MusterError('rate_limited', `Over ${limit} requests a second ${whose} (server.maxRequestsPerSecond)`);
  }
}
