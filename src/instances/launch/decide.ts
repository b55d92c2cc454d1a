// What to do about a queue of waiting nodes: launch some, move them to another machine, or have them say why they wait.

import type { Provider } from '../../clouds/provider.js';
import { describeLimit, optionsFor } from '../../fleet/gate.js';
import type { Action } from '../../fleet/lease.js';
import { mustWait, roomToLaunch, tierOf } from '../../fleet/obstacles.js';
import { productOf } from '../../fleet/offerings.js';
import { byPromise, type Choice, choicesOf, optionsLike } from '../../fleet/options.js';
import { forTeam, type Option, type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { shortlistOf, spread } from '../../fleet/spread.js';
import type { NewEvent } from '../../ledger/events.js';
import { nodesOfOrders } from '../../ledger/nodes.js';
import {
  gangsLaunching,
  type Queue,
  waitingNodes,
  waitingNotSaying,
  waitingWithBooking,
} from '../../ledger/nodes-launching.js';
import { type Db, EVERY_ROW } from '../../ledger/sql.js';
import { type Allocation, allocate, covers, type Room, usageOf, used } from '../../model/caps.js';
import { isSpare, type Node } from '../../model/node.js';
import { bookingOf, isAtLeast, isSameProduct, UNKNOWN_SIZE } from '../../model/offering.js';
import { BATCH } from '../../model/states.js';
import { type Change, changeNodes } from '../../nodes/change.js';
import { needsOwnLaunch } from '../../nodes/credentials.js';
import { NEVER } from '../../runtime/loop.js';
import type { Account } from '../provisioner.js';
import { relaunch } from './outcome.js';

export interface Batch extends Choice {
  kind: 'launch';
  nodes: Node[];
  /** The members of their gang that go in later launches. */
  rest: Node[];
  couldHoldMore: boolean;
}

/** `explain` only has the nodes say why they wait. */
export type Decision = Batch | { kind: 'wait'; until: number } | { kind: 'change' | 'explain'; act: Action };

const IDLE: Decision = { kind: 'wait', until: NEVER };

function changing(changes: readonly Change[], kind: 'change' | 'explain' = 'change'): Decision | undefined {
  return changes.length ? { kind, act: (tx) => changeNodes(tx, changes) } : undefined;
}

/** How many of these nodes can trade their booking for what the machine takes now, with no cap pushed past its limit. */
function roomToRebook({ caps, usage }: PoolState, option: Option, nodes: readonly Node[]): Room {
  let room: Room = { nodes: nodes.length };
  for (const cap of caps) {
    const { unit } = cap;
    if (unit === 'nodes' || !covers(cap.scope, option)) continue;
    let left = cap.limit - used(cap, usage);
    const stop = nodes.findIndex((node) => {
      const more = (option[unit] ?? 0) - (node[unit] ?? 0);
      left -= more;
      return more > 0 && left < 0;
    });
    if (stop >= 0 && stop < room.nodes) room = { nodes: stop, cap };
  }
  return room;
}

/**
 * Waiting nodes may fill a cap with their own bookings, so that none of them can launch. This clears their sizes and
 * prices. They keep their slots, and pass the gate again one by one.
 */
async function dropBookings(db: Db, queue: Queue): Promise<Decision | undefined> {
  const nodes = await waitingWithBooking(db, { ...queue, limit: BATCH });
  if (!nodes.length) return undefined;
  const changes = nodes.map(
    (node): Change => ({
      node,
      event: { type: 'book', booking: { ...bookingOf(node), ...UNKNOWN_SIZE, memory: node.memory } },
    }),
  );
  // Another queue may have been waiting for this room too.
  return { kind: 'change', act: (tx) => changeNodes(tx, changes).then(() => tx.wake('launch')) };
}

/** The gate's answer for moving as many of these nodes as can move. */
function allocateMoves(state: PoolState, open: readonly Option[], nodes: readonly Node[]): Allocation<Option> {
  const freed = nodes.map((node) => usageOf(node, -1));
  const usage = [...state.usage, ...freed];
  const gang = nodes[0]?.gang;
  const allocation = allocate(state.caps, usage, shortlistOf(open), nodes.length, gang);
  const { granted } = allocation;
  // Those that stay keep their slots, so only the slots of those that move may be counted as free.
  if (granted > 0 && granted < nodes.length) return allocateMoves(state, open, nodes.slice(0, granted));
  return gang ? allocation : spread({ ...state, usage }, open, allocation);
}

/** `sample` is the whole of a gang, or else one node, which shows whether any can move without reading thousands. */
async function fallBack(
  db: Db,
  state: PoolState,
  queue: Queue,
  sample: Node[],
  open: readonly Option[],
  cause: string,
): Promise<Decision | undefined> {
  const [head] = sample as [Node];
  if (!allocateMoves(state, open, sample).granted) {
    const isOwn = (row: PoolState['usage'][number]): boolean =>
      row.phase === 'waiting' &&
      row.pool === head.pool &&
      row.provisioner === head.provisioner &&
      (row.team ?? '') === head.team;
    const usage = state.usage.map((row) => (isOwn(row) ? { ...row, cpus: 0, gpus: 0, cost: 0 } : row));
    const unbooked = sample.map((node) => ({ ...node, ...UNKNOWN_SIZE }));
    return !head.gang && allocateMoves({ ...state, usage }, open, unbooked).granted
      ? dropBookings(db, queue)
      : undefined;
  }
  const nodes = head.gang ? sample : await waitingNodes(db, { ...queue, limit: BATCH });
  const targets = allocateMoves(state, open, nodes).picks.flatMap(({ candidate, nodes: count }) =>
    Array<Option>(count).fill(candidate),
  );
  return changing(
    targets.map((option, at) => {
      const node = nodes[at] as Node;
      const note: NewEvent = {
        type: 'node.rebooked',
        message: `${node.name} moves to ${option.machine.key}: ${cause}`,
      };
      return { node, event: { type: 'book', booking: option }, note };
    }),
  );
}

/** For nodes that can't be launched where they are. */
async function moveOrWait(
  db: Db,
  state: PoolState,
  queue: Queue,
  sample: Node[],
  others: readonly Option[],
  cause: string,
  full?: Room,
): Promise<Decision> {
  const open = others.filter(({ obstacle }) => !obstacle);
  const moved = await fallBack(db, state, queue, sample, open, cause);
  if (moved) return moved;
  const { cap } = allocateMoves(state, open, sample).limit ?? {};
  const message = cap && cap !== full?.cap ? `${cause}; ${cap.path} leaves no room on the other machines` : cause;
  const unaware = await waitingNotSaying(db, { ...queue, message, limit: BATCH });
  const ends = state.options.flatMap(({ availabilities }) =>
    availabilities.map(({ obstacle }) => obstacle?.until ?? NEVER),
  );
  return (
    changing(
      unaware.map((node) => ({
        node,
        event: { type: 'wait', message },
        note: { type: 'node.waiting', message: `${node.name} is waiting: ${message}` },
      })),
      'explain',
    ) ?? {
      kind: 'wait',
      until: ends.reduce((a, b) => Math.min(a, b), NEVER),
    }
  );
}

/** Gangs take turns at a provisioner, so that two can't each hold half of its stock. */
async function gangMayGo(
  db: Db,
  { provisioner, orderId }: Node,
  members: readonly Node[],
  begun: boolean,
): Promise<boolean> {
  if (members.some((node) => node.phase === 'relaunching')) return false;
  return begun || (await gangsLaunching(db, { provisioner })).every((row) => row.orderId === orderId);
}

/** Of a flexible type, only the size that was booked. */
function isBookedAs(option: Option, node: Node): boolean {
  const isSameSize = (['cpus', 'memory'] as const).every((part) => (node[part] ?? option[part]) === option[part]);
  return isSameProduct(option, node) && (isSameSize || !option.machine.require);
}

/**
 * A demand's node may move only to a machine that is at least as large. If its booking was cleared, its size is that of
 * its machine.
 */
function suits(node: Node, booked: readonly Option[]): (option: Option) => boolean {
  const least = { ...node, cpus: node.cpus ?? booked[0]?.cpus ?? null, gpus: node.gpus ?? booked[0]?.gpus ?? null };
  return (option) => node.orderKind !== 'demand' || isAtLeast(option, least);
}

/** The next step for a queue. Call it in a read with `mostNodes` of 1 to learn whether a write is worth making. */
export async function decide(
  db: Db,
  account: Account,
  provider: Provider | undefined,
  queue: Queue,
  now: number,
  mostNodes = EVERY_ROW,
): Promise<Decision> {
  const { config } = account.active;
  const pool = config.pools.get(queue.pool);
  const [head] = await waitingNodes(db, { ...queue, limit: 1 });
  if (!pool || head?.phase !== 'waiting') return IDLE;
  const state = await forTeam(db, await readPoolState(db, config, pool, now), head.team);
  const members = head.gang ? await nodesOfOrders(db, [head.orderId]) : [];
  const sample = head.gang ? members.filter((node) => node.phase === 'waiting') : [head];
  const { pin } = head;
  if (head.gang && !(await gangMayGo(db, head, members, pin !== null))) return IDLE;

  // A gang moves as one, so a task that can't run on spot keeps all its members off it.
  const onDemandOnly = sample.some((node) => node.onDemandOnly);
  const inMarket = optionsFor(state.options, { onDemandOnly, warm: isSpare(head) });
  // A replacement on any other machine might save nothing.
  const usable = head.replacement ? inMarket.filter((option) => isBookedAs(option, head)) : inMarket;
  const hasRoom = (option: Option): boolean => roomToLaunch(state, option).nodes >= sample.length;
  const booked = optionsLike(state.options, head).filter((option) => isBookedAs(option, head));
  const isLargeEnough = suits(head, booked);
  const large = booked.filter(isLargeEnough);
  const [choice] = (large.length ? large : booked)
    .flatMap(choicesOf)
    .filter(({ offering }) => pin === null || offering.id.endsWith(pin))
    .sort((a, b) => Number(!hasRoom(a.option)) - Number(!hasRoom(b.option)) || tierOf(a) - tierOf(b));
  // Just after a start or a reload, the catalog is about to tell what the node can be.
  const isUnread = (option: Option): boolean => option.catalog === 'unasked' && option.lack !== undefined;
  if (!choice && (booked.length ? booked : usable).some(isUnread)) return IDLE;

  // These two go through every option, so they are left until a node may have to move.
  const ranked = (): Option[] =>
    byPromise(
      usable,
      usable.filter((option) => isLargeEnough(option) && roomToLaunch(state, option).unknown !== 'machine'),
    );
  const others = (options = ranked()): Option[] => options.filter((option) => !booked.includes(option));

  // Only a registration lifts a brake, and no member registers until its gang is whole. So one that has begun goes on.
  const obstacle = pin !== null && choice?.obstacle?.code === 'boot_failing' ? undefined : choice?.obstacle;
  if (pin !== null && (!choice || obstacle)) {
    // The offering was benched while the gang was half built.
    return obstacle?.code === 'paused' ? IDLE : { kind: 'change', act: (tx) => relaunch(tx, sample) };
  }
  if (!choice || obstacle) {
    const { message = `${productOf(head)} is no longer in the pool` } = obstacle ?? booked[0]?.lack ?? {};
    return moveOrWait(db, state, queue, sample, others(), message);
  }
  const option = { ...choice.option, cost: choice.offering.cost };
  // A requirement has other types to turn to as soon as one zone of this one has failed.
  const hasFailed = option.machine.require ? option.availabilities.some(tierOf) : choice.lastResort;
  if (hasFailed && pin === null) {
    const options = ranked();
    // Several entries may sell this type. Only what is ahead of them all is better, or the node would move to and fro.
    const own = options.findIndex((each) => each === choice.option || (each.tier === 0 && booked.includes(each)));
    const ahead = choice.lastResort ? options : options.slice(0, Math.max(0, own));
    const better = others(ahead).filter(({ tier }) => tier === 0);
    const moved =
      better.length && (await fallBack(db, state, queue, sample, better, `${option.machine.key} has failed lately`));
    if (moved) return moved;
  }
  if (!provider || mustWait(state, option)) return IDLE;

  const { limiter } = account.link;
  const { mode, batch } = pool.bootstrap;
  const perLaunch = mode === 'join' && batch && !needsOwnLaunch(pool, head) ? provider.traits.maxBatch : 1;
  const allowed = choice.brakes.length ? 1 : Math.max(1, Math.floor(limiter.available('instances')));
  const limit = Math.min(perLaunch, allowed, mostNodes);
  const waiting = head.gang || limit === 1 ? sample : await waitingNodes(db, { ...queue, limit });

  // The gate again, at the size and price of this moment. Orphans or a lowered cap may have taken the room, too.
  const [launchable, rebookable] = [roomToLaunch(state, option), roomToRebook(state, option, waiting)];
  const room = launchable.nodes < sample.length ? launchable : rebookable;
  if (room.nodes < sample.length) {
    const freed = room === rebookable && pin === null && !head.gang && (await dropBookings(db, queue));
    const cause = room.unknown
      ? describeLimit(state, room)
      : `${room.cap?.path} leaves no room for ${option.machine.key}`;
    return freed || (pin === null ? moveOrWait(db, state, queue, sample, others(), cause, room) : IDLE);
  }
  const nodes = waiting.slice(0, Math.min(perLaunch, launchable.nodes, rebookable.nodes));
  const wait = Math.max(limiter.waitFor('launch'), limiter.waitFor('instances', nodes.length));
  if (wait) return { kind: 'wait', until: now + wait };
  const rest = head.gang ? waiting.slice(nodes.length) : [];
  return { kind: 'launch', ...choice, nodes, rest, couldHoldMore: !head.gang && nodes.length < perLaunch };
}
