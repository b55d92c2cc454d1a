import { asCloudError } from '../clouds/errors.js';
import type { CatalogEntry } from '../clouds/provider.js';
import type { Active } from '../fleet/configs.js';
import { bookUnknowns } from '../fleet/pricing.js';
import { appendEvent } from '../ledger/events.js';
import { offersOf, putOffer } from '../ledger/pools.js';
import { canonicalJson } from '../model/hash.js';
import { backoff, type Reconciler } from '../runtime/loop.js';
import type { Duty } from './duty.js';
import { explain, type Site, siteOf } from './site.js';

const REFRESH_MS = 3_600_000;

/** Returns whether all that the caps could need is now known. */
async function refresh(site: Site): Promise<boolean> {
  const { core, duty, link, name } = site;
  const entries = [...site.active.config.pools.values()].flatMap((pool) =>
    pool.machines
      .filter((machine) => machine.provisioner.name === name)
      .map((machine) => ({ pool: pool.name, machine })),
  );
  if (!entries.length || !(await link.provider()).catalog) return true;
  const machines = entries.map((entry) => entry.machine);
  const offers = await link.call(
    'catalog',
    async (provider, call) => (await provider.catalog?.(machines, call)) ?? [],
    { signal: duty.signal },
  );

  return duty.write(async (tx) => {
    if ((await core.configs.current(tx)) !== site.active) return false;
    let complete = true;
    let changed = false;
    for (const [index, { pool, machine }] of entries.entries()) {
      const stored = (await offersOf(tx, { pool })).find((row) => row.machine === machine.key)?.offer ?? '{}';
      const before = JSON.parse(stored) as CatalogEntry;
      // What the cloud leaves out this time stays as it was last known.
      const offer: CatalogEntry = { ...before, ...(JSON.parse(JSON.stringify(offers[index] ?? {})) as CatalogEntry) };
      if (machine.provisioner.cloud.hasPrices && (machine.costPerHour ?? offer.costPerHour) === undefined)
        complete = false;
      if (canonicalJson(offer) === stored) continue;
      changed = true;
      await putOffer(tx, { pool, machine: machine.key, offer: canonicalJson(offer) });
      if (
        machine.costPerHour === undefined &&
        (offer.costPerHour ?? 0) > (before.costPerHour ?? Number.POSITIVE_INFINITY)
      ) {
        const message = `${machine.key} rose from ${before.costPerHour} to ${offer.costPerHour} an hour. Its nodes stay, at their booked price`;
        await appendEvent(tx, { type: 'price.rose', pool, message });
      }
    }
    if (changed) {
      await bookUnknowns(tx, site.active.config);
      tx.wake('all');
    }
    return complete;
  });
}

/** Keeps sizes and prices in the ledger, so that the gate never waits for a cloud. */
export function catalogReconciler(duty: Duty, name: string): Reconciler {
  const { clock, log } = duty.core;
  let last: { active: Active; nextAt: number } | undefined;
  let failures = 0;

  async function pass(): Promise<number> {
    const site = await siteOf(duty, name);
    if (last?.active !== site.active || last.nextAt <= clock.elapsed()) {
      const complete = await refresh(site).catch((error: unknown) => {
        log.info({ provisioner: name }, explain(duty.core, "The catalog can't be read", asCloudError(error)).message);
        return false;
      });
      failures = complete ? 0 : failures + 1;
      last = {
        active: site.active,
        nextAt: clock.elapsed() + (complete ? REFRESH_MS : backoff(failures, 1000, REFRESH_MS)),
      };
    }
    return clock.now() + last.nextAt - clock.elapsed();
  }
  return { name: `catalog:${name}`, topics: [], pass };
}
