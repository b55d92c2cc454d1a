import type { Pool } from '../config/types.js';
import { KUBERNETES_UNREACHABLE, knowsIdleness, removeClaim } from '../fleet/busy.js';
import { readPlan } from '../fleet/demand/store.js';
import { failBoot } from '../fleet/lifecycle.js';
import { Pauses } from '../fleet/pauses.js';
import { readPoolState } from '../fleet/pool-state.js';
import { retire } from '../fleet/retire.js';
import { keepingOnDemand } from '../fleet/sizing.js';
import { soonestClaims } from '../ledger/claims.js';
import { longestIdle, oldestLaunched, soonestExpiring } from '../ledger/deadlines.js';
import { allHolds, setHold } from '../ledger/holds.js';
import { nodeById } from '../ledger/nodes.js';
import { allProblems } from '../ledger/problems.js';
import type { Node } from '../ledger/schema.js';
import { serving, wantedSize } from '../model/size.js';
import { formatDuration } from '../model/units.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import { afterCatchUp, type Chore, forEachPool, runChores, splitDue } from './chore.js';
import type { Duty } from './duty.js';

const limit = 500;

/** Reads one node, so that the rest are read only when that one is due. */
async function firstDueAt(oldest: (limit: number) => Promise<Node[]>, dueAt: (node: Node) => number): Promise<number> {
  const [first] = await oldest(1);
  return first ? dueAt(first) : NEVER;
}

function howFar(pool: Pool, node: Node | undefined): string {
  if (node?.step) return `, and was at the step ${node.step}`;
  return pool.registerOn === 'bootstrap' && !node?.keyHash ? ', and never joined' : '';
}

function registrationTimeouts(duty: Duty): Chore[] {
  return forEachPool(duty, async (db, config, pool, now) => {
    const { registrationTimeout: timeout } = pool;
    const oldest = (limit: number): Promise<Node[]> =>
      oldestLaunched(db, { pool: pool.name, bucket: 'booting', limit });
    const dueAt = (node: Node): number => afterCatchUp(duty, config, (node.launchedAt ?? now) + timeout, timeout);
    const soonest = await firstDueAt(oldest, dueAt);
    if (soonest > now) return soonest;
    // A node may have joined, and taken pods, while Kubernetes could not be seen.
    const blind = (await allProblems(db)).some(({ code }) => code === KUBERNETES_UNREACHABLE);
    if (blind && pool.registerOn === 'kubernetes') return NEVER;
    const pauses = await Pauses.read(db);
    const booting = (await oldest(pauses.reach(limit))).filter((node) => !pauses.covers(node) && !node.relaunch);
    const { due, next } = splitDue(booting, dueAt, now);
    const message = `It did not register within ${formatDuration(timeout)}${howFar(pool, due.at(-1))}`;
    return due.length ? (tx) => failBoot(tx, pool, due, 'registration_timeout', message) : next;
  });
}

function idleTimeouts(duty: Duty): Chore[] {
  return forEachPool(duty, async (db, config, pool, now) => {
    const { idleTimeout } = pool;
    if (idleTimeout === undefined || pool.owner) return NEVER;
    const { counts, held, heldOnDemand, wanted, pauses } = await readPoolState(db, config, pool, now);
    const spare = serving(counts) - wantedSize(pool, counts, 0, held);
    if (spare <= 0) return NEVER;
    const oldest = (limit: number): Promise<Node[]> => longestIdle(db, { pool: pool.name, bucket: 'idle', limit });
    const dueAt = (node: Node): number =>
      afterCatchUp(duty, config, (node.idleSince ?? now) + idleTimeout, idleTimeout);
    const soonest = await firstDueAt(oldest, dueAt);
    if (soonest > now) return soonest;
    const idle = (await oldest(pauses.reach(limit))).filter(
      (node) => knowsIdleness(pool, node) && !pauses.covers(node),
    );
    const { due, next } = splitDue(idle, dueAt, now);
    if (!due.length) return next;
    // An idle node that a plan counts on would only be bought again.
    const planned = (await readPlan(db)).pools.find((entry) => entry.pool === pool.name)?.target ?? 0;
    const unneeded = Math.max(0, Math.min(spare, serving(counts) - planned));
    const going = (await keepingOnDemand(db, pool.name, heldOnDemand, due)).slice(0, unneeded);
    if (!going.length) return next;
    // A surplus that a hold left behind goes first, and lowers nothing.
    const surplus = Math.max(0, serving(counts) - wanted);
    const how = { reason: 'idle', message: `It was idle for ${formatDuration(idleTimeout)}` } as const;
    return async (tx) => {
      await retire(tx, pool, going.slice(0, surplus), { ...how, size: 'keep' });
      await retire(tx, pool, going.slice(surplus), { ...how, size: 'lower' });
    };
  });
}

const nodeTtls: Chore = async (db, config, now) => {
  const soonest = await firstDueAt(
    (limit) => soonestExpiring(db, { limit }),
    (node) => node.expiresAt ?? NEVER,
  );
  if (soonest > now) return soonest;
  const pauses = await Pauses.read(db);
  const nodes = (await soonestExpiring(db, { limit: pauses.reach(limit) })).filter((node) => !pauses.covers(node));
  const { due, next } = splitDue(nodes, (node) => node.expiresAt ?? NEVER, now);
  if (!due.length) return next;
  return async (tx) => {
    for (const pool of config.pools.values()) {
      await retire(
        tx,
        pool,
        due.filter((node) => node.pool === pool.name),
        { reason: 'ttl', size: 'lower' },
      );
    }
  };
};

function claimTtls(duty: Duty): Chore {
  return async (db, config, now) => {
    const claims = await soonestClaims(db, { limit });
    const { due, next } = splitDue(
      claims,
      (claim) => afterCatchUp(duty, config, claim.expiresAt ?? NEVER, claim.ttl ?? 0),
      now,
    );
    if (!due.length) return next;
    return async (tx) => {
      for (const claim of due) {
        const node = await nodeById(tx, claim.nodeId);
        if (node) await removeClaim(tx, node, claim.name);
      }
    };
  };
}

function holdTtls(duty: Duty): Chore {
  return async (db, config, now) => {
    const { due, next } = splitDue(
      await allHolds(db),
      (hold) => afterCatchUp(duty, config, hold.expiresAt, hold.ttl),
      now,
    );
    if (!due.length) return next;
    return async (tx) => {
      for (const hold of due) await setHold(tx, { ...hold, nodes: 0, onDemand: 0 });
    };
  };
}

/** Acts on every deadline in the ledger. Timers only drain: none of them takes a busy node. */
export function timersReconciler(duty: Duty): Reconciler {
  const pass = (): Promise<number> =>
    runChores(duty, [claimTtls(duty), holdTtls(duty), nodeTtls, ...registrationTimeouts(duty), ...idleTimeouts(duty)]);
  return { name: 'timers', topics: ['timers', 'demand'], background: true, pass };
}
