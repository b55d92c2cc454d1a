import type { Pool } from '../config/types.js';
import { benchesOf, dropBench } from '../ledger/brakes.js';
import { appendEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { poolRow, updatePool } from '../ledger/pools.js';
import type { Node } from '../ledger/schema.js';
import { changeNode, type NodePatch } from '../ledger/transition.js';
import { BOOT_FAILURES_TO_PAUSE } from './boot-brake.js';
import { withIdleness } from './busy.js';
import type { Core } from './core.js';
import { retire } from './retire.js';

export async function register(core: Core, tx: Tx, node: Node, actor?: string): Promise<Node> {
  const patch: NodePatch = { state: 'registered', registeredAt: tx.now, message: null, reason: null };
  // Registering as soon as the VM runs says nothing about its boot, unless nothing else ever will.
  if (node.boot !== 'booting') await clearBootFailures(tx, node.pool);
  tx.afterCommit(() => core.telemetry.registered(node.pool, tx.now - node.createdAt));
  return changeNode(tx, node, withIdleness(node, patch, tx.now), { actor });
}

export async function clearBootFailures(tx: Tx, name: string): Promise<void> {
  if (!(await poolRow(tx, name)).bootFailures) return;
  await updatePool(tx, { name, bootFailures: 0, bootFailure: null, bootFailedAt: null });
  tx.wake('launch');
}

/** An admin has acted, so what failed before may work now. */
export async function forgiveFailures(tx: Tx, pool: string): Promise<void> {
  await clearBootFailures(tx, pool);
  await updatePool(tx, { name: pool, rollHalted: 0 });
  for (const bench of await benchesOf(tx, { pool })) await dropBench(tx, bench);
}

/** Takes a draining node back into service. Its idle time starts again. */
export function undrain(tx: Tx, node: Node, actor?: string): Promise<Node> {
  const expired = node.expiresAt !== null && node.expiresAt <= tx.now;
  const patch: NodePatch = {
    state: 'registered',
    reason: null,
    message: null,
    released: 0,
    drainingSince: null,
    registeredAt: node.registeredAt ?? tx.now,
    expiresAt: expired ? null : node.expiresAt,
    idleSince: node.idleSince === null ? null : tx.now,
  };
  return changeNode(tx, node, patch, { type: 'node.undrained', message: `${node.name} is back in service`, actor });
}

/** Gives up on nodes that didn't come up, and counts that toward pausing the pool's launches. */
export async function failBoot(
  tx: Tx,
  pool: Pool,
  nodes: readonly Node[],
  reason: 'boot_failed' | 'launch_failed' | 'registration_timeout',
  message: string,
): Promise<void> {
  if (!nodes.length) return;
  await retire(tx, pool, nodes, { reason, message, size: 'replace' });
  const before = (await poolRow(tx, pool.name)).bootFailures;
  // A batch that fails together is one piece of news, and must not stretch the pause to its limit at once.
  const bootFailures = Math.min(before + nodes.length, Math.max(before + 1, BOOT_FAILURES_TO_PAUSE));
  const bootFailure = `${nodes.at(-1)?.name}: ${message}`;
  await updatePool(tx, { name: pool.name, bootFailures, bootFailure, bootFailedAt: tx.now, rollHalted: 1 });
  if (before < BOOT_FAILURES_TO_PAUSE && bootFailures >= BOOT_FAILURES_TO_PAUSE) {
    await appendEvent(tx, {
      type: 'pool.boot_failing',
      pool: pool.name,
      message: `Launches are paused after ${bootFailure}`,
    });
  }
  tx.wake('launch');
}
