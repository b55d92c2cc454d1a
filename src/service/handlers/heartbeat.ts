import type { Pool } from '../../config/types.js';
import { withIdleness } from '../../fleet/busy.js';
import { type Core, storable } from '../../fleet/core.js';
import { clearBootFailures, failBoot, register, undrain } from '../../fleet/lifecycle.js';
import { adjustRequested, retire } from '../../fleet/retire.js';
import type { NewEvent } from '../../ledger/events.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodeById, nodeByName } from '../../ledger/nodes.js';
import type { Node } from '../../ledger/schema.js';
import { changeNode, type NodePatch } from '../../ledger/transition.js';
import { MusterError } from '../../model/errors.js';
import { sha256 } from '../../model/hash.js';
import type { NodeInput, NodeOutput } from '../operations/node-protocol.js';

type Report = NodeInput<'heartbeat'>;

function outputOf(core: Core, { output = '' }: { output?: string }): string {
  return storable(core, Buffer.from(output, 'base64').toString());
}

function hookEvent(core: Core, node: Node, failure: NonNullable<Report['hookFailure']>): NewEvent {
  const { exitCode } = failure;
  const hook = storable(core, failure.hook);
  const output = outputOf(core, failure);
  const lastLine = output.trim().split('\n').at(-1)?.slice(-200);
  return {
    type: 'node.hook_failed',
    message: `${node.name}: ${hook} failed with exit code ${exitCode}${lastLine ? `: ${lastLine}` : ''}`,
    details: { hook, exitCode, output },
  };
}

async function recordFailure(core: Core, tx: Tx, pool: Pool, node: Node, report: Report): Promise<void> {
  const step = storable(core, report.step ?? node.step ?? 'bootstrap');
  const exitCode = report.exitCode ?? 1;
  const output = outputOf(core, report);
  const message = `The step ${step} failed with exit code ${exitCode}`;
  const patch: NodePatch = {
    boot: 'failed',
    step,
    failure: JSON.stringify({ step, exitCode, output }),
    heartbeatAt: tx.now,
  };
  const failed = await changeNode(tx, node, patch, {
    type: 'node.boot_failed',
    message: `${node.name}: ${message}`,
    details: { step, exitCode },
  });
  if (failed.state !== 'terminating') await failBoot(tx, pool, [failed], 'boot_failed', message);
}

function progressOf(core: Core, node: Node, report: Report): { patch: NodePatch; event?: NewEvent } {
  if (node.boot !== 'booting') return { patch: {} };
  if (report.status === 'ready')
    return {
      patch: { boot: 'ready', step: null, failure: null },
      event: { type: 'node.ready', message: `${node.name} has booted` },
    };
  const step = report.step === undefined ? node.step : storable(core, report.step);
  const failure = step === null ? null : JSON.stringify({ step, output: outputOf(core, report) });
  if (step === node.step) return { patch: report.output === undefined ? {} : { failure } };
  return {
    patch: { step, failure },
    event: { type: 'node.step', message: `${node.name} runs ${step}`, details: { step } },
  };
}

function healthOf(node: Node, report: Report): NodePatch {
  const patch: NodePatch = {};
  if (report.guard && report.guard !== node.guard) patch.guard = report.guard;
  if (report.busy !== undefined) patch.busy = report.busy ? 1 : 0;
  if (node.state !== 'draining') return patch;
  // Only what the node found after it learned of this very drain counts.
  if (report.busy !== undefined) patch.drainIdle = !report.busy && report.drainSeen === node.drain ? node.drain : 0;
  if (report.drainDone === node.drain) patch.drainDone = node.drain;
  return patch;
}

async function recordHealth(core: Core, tx: Tx, pool: Pool, before: Node, report: Report): Promise<void> {
  const { patch, event } = progressOf(core, before, report);
  const health = withIdleness(before, { ...patch, ...healthOf(before, report), heartbeatAt: tx.now }, tx.now);
  let node = await changeNode(tx, before, health, event);
  if (health.guard === 'failed') {
    node = await changeNode(
      tx,
      node,
      {},
      { type: 'node.unguarded', message: `${node.name} could not set up its metadata guard` },
    );
  }
  if (patch.boot === 'ready' && node.state !== 'pending') await clearBootFailures(tx, pool.name);
  if (node.state === 'pending' && node.boot === 'ready' && pool.registerOn === 'bootstrap')
    node = await register(core, tx, node);

  if (report.preempted && node.reason !== 'preempted') {
    await retire(tx, pool, [node], { reason: 'preempted', message: 'The cloud gave notice', size: 'replace' });
  } else if (
    node.state === 'draining' &&
    node.reason === 'unhealthy' &&
    (await nodeByName(tx, node.name))?.id === node.id
  ) {
    // It was only out of reach.
    if (node.released) await adjustRequested(tx, pool, 1);
    await undrain(tx, node);
  }
}

export function heartbeat(core: Core, key: string, report: Report): Promise<NodeOutput<'heartbeat'>> {
  return core.ledger.write(async (tx) => {
    const { config } = await core.configs.current(tx);
    const node = await nodeById(tx, report.nodeId);
    const pool = node && config.pools.get(node.pool);
    if (!node || !pool || node.keyHash !== sha256(key))
      throw new MusterError('unauthenticated', 'No live node has this id and key');

    if (report.hookFailure) await changeNode(tx, node, {}, hookEvent(core, node, report.hookFailure));
    if (report.status === 'failed' && node.boot === 'booting') await recordFailure(core, tx, pool, node, report);
    else if (node.state !== 'terminating') await recordHealth(core, tx, pool, node, report);

    const { state, drain } = (await nodeById(tx, node.id)) ?? node;
    const { heartbeat: interval } = config.timing;
    // A drain is over sooner when the node is asked more often.
    return state === 'draining' || state === 'terminating'
      ? { state, drain, intervalMs: Math.min(interval, 5000) }
      : { state, drain: 0, intervalMs: interval };
  });
}
