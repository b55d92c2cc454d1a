import type { Secret } from '../../config/secret.js';
import { MusterError } from '../../model/errors.js';
import { sha256 } from '../../model/hash.js';
import type { Clock } from '../../runtime/clock.js';
import type { Random } from '../../runtime/random.js';

export const CODE_MINUTES = 10;

/** Codes that stand for a token once, and briefly, so that a link can be printed where a token must not be. */
export class SignInCodes {
  /** By digest, so that a look-up's timing says nothing about a code. */
  readonly #open = new Map<string, { token: Secret; expiresAt: number }>();

  constructor(
    private readonly clock: Pick<Clock, 'now'>,
    private readonly random: Random,
  ) {}

  /** The code is in the fragment, which a browser sends to no server or proxy. */
  link(url: string, token: Secret): string {
    const code = this.random.bytes(16).toString('hex');
    this.#open.set(sha256(code), { token, expiresAt: this.clock.now() + CODE_MINUTES * 60_000 });
    return `${url}/#code=${code}`;
  }

  redeem(code: string): Secret {
    const digest = sha256(code);
    const found = this.#open.get(digest);
    this.#open.delete(digest);
    if (found && this.clock.now() < found.expiresAt) return found.token;
    throw new MusterError('unauthenticated', 'This link has been used, or has expired. Sign in with a token');
  }
}
