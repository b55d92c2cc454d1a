import type { CatalogType } from '../../model/catalog.js';
import type { ProviderContext } from '../definition.js';
import { CloudError } from '../errors.js';
import type { Call, Check, Instance, Missing, Provider } from '../provider.js';
import { openPrivateKey } from './connection.js';
import { type SshSettings, userOn } from './definition.js';
import { Host, isStatus, type Seen, survey } from './host.js';
import { configure, type Handle, lookUp, reserve, type SshRequest } from './launch.js';
import { instanceOf, splitRef } from './status.js';

function hostsOf({ provisioner: { settings }, secrets, clock }: ProviderContext<SshSettings>): Host[] {
  const { auth, connectTimeout, rebootTimeout } = settings;
  const passphrase = auth.passphrase && secrets.get(auth.passphrase).reveal();
  const key = openPrivateKey(secrets.get(auth.privateKey).reveal(), passphrase);
  return settings.hosts.map(
    (host) => new Host({ host, user: userOn(host, settings), key, connectTimeout }, rebootTimeout, clock),
  );
}

function notListed(address: string): CloudError {
  return new CloudError('invalid', 'UnknownHost', `${address} has a node, and is no longer in hosts`, {
    remedy: 'Put it back until its node has ended. If it is gone for good, `muster nodes forget` frees its slot.',
  });
}

/** A task may land on any host of a type, so the smallest speaks for all. */
function catalogTypeOf(seen: Seen[], type: string): CatalogType {
  const sizes = seen.flatMap(({ host, answer }) => (host.settings.type === type && isStatus(answer) ? [answer] : []));
  const least = (key: 'cpu' | 'memory'): number | undefined =>
    sizes.flatMap((size) => size[key] ?? []).sort((a, b) => a - b)[0];
  return { type, cpu: least('cpu'), memory: least('memory'), prices: { 'on-demand': 0 } };
}

function checkOf({ host, answer }: Seen): Check {
  const name = host.settings.address;
  if (!isStatus(answer)) return { name, ok: false, detail: answer.message, remedy: answer.advice.remedy };
  const { phase, detail, tenancy } = answer;
  if (phase === 'unfit' || phase === 'stuck')
    return { name, ok: false, detail: `It is not clean: ${detail}`, remedy: 'Put that right on the host' };
  const holder = tenancy && `${tenancy.id} of the cluster ${tenancy.owner.cluster} holds it`;
  return { name, ok: true, detail: holder ?? 'It is free' };
}

export function createSshProvider(context: ProviderContext<SshSettings>): Provider<SshRequest, SshSettings> {
  const { cluster, clock, provisioner } = context;
  const hosts = hostsOf(context);
  const hostAt = (address: string): Host | undefined => hosts.find((host) => host.settings.address === address);
  const askAll = (some: Host[], call: Call): Promise<Seen[]> =>
    survey(some, (host) => host.ask({ name: 'status' }, call));

  async function release(ref: string, call: Call): Promise<Missing | 'going' | CloudError> {
    const { address, id } = splitRef(ref);
    const host = hostAt(address);
    if (!host) return notListed(address);
    const answer = await host.ask({ name: 'release', id }, call);
    if (!isStatus(answer)) return host.mayBeRebooting(answer) ? 'going' : answer;
    if (answer.tenancy?.id !== id) return 'gone';
    if (answer.phase !== 'stuck') return 'going';
    return new CloudError('invalid', 'ReleaseFailed', `On ${address}, ${answer.detail}`, {
      remedy: 'Put that right on the host. Muster tries again by itself, and `muster nodes console` has the output.',
    });
  }

  return {
    traits: { maxBatch: 1, maxParallel: 16, replay: 'while-alive' },

    prepare: ({ owner, nodes, machine, os, userData }) => ({
      claim: { id: `ssh-${owner.launch}`, owner, nodeId: nodes[0]?.id },
      type: machine.type,
      os,
      userData,
    }),

    launch: (request, call) => reserve(hosts, request, call, clock.now()),

    async follow(request, stored, call) {
      if (stored === undefined) return lookUp(hosts, request, call, clock.now());
      const handle = stored as Handle;
      const host = hostAt(handle.address);
      if (host)
        return configure(host, request, handle, call, clock.now() - handle.since > provisioner.settings.rebootTimeout);
      const tenancy = request.claim;
      return { kind: 'done', instances: [{ ...tenancy, ref: `${handle.address}/${tenancy.id}`, state: 'starting' }] };
    },

    /**
     * Complete for the hosts that answer. Leaving the others out frees nothing: a known instance ends only on the word
     * of `describe` or `remove`, and a launch that may have configured a host is never left for a listing to settle.
     */
    async *list(call) {
      const seen = await askAll(hosts, call);
      const lost = seen.flatMap(({ host, answer }) => (isStatus(answer) || host.mayBeRebooting(answer) ? [] : answer));
      if (lost.length === hosts.length) throw lost[0];
      for (const { host, answer } of seen) {
        const instance = isStatus(answer) ? instanceOf(host.settings, answer) : undefined;
        if (instance?.owner.cluster === cluster) yield instance;
      }
    },

    /** Says nothing of an instance whose host does not answer. */
    async describe(refs, call) {
      const wanted = new Set(refs.map((ref) => splitRef(ref).address));
      const seen = await askAll(
        hosts.filter((host) => wanted.has(host.settings.address)),
        call,
      );
      const found = new Map<string, Instance | Missing>();
      for (const { host, answer } of seen) {
        if (!isStatus(answer)) continue;
        const instance = instanceOf(host.settings, answer);
        for (const ref of refs.filter((each) => splitRef(each).address === host.settings.address))
          found.set(ref, instance?.ref === ref ? instance : 'gone');
      }
      return found;
    },

    remove: async (refs, call) =>
      new Map(await Promise.all(refs.map(async (ref) => [ref, await release(ref, call)] as const))),

    async catalog({ named }, call) {
      const seen = await survey(hosts, (host) => host.glance(call));
      return { types: named.map((type) => catalogTypeOf(seen, type)) };
    },

    async console(ref, call) {
      const { address, id } = splitRef(ref);
      const answer = (await hostAt(address)?.ask({ name: 'console', id }, call)) ?? notListed(address);
      if (!isStatus(answer)) throw answer;
      return answer.console;
    },

    check: async (_machines, call) => (await askAll(hosts, call)).map(checkOf),
  };
}
