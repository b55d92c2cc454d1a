import type { Active } from '../../fleet/configs.js';
import { storable } from '../../fleet/core.js';
import { demands, writeDemand } from '../../fleet/demand/store.js';
import { records } from '../../ledger/records.js';
import { messageOf } from '../../model/errors.js';
import type { Duty } from '../../reconcile/duty.js';
import { report } from '../../reconcile/site.js';
import { logFailure, NEVER, type Reconciler } from '../../runtime/loop.js';
import { proxiedFetch } from '../../runtime/proxy.js';
import { setDemand } from '../../service/demand/set-demand.js';
import { listTasks } from './listing.js';
import { findOutgrown, reportOutgrown } from './outgrown.js';
import { KEY, poolsOf, type Server, serversOf } from './settings.js';
import { groupTasks } from './tasks.js';

/** By server: every one that has been polled, and since when its listings have failed. */
const polled = records<{ failingSince?: number }>('tes-server');

const LEAST_TTL_MS = 300_000;

const sourceOf = (name: string): string => `${KEY}:${name}`;
const failureCode = (source: string): string => `tes_unreachable:${source}`;

/** Only the deadline moves. Setting the old list again would count the tasks that have started since as waiting. */
function keepDemand(duty: Duty, name: string, { keepFor }: Server): Promise<void> {
  const source = sourceOf(name);
  return duty.write(async (tx) => {
    const failingSince = (await polled.get(tx, name))?.value.failingSince ?? tx.now;
    await polled.put(tx, name, { failingSince });
    const demand = (await demands.get(tx, source))?.value;
    if (!demand) return;
    const expiresAt = Math.min(tx.now + demand.ttl, failingSince + keepFor);
    if (expiresAt > demand.expiresAt) await writeDemand(tx, source, { ...demand, expiresAt });
    tx.wake('demand');
  });
}

async function poll(
  duty: Duty,
  { config, secrets }: Active,
  name: string,
  server: Server,
  fetcher: typeof fetch,
): Promise<void> {
  const { core, signal } = duty;
  const source = sourceOf(name);
  const timeout = config.timing.callTimeout;
  const tasks = await listTasks({ server, secrets, clock: core.clock, signal, timeout, fetch: fetcher }).catch(
    messageOf,
  );
  if (signal.aborted) return;
  if (typeof tasks === 'string') {
    await keepDemand(duty, name, server);
    return report(duty, 'all', failureCode(source), {
      message: storable(core, `The tasks of ${source} can't be listed at ${server.url}: ${tasks}`),
      remedy: `Check the server, and tes.${name}.url and auth. Its last demand stands until tes.${name}.keepFor is over.`,
    });
  }

  // This also proves that the lease is still ours.
  await duty.write((tx) => polled.put(tx, name, {}));
  const groups = groupTasks(tasks, server);
  const pools = poolsOf(config, server);
  const ttl = Math.max(LEAST_TTL_MS, 3 * (server.poll + timeout));
  const caller = { name: source, role: 'scheduler', pools } as const;
  // A demand that was set for more pools than it now has can only be ended by a caller without limits.
  const before = (await core.ledger.read((db) => demands.get(db, source)))?.value;
  if (before && !before.pools?.every((pool) => pools.includes(pool))) {
    await duty.write((tx) => writeDemand(tx, source, { ...before, pools }));
  }
  const { unplaced } = await setDemand(core, caller, { source, ttl, tasks: groups.map(({ demand }) => demand) });
  await report(duty, 'all', failureCode(source), undefined);
  await reportOutgrown(duty, source, await findOutgrown(duty, config, pools, groups, unplaced));
}

/** Ends what is left of servers that are no longer configured. */
async function forgetOthers(duty: Duty, keep: (name: string) => boolean): Promise<void> {
  for (const { key: name } of await duty.core.ledger.read((db) => polled.list(db))) {
    if (keep(name)) continue;
    const source = sourceOf(name);
    await report(duty, 'all', failureCode(source), undefined);
    await reportOutgrown(duty, source, []);
    await duty.write(async (tx) => {
      await writeDemand(tx, source, undefined);
      await polled.delete(tx, name);
      tx.wake('demand');
    });
  }
}

/** Polls each server at its own pace, so that a slow one holds up no other. */
export function tesReconciler(lease: Duty, fetcher: typeof fetch = proxiedFetch): Reconciler {
  const { ledger, configs, clock, log } = lease.core;
  const stopping = new AbortController();
  const duty = { ...lease, signal: stopping.signal };
  const inFlight = new Map<string, Promise<void>>();
  const endedAt = new Map<string, number>();

  function start(active: Active, name: string, server: Server): void {
    const done = poll(duty, active, name, server, fetcher)
      .catch((error: unknown) => logFailure(log, sourceOf(name), error))
      .finally(() => {
        inFlight.delete(name);
        endedAt.set(name, clock.elapsed());
        duty.wake(KEY);
      });
    inFlight.set(name, done);
  }

  async function pass(): Promise<number> {
    const active = await ledger.read((db) => configs.current(db));
    const servers = serversOf(active.config);
    await forgetOthers(duty, (name) => servers.has(name) || inFlight.has(name));
    let due = NEVER;
    for (const [name, server] of servers) {
      if (inFlight.has(name)) continue;
      const wait = (endedAt.get(name) ?? -Infinity) + server.poll - clock.elapsed();
      if (wait <= 0) start(active, name, server);
      else due = Math.min(due, clock.now() + wait);
    }
    return due;
  }

  async function finish(): Promise<void> {
    stopping.abort();
    await Promise.all(inFlight.values());
    // With the key gone there is no lease to write under, and no later pass.
    if (configs.lastGood?.config.integrations.has(KEY) === false) {
      await forgetOthers({ ...duty, write: (fn) => ledger.write(fn) }, () => false);
    }
  }

  return { name: KEY, topics: [KEY], pass, finish };
}
