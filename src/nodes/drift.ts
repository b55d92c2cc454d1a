import type { Config, Machine, Pool } from '../config/types.js';
import type { Active } from '../fleet/configs.js';
import type { Lease } from '../fleet/lease.js';
import { generations, idsOfGeneration, nodesById } from '../ledger/nodes.js';
import { canonicalJson } from '../model/hash.js';
import { inSlices } from '../model/lists.js';
import { BATCH } from '../model/states.js';
import { changeNodes } from './change.js';

/** What a node on this machine is made of. Secrets count by their names, and where it may be placed doesn't count. */
function makeup(pool: Pool, machine: Machine): string {
  const { provisioner, extra, sharedFs, mounts } = machine;
  const zones = canonicalJson(provisioner.cloud.zones(machine.settings));
  const settings = Object.entries(machine.settings as Record<string, unknown>).filter(
    ([name, value]) => provisioner.cloud.machineKeys.includes(name) && canonicalJson(value) !== zones,
  );
  const { batch: _batch, attestation: _attestation, teardown: _teardown, credentials, ...bootstrap } = pool.bootstrap;
  const names = Object.keys(credentials).sort();
  return canonicalJson([
    [provisioner.name, machine.type, machine.market],
    pool.os,
    Object.fromEntries(settings),
    extra,
    sharedFs,
    mounts,
    provisioner.steps,
    bootstrap,
    names,
  ]);
}

/** Undefined if the older configuration can no longer be read, which proves no drift. */
function hasDrifted(
  then: Config,
  now: Config,
  { pool: name, machine: key }: { pool: string; machine: string },
): boolean | undefined {
  const [before, pool] = [then.pools.get(name), now.pools.get(name)];
  const launched = before?.machines.find((machine) => machine.key === key);
  if (!before || launched?.settings === undefined) return undefined;
  const was = makeup(before, launched);
  // Any entry will do, so that reordering them is no drift.
  return !pool?.machines.some((machine) => makeup(pool, machine) === was);
}

/**
 * Compares the configuration that each node was launched with to the current one. Both are read by this version of
 * Muster, so an upgrade is never drift.
 */
export async function markDrift(lease: Lease, active: Active): Promise<void> {
  const { ledger, configs } = lease.core;
  const parsed = new Map<number, Config>([[active.revision, active.config]]);
  for (const generation of await ledger.read((db) => generations(db))) {
    const revision = generation.revision as number;
    const config = parsed.get(revision) ?? (await ledger.read((db) => configs.earlier(db, revision)));
    parsed.set(revision, config);
    const drifted = hasDrifted(config, active.config, generation);
    if (drifted === undefined || revision > active.revision || drifted === !!generation.drifted) continue;

    const [type, says] = drifted
      ? ['node.drifted', 'no longer matches the configuration']
      : ['node.current', 'matches the configuration again'];
    for (const slice of inSlices(await ledger.read((db) => idsOfGeneration(db, generation)), BATCH)) {
      const launches = new Map(slice.map(({ id, launchId }) => [id, launchId]));
      await lease.write(async (tx) => {
        const nodes = (await nodesById(tx, [...launches.keys()])).filter(
          ({ id, phase, run }) => phase !== 'terminated' && run?.launchId === launches.get(id),
        );
        await changeNodes(
          tx,
          nodes.map((node) => ({
            node,
            event: { type: 'drift', drifted },
            note: { type, message: `${node.name} ${says}` },
          })),
        );
        tx.wake('size');
      });
    }
  }
}
