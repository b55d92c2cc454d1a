import type { Config, Pool } from '../config/types.js';
import { ceilingOf } from '../fleet/admission.js';
import { nextProbeAt } from '../fleet/boot-brake.js';
import type { Active } from '../fleet/configs.js';
import { readPoolState } from '../fleet/pool-state.js';
import { retire } from '../fleet/retire.js';
import { generations, nodesOfGeneration, outdatedNodes } from '../ledger/drift.js';
import { nodesIn } from '../ledger/nodes.js';
import { problemDiffers, setProblem } from '../ledger/problems.js';
import type { Db } from '../ledger/sql.js';
import { transition } from '../ledger/transition.js';
import { canonicalJson } from '../model/hash.js';
import { serving } from '../model/size.js';
import { formatDuration } from '../model/units.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import { type Finding, forEachPool, runChores } from './chore.js';
import type { Duty } from './duty.js';

/** What a node on this machine is made of. Secrets count by their names, and where it may be placed doesn't count. */
function makeup(config: Config, poolName: string, key: string): string | undefined {
  const pool = config.pools.get(poolName);
  const machine = pool?.machines.find((candidate) => candidate.key === key);
  if (!pool || machine?.settings === undefined) return undefined;
  const { provisioner, extra, sharedFs, mounts } = machine;
  const zones = canonicalJson(provisioner.cloud.zones(machine.settings));
  const settings = Object.entries(machine.settings as Record<string, unknown>).filter(
    ([name, value]) => provisioner.cloud.machineKeys.includes(name) && canonicalJson(value) !== zones,
  );
  const { batch: _batch, attestation: _attestation, teardown: _teardown, credentials, ...bootstrap } = pool.bootstrap;
  const names = Object.keys(credentials).sort();
  return canonicalJson([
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

/** Both revisions are read by this version of Muster, so an upgrade is never drift. */
async function markDrift(duty: Duty, active: Active): Promise<void> {
  const { ledger, configs } = duty.core;
  const parsed = new Map<number, Config>([[active.revision, active.config]]);
  for (const generation of await ledger.read((db) => generations(db))) {
    const { pool, machine } = generation;
    const revision = generation.revision as number;
    const config = parsed.get(revision) ?? (await ledger.read((db) => configs.earlier(db, revision)));
    parsed.set(revision, config);
    const was = makeup(config, pool, machine);
    const drifted = was === makeup(active.config, pool, machine) ? 0 : 1;
    // A revision that can no longer be read proves no drift.
    if (was === undefined || revision > active.revision || drifted === generation.drifted) continue;
    await duty.write(async (tx) => {
      const type = drifted ? 'node.drifted' : 'node.current';
      const says = drifted ? 'no longer matches the configuration' : 'matches the configuration again';
      const nodes = await nodesOfGeneration(tx, generation);
      await transition(
        tx,
        nodes.map((node) => ({ node, patch: { drifted }, event: { type, message: `${node.name} ${says}` } })),
      );
    });
  }
}

function budgetOf({ disruptionBudget: budget }: Pool, size: number): number {
  return Math.max(1, 'nodes' in budget ? budget.nodes : Math.floor((size * budget.percent) / 100));
}

/** Drains drifted and aged nodes, so few at a time that no more than the budget are out of service. */
async function roll(db: Db, config: Config, pool: Pool, now: number): Promise<Finding> {
  const { maxAge } = pool;
  const scope = `pool:${pool.name}` as const;
  const rollDrift = pool.onDrift === 'replace' && !pool.owner ? 1 : 0;
  const launchedBy = maxAge === undefined ? -1 : now - maxAge;
  const state = await readPoolState(db, config, pool, now);
  const { counts, wanted, row, pauses } = state;
  const size = Math.max(Math.min(wanted, ceilingOf(state).nodes), serving(counts));
  const budget = budgetOf(pool, size);
  const outdated =
    rollDrift || maxAge
      ? await outdatedNodes(db, { pool: pool.name, rollDrift, launchedBy, limit: pauses.reach(budget) })
      : [];
  const isAged = (node: (typeof outdated)[number]): boolean => (node.launchedAt ?? now) <= launchedBy;

  const halted =
    row.rollHalted && outdated.some((node) => !isAged(node))
      ? {
          message: 'Drifted nodes are not being replaced, because a new node failed to register',
          remedy: 'Fix the cause and reload, or run `muster resume` to go on.',
        }
      : undefined;
  if (await problemDiffers(db, scope, 'roll_halted', halted))
    return (tx) => setProblem(tx, scope, 'roll_halted', halted);

  const candidates = outdated.filter(
    (node) => !pauses.covers(node) && (isAged(node) ? nextProbeAt(state, config.timing) === undefined : !halted),
  );
  if (!candidates.length) return maxAge === undefined ? NEVER : now + maxAge / 10;
  const leaving = (await nodesIn(db, ['leaving', 'terminating'], pool.name)).filter(
    (node) => node.reason === 'drifted' || node.reason === 'max_age',
  );
  const room = budget - Math.max(leaving.length, size - counts.idle - counts.busy - counts.cordoned);
  if (room <= 0) return NEVER;
  const going = candidates.slice(0, room);
  return async (tx) => {
    const message = `It is older than ${formatDuration(maxAge ?? 0)}`;
    await retire(tx, pool, going.filter(isAged), { reason: 'max_age', message, size: 'replace' });
    await retire(
      tx,
      pool,
      going.filter((node) => !isAged(node)),
      { reason: 'drifted', size: 'replace' },
    );
  };
}

export function driftReconciler(duty: Duty): Reconciler {
  const { ledger, configs } = duty.core;
  let marked: number | undefined;
  async function pass(): Promise<number> {
    const active = await ledger.read((db) => configs.current(db));
    if (marked !== active.revision) await markDrift(duty, active);
    marked = active.revision;
    // Marks are only as new as the revision that they were made for.
    const current = (config: Config): boolean => config === active.config;
    return runChores(
      duty,
      forEachPool(duty, async (db, config, pool, now) => (current(config) ? roll(db, config, pool, now) : now)),
    );
  }
  return { name: 'drift', topics: ['size'], background: true, pass };
}
