// Whatever ends a node early benches its offering. `model/offering.ts` has the rules, and this file keeps the rows.
import type { Config } from '../config/types.js';
import { benchesOf, dropBench, dropBenches, dropRefusals, putBench } from '../ledger/benches.js';
import { appendEvent } from '../ledger/events.js';
import { launchById } from '../ledger/launches.js';
import type { Tx } from '../ledger/ledger.js';
import { updatePool } from '../ledger/pools.js';
import { readUsage } from '../ledger/usage.js';
import { groupBy } from '../model/lists.js';
import { countsOf, type Node } from '../model/node.js';
import {
  type Bench,
  entryOf,
  LOSS_MEMORY_MS,
  restarted,
  type Setback,
  SHORT_LIFE_MS,
  type Strike,
  struck,
} from '../model/offering.js';
import type { Reason } from '../model/states.js';

const REMEDY = 'Fix the cause and reload, or run `muster resume`.';

export async function strike(tx: Tx, { timing }: Config, news: Strike): Promise<void> {
  const { pool, target, setback } = news;
  // A launch from before offerings had ids.
  if (!target) return;
  const before = (await benchesOf(tx, { pool })).find((bench) => bench.target === target && bench.setback === setback);
  const bench = struck(before, news, tx.now, timing.bench);
  await putBench(tx, bench);
  // A requirement may be refused on thousands of offerings that it never tries again.
  await dropRefusals(tx, { before: tx.now - LOSS_MEMORY_MS });
  tx.wake('launch');
  const isWidest = setback === 'loss' || target.endsWith('/');
  if (bench.braked && !before?.braked && isWidest) {
    await appendEvent(tx, {
      type: 'pool.boot_failing',
      pool,
      message: `Launches are held back after ${bench.message}`,
    });
  }
}

export const LOSSES = {
  preempted: 'The cloud took it back',
  maintenance: 'The cloud gave notice of its end',
  stopped: 'It was powered off',
  vanished: 'Its instance disappeared',
  unhealthy: 'It fell silent',
  mount_failed: 'It lost its shared filesystem',
} satisfies Partial<Record<Reason, string>>;

export type Loss = keyof typeof LOSSES;

/** How losing a node at this time counts against its offering, if at all. */
export function setbackOfLoss(
  { pools }: Config,
  { pool, run }: Node,
  reason: Loss,
  at: number,
): 'boot' | 'loss' | undefined {
  const wasUp = !!run?.registeredAt || run?.isOff;
  if (!wasUp && (reason === 'stopped' || reason === 'vanished')) return 'boot';
  const silence = reason === 'unhealthy' ? (pools.get(pool)?.unhealthyAfter ?? 0) : 0;
  return at - silence - (run?.launchedAt ?? at) < SHORT_LIFE_MS ? 'loss' : undefined;
}

/** For nodes of one pool that never came up, or that the cloud took soon after their launch. */
export async function strikeFor(
  tx: Tx,
  config: Config,
  nodes: readonly Node[],
  setback: 'boot' | 'loss',
  what: string,
): Promise<void> {
  const [first] = nodes;
  if (!first) return;
  const { pool } = first;
  const { idle, busy } = countsOf(await readUsage(tx, pool), pool);
  for (const [id, members] of groupBy(nodes, (node) => node.run?.launchId)) {
    const launch = await launchById(tx, id);
    if (!launch) continue;
    const text = {
      code: setback === 'boot' ? 'boot_failed' : 'short_lived',
      message: `${members.at(-1)?.name}: ${what}`,
      remedy: REMEDY,
    };
    const news = { pool, setback, ...text, nodes: members.length, launchedAt: launch.createdAt };
    await strike(tx, config, { ...news, target: launch.offering, survivors: setback === 'loss' ? idle + busy : 0 });
    // A bad step or image must not be tried in every zone.
    if (setback === 'boot') await strike(tx, config, { ...news, target: entryOf(launch.offering) });
  }
  if (setback === 'boot') await updatePool(tx, { name: pool, rollHalted: 1 });
}

async function benchesOn(tx: Tx, { pool, run }: Node): Promise<Bench[]> {
  const benches = await benchesOf(tx, { pool });
  const offering = benches.length ? (await launchById(tx, run?.launchId))?.offering : undefined;
  return offering === undefined
    ? []
    : benches.filter(({ target }) => ['', offering, entryOf(offering)].includes(target));
}

/** A node has come up, so its offering and its entry work. */
export async function clearFailedBoots(tx: Tx, node: Node): Promise<void> {
  for (const bench of await benchesOn(tx, node)) if (bench.setback === 'boot') await lift(tx, bench);
}

export async function lift(tx: Tx, bench: Pick<Bench, 'pool' | 'target' | 'setback'>): Promise<void> {
  await dropBench(tx, bench);
  tx.wake('launch');
}

/** The benches that the node's end may have caused. */
function setbacksOf(config: Config, node: Node): Setback[] {
  if (node.phase !== 'terminating') return node.gang ? ['refusal', 'boot'] : ['refusal'];
  const { reason } = node.exit;
  if (reason === 'boot_failed' || reason === 'launch_failed' || reason === 'registration_timeout') return ['boot'];
  const setback = reason in LOSSES ? setbackOfLoss(config, node, reason as Loss, node.since ?? 0) : undefined;
  return setback ? [setback] : [];
}

/** These nodes' instances are gone. Their benches count from now, since a slow deletion could outlast one. */
export async function restartBenches(tx: Tx, config: Config, nodes: readonly Node[]): Promise<void> {
  const ended = nodes
    .map((node) => ({ node, setbacks: setbacksOf(config, node) }))
    .filter(({ setbacks }) => setbacks.length);
  for (const [first] of groupBy(ended, ({ node, setbacks }) => `${node.run?.launchId} ${setbacks}`).values()) {
    for (const bench of first ? await benchesOn(tx, first.node) : []) {
      if (first?.setbacks.includes(bench.setback)) await putBench(tx, restarted(bench, tx.now, config.timing.bench));
    }
  }
}

/** An admin has acted, so what failed before may work now. */
export async function forgiveFailures(tx: Tx, pool: string): Promise<void> {
  await updatePool(tx, { name: pool, rollHalted: 0 });
  await dropBenches(tx, { pool });
}
