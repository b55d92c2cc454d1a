import { asCloudError } from '../clouds/errors.js';
import type { CatalogEntry } from '../clouds/provider.js';
import type { Machine } from '../config/types.js';
import type { Active } from '../fleet/configs.js';
import type { Lease } from '../fleet/lease.js';
import { entryIdOf, entryOfRow, productOf } from '../fleet/offerings.js';
import { catalogOf, dropCatalogRow, putCatalogRow } from '../ledger/catalog.js';
import { appendEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { canonicalJson } from '../model/hash.js';
import { backoff, NEVER, type Reconciler } from '../runtime/loop.js';
import { bookUnknowns } from './pricing.js';
import { type Account, accountOf, explain } from './provisioner.js';

const REFRESH_MS = 3_600_000;

interface Wanted {
  id: string;
  product: string;
  pool: string;
  machine: Machine;
}

function wantedOf({ active, name }: Account): Wanted[] {
  return [...active.config.pools.values()].flatMap((pool) =>
    pool.machines
      .filter((machine) => machine.provisioner.name === name)
      .map((machine) => ({
        id: entryIdOf(machine, pool),
        product: productOf({ ...machine, provisioner: name }),
        pool: pool.name,
        machine,
      })),
  );
}

/** Undefined if the cloud can't be asked. */
async function ask({ core, lease, link, name }: Account, machines: Machine[]): Promise<CatalogEntry[] | undefined> {
  try {
    if (!machines.length || !(await link.provider()).catalog) return [];
    return await link.call('catalog', async (provider, call) => (await provider.catalog?.(machines, call)) ?? [], {
      signal: lease.signal,
    });
  } catch (error) {
    core.log.info({ provisioner: name }, explain(core, "The catalog can't be read", asCloudError(error)).message);
    return undefined;
  }
}

/** Returns whether all that the caps could need is now known. */
async function store(
  tx: Tx,
  provisioner: string,
  wanted: readonly Wanted[],
  answers: CatalogEntry[] | undefined,
): Promise<boolean> {
  const rows = await catalogOf(tx, { provisioner });
  let complete = answers !== undefined;
  for (const [index, { id, product, pool, machine }] of wanted.entries()) {
    const own = rows.find((row) => row.id === id);
    const before = entryOfRow(own ?? rows.find((row) => row.product === product));
    const answer = JSON.parse(JSON.stringify(answers?.[index] ?? {})) as CatalogEntry;
    // What the cloud leaves out this time stays as it was last known, unless that was of a machine of another size.
    const isResized = (['cpu', 'memory', 'gpu'] as const).some(
      (part) => (answer[part] ?? before[part]) !== before[part],
    );
    const entry: CatalogEntry = { ...(isResized ? {} : before), ...answer };
    if (machine.provisioner.cloud.hasPrices && (machine.costPerHour ?? entry.costPerHour) === undefined)
      complete = false;
    const failed = answers || own?.failed === 0 ? 0 : 1;
    if (canonicalJson(entry) === own?.entry && failed === own.failed) continue;

    await putCatalogRow(tx, { id, provisioner, product, entry: canonicalJson(entry), failed });
    tx.wake('all');
    if (machine.costPerHour === undefined && (entry.costPerHour ?? 0) > (before.costPerHour ?? NEVER)) {
      const message = `${machine.key} rose from ${before.costPerHour} to ${entry.costPerHour} an hour. Its nodes stay, at their booked price`;
      await appendEvent(tx, { type: 'price.rose', pool, message });
    }
  }
  const superseded = rows.filter(
    (row) => wanted.some(({ product }) => product === row.product) && !wanted.some(({ id }) => id === row.id),
  );
  for (const row of superseded) await dropCatalogRow(tx, row);
  return complete;
}

async function refresh(account: Account): Promise<boolean> {
  const { core, lease, name, active } = account;
  const wanted = wantedOf(account);
  const answers = await ask(
    account,
    wanted.map(({ machine }) => machine),
  );
  let complete: boolean | undefined;
  for (let more = true; more; ) {
    more = await lease.write(async (tx) => {
      if ((await core.configs.current(tx)) !== active) return false;
      complete ??= await store(tx, name, wanted, answers);
      return bookUnknowns(tx, active.config, name);
    });
  }
  return complete ?? false;
}

/** Keeps sizes and prices in the ledger, so that the gate never waits for a cloud. */
export function catalogReconciler(lease: Lease, name: string): Reconciler {
  const { clock } = lease.core;
  let last: { active: Active; nextAt: number } | undefined;
  let failures = 0;

  async function pass(): Promise<number> {
    const account = await accountOf(lease, name);
    if (last?.active !== account.active || last.nextAt <= clock.elapsed()) {
      const complete = await refresh(account);
      failures = complete ? 0 : failures + 1;
      last = {
        active: account.active,
        nextAt: clock.elapsed() + (complete ? REFRESH_MS : backoff(failures, 1000, REFRESH_MS)),
      };
    }
    return clock.now() + last.nextAt - clock.elapsed();
  }
  return { name: `catalog:${name}`, topics: [], pass };
}
