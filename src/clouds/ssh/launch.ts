import { CloudError } from '../errors.js';
import type { Call, Outcome } from '../provider.js';
import type { HostSettings } from './definition.js';
import { type Host, isStatus, type Seen, survey } from './host.js';
import { instanceOf, instanceOn, type Status, type Tenancy, writeTenancy } from './status.js';

/*
 * A launch only reserves a host, and names it in its handle. The host is configured when that handle comes back, which
 * is after the ledger has it. So a launch without a handle has no node on a host that can't be asked, and may go to
 * another; and a launch with one never goes to another.
 */

export interface SshRequest {
  /** Open launches are stored with it under this name, which its folder on the host has too. */
  claim: Tenancy;
  type: string;
  os: HostSettings['os'];
  userData: string;
}

export type Handle = { address: string; since: number };

const MOST_CAUSES = 3;

function outcomeOn({ settings }: Host, status: Status, tenancy: Tenancy, since: number): Outcome {
  if (status.phase === 'reserved' || status.phase === 'configuring') {
    const handle: Handle = { address: settings.address, since };
    return { kind: 'working', handle, retryAfterMs: status.phase === 'reserved' ? 0 : undefined };
  }
  // A boot that has failed already is told by the next listing, as any other is.
  const state = instanceOf(settings, status)?.state === 'running' ? 'running' : 'starting';
  return { kind: 'done', instances: [{ ...instanceOn(settings, tenancy, state), address: status.address }] };
}

function findHolder(seen: Seen[], tenancy: Tenancy, now: number): Outcome | undefined {
  const outcomes = seen.flatMap(({ host, answer }) =>
    isStatus(answer) && answer.tenancy?.id === tenancy.id ? [outcomeOn(host, answer, tenancy, now)] : [],
  );
  return outcomes.find(({ kind }) => kind === 'done') ?? outcomes[0];
}

function candidates(hosts: Host[], { type, os }: SshRequest): Host[] {
  return hosts.filter(({ settings }) => settings.type === type && settings.os === os);
}

function noHost(seen: Seen[], { type }: SshRequest): CloudError {
  const errors = seen.flatMap(({ answer }) => (isStatus(answer) ? [] : [answer]));
  const [first] = errors;
  if (first && errors.length === seen.length && first.kind !== 'unknown') return first;
  const causes = seen.flatMap(({ host, answer }) => {
    if (!isStatus(answer)) return [answer.message];
    return answer.phase === 'unfit' ? [`${host.settings.address} is not clean: ${answer.detail}`] : [];
  });
  const summary = `No host of type ${type} is free (${seen.length - causes.length} of ${seen.length} in use)`;
  return new CloudError('capacity', 'NoFreeHost', [summary, ...causes.slice(0, MOST_CAUSES)].join('; '), {
    remedy: 'Add hosts, or another machine to the pool. `muster doctor` checks each host.',
  });
}

/**
 * Hosts are tried in the order of the list. Last come those that another launch is trying, and those whose last boot
 * failed.
 */
function nextFree(seen: Seen[], { id }: Tenancy): Seen | undefined {
  const rank = ({ host, answer }: Seen): number =>
    Number((host.wantedBy ?? id) !== id) + 2 * Number(isStatus(answer) && answer.suspect);
  return seen.filter(({ answer }) => isStatus(answer) && answer.phase === 'free').sort((a, b) => rank(a) - rank(b))[0];
}

export async function reserve(hosts: Host[], request: SshRequest, call: Call, now: number): Promise<Outcome> {
  const tenancy = request.claim;
  const fitting = candidates(hosts, request);
  const seen: Seen[] = [];
  // A benched host is asked only when no other is free.
  for (const group of [fitting.filter((host) => !host.benched), fitting.filter((host) => host.benched)]) {
    seen.push(...(await survey(group, (host) => host.glance(call))));
    let outcome = findHolder(seen, tenancy, now);
    for (let next = nextFree(seen, tenancy); next && !outcome; next = nextFree(seen, tenancy)) {
      next.host.wantedBy = tenancy.id;
      const answer = await next.host.ask({ name: 'reserve', id: tenancy.id, value: writeTenancy(tenancy) }, call);
      next.answer = isStatus(answer) && answer.phase === 'free' ? { ...answer, phase: 'unfit' } : answer;
      outcome = findHolder([next], tenancy, now);
    }
    if (outcome) return outcome;
  }
  return { kind: 'done', instances: [], shortfall: noHost(seen, request) };
}

export async function lookUp(hosts: Host[], request: SshRequest, call: Call, now: number): Promise<Outcome> {
  const seen = await survey(candidates(hosts, request), (host) => host.glance(call));
  return findHolder(seen, request.claim, now) ?? { kind: 'unknown' };
}

/** Sends the bootstrap, unless the host has it already. `overdue` ends the wait for a host that does not answer. */
export async function configure(
  host: Host,
  { claim: tenancy, userData }: SshRequest,
  handle: Handle,
  call: Call,
  overdue: boolean,
): Promise<Outcome> {
  const answer = await host.ask({ name: 'configure', id: tenancy.id, value: userData }, call);
  if (!isStatus(answer)) {
    // It may have been configured, so it becomes the node's instance, and holds the slot until it says otherwise.
    if (overdue) return { kind: 'done', instances: [instanceOn(host.settings, tenancy, 'starting')] };
    return { kind: 'working', handle };
  }
  if (answer.tenancy?.id === tenancy.id) return outcomeOn(host, answer, tenancy, handle.since);
  const shortfall = new CloudError('throttled', 'ReservationLapsed', `${handle.address} is no longer reserved`);
  return { kind: 'done', instances: [], shortfall };
}
