import type { Clock } from '../../runtime/clock.js';
import { asCloudError, CloudError } from '../errors.js';
import type { Call } from '../provider.js';
import { commandFor, type HostRequest } from './commands.js';
import { type Login, runCommand, UNTRUSTED } from './connection.js';
import type { HostSettings } from './definition.js';
import { readStatus, type Status } from './status.js';

export type Answer = Status | CloudError;

/** One host, and what this process last heard of it. None of that is trusted to say who holds the host. */
export class Host {
  readonly settings: HostSettings;
  /** By `clock.elapsed()`. */
  #failingSince: number | undefined;
  #glance: Promise<Answer> | undefined;
  /** The launch that last tried to reserve it, so that others try elsewhere first. */
  wantedBy: string | undefined;

  constructor(
    private readonly login: Login,
    private readonly rebootTimeout: number,
    private readonly clock: Clock,
  ) {
    this.settings = login.host;
  }

  /** Launches pass it over until it answers again. */
  get benched(): boolean {
    return this.#failingSince !== undefined;
  }

  /** While it goes down or comes up, a host may also refuse a login or cut a command short. */
  mayBeRebooting(error: CloudError): boolean {
    const now = this.clock.elapsed();
    return error.code !== UNTRUSTED && now - (this.#failingSince ?? now) < this.rebootTimeout;
  }

  /** Throws only if the request may not be sent. */
  async ask(request: HostRequest, call: Call): Promise<Answer> {
    const signal = await call.permit(request.name === 'reserve' ? undefined : 'connect');
    try {
      const command = commandFor(this.settings.os, this.login.user, request);
      const status = readStatus(this.settings, await runCommand(this.login, command, this.clock, signal));
      this.#failingSince = undefined;
      if (request.name === 'release' && status.phase === 'free') this.wantedBy = undefined;
      return status;
    } catch (error) {
      this.#failingSince ??= this.clock.elapsed();
      return asCloudError(error);
    }
  }

  /** A status that simultaneous launches share. It may be older than the question, so it can only guide a choice. */
  glance(call: Call): Promise<Answer> {
    this.#glance ??= this.ask({ name: 'status' }, call).finally(() => {
      this.#glance = undefined;
    });
    return this.#glance;
  }
}

export function isStatus(answer: Answer): answer is Status {
  return !(answer instanceof CloudError);
}

export interface Seen {
  host: Host;
  answer: Answer;
}

/** Asks all at once, so that a silent host delays the answer once and hides no other. */
export function survey(hosts: Host[], ask: (host: Host) => Promise<Answer>): Promise<Seen[]> {
  return Promise.all(hosts.map(async (host) => ({ host, answer: await ask(host) })));
}
