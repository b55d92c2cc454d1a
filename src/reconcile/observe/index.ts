import { asCloudError, type CloudError } from '../../clouds/errors.js';
import type { Config } from '../../config/types.js';
import type { Active } from '../../fleet/configs.js';
import { endRecovery } from '../../fleet/recovery.js';
import { dropBench, putBench } from '../../ledger/brakes.js';
import { listedProvisioners, markListed, newestExpectation } from '../../ledger/instances.js';
import type { Tx } from '../../ledger/ledger.js';
import { MusterError } from '../../model/errors.js';
import { backoff, type Reconciler } from '../../runtime/loop.js';
import type { Duty } from '../duty.js';
import { explain, report, type Site, siteOf } from '../site.js';
import { type Evidence, gatherEvidence } from './evidence.js';
import { applyToNodes } from './nodes.js';
import { applyToStrangers } from './strangers.js';

const SOONEST_MS = 1000;

function placesOf({ active, name }: Site): { pool: string; machine: string; zone: string }[] {
  return [...active.config.pools.values()].flatMap((pool) =>
    pool.machines
      .filter((machine) => machine.provisioner.name === name)
      .flatMap((machine) =>
        machine.provisioner.cloud
          .zones(machine.settings)
          .map((zone) => ({ pool: pool.name, machine: machine.key, zone })),
      ),
  );
}

/** Nothing is launched before the first listing, so while that fails, nodes should look elsewhere. */
async function benchAll(site: Site, tx: Tx, error: CloudError): Promise<void> {
  const text = explain(site.core, `${site.name} can't be listed`, error);
  const until = tx.now + site.active.config.timing.bench;
  for (const place of placesOf(site))
    await putBench(tx, { ...place, ...text, provisioner: site.name, kind: error.kind, until });
  tx.wake('launch');
}

async function markFirstListing(site: Site, tx: Tx, config: Config): Promise<void> {
  await markListed(tx, { provisioner: site.name, firstAt: tx.now });
  for (const place of placesOf(site)) await dropBench(tx, place);
  await endRecovery(tx, config);
  tx.wake('all');
}

function hasNews({ alive, ended, unknown, goneOrphans, proven }: Evidence): boolean {
  return (
    alive.length + ended.length + goneOrphans.length + proven.size > 0 ||
    unknown.some((instance) => instance.state !== 'gone')
  );
}

/** Lists a provisioner: every `timing.poll`, and sooner while a change is expected. */
export function observeReconciler(duty: Duty, name: string): Reconciler {
  const { clock, ledger, configs } = duty.core;
  let last: { endedAt: number; took: number; active: Active } | undefined;
  let failures = 0;

  /** Milliseconds until the next listing. */
  async function rest(site: Site): Promise<number> {
    if (last?.active !== site.active) return 0;
    const { poll } = site.active.config.timing;
    const since = await ledger.read((db) => newestExpectation(db, name));
    const eager = since === undefined ? poll : Math.max(SOONEST_MS, (clock.now() - since) / 4, last.took * 4);
    return (
      last.endedAt + (failures ? backoff(failures - 1, SOONEST_MS, poll) : Math.min(poll, eager)) - clock.elapsed()
    );
  }

  async function observe(site: Site): Promise<void> {
    const first = !(await ledger.read((db) => listedProvisioners(db))).some((row) => row.provisioner === name);
    let evidence: Evidence;
    try {
      evidence = await gatherEvidence(site);
    } catch (thrown) {
      if (thrown instanceof MusterError || duty.signal.aborted) throw thrown;
      const error = asCloudError(thrown);
      const lasting = ++failures > 1 || error.kind === 'auth' || error.kind === 'invalid';
      if (lasting && first) await duty.write((tx) => benchAll(site, tx, error));
      if (lasting)
        await report(
          duty,
          `provisioner:${name}`,
          'listing_failed',
          explain(site.core, `${name} can't be listed`, error),
        );
      return;
    }
    failures = 0;
    if (first || hasNews(evidence)) {
      await duty.write(async (tx) => {
        const { config } = await configs.current(tx);
        await applyToStrangers(site, tx, config, evidence);
        await applyToNodes(site, tx, config, evidence);
        if (first) await markFirstListing(site, tx, config);
      });
    }
    await report(duty, `provisioner:${name}`, 'listing_failed', undefined);
  }

  async function pass(): Promise<number> {
    const site = await siteOf(duty, name);
    if ((await rest(site)) <= 0) {
      const started = clock.elapsed();
      await observe(site);
      last = { endedAt: clock.elapsed(), took: clock.elapsed() - started, active: site.active };
    }
    return clock.now() + (await rest(site));
  }

  return { name: `observe:${name}`, topics: [`observe:${name}`], pass };
}
