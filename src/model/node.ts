import type { Booking } from './offering.js';
import type { OrderKind } from './order.js';
import type { NodeState, Reason } from './states.js';

/** Each phase, with the state that callers see. */
export const STATE_OF = {
  waiting: 'pending',
  launching: 'pending',
  booting: 'pending',
  relaunching: 'pending',
  stopping: 'pending',
  stopped: 'stopped',
  starting: 'pending',
  idle: 'registered',
  busy: 'registered',
  cordoned: 'draining',
  leaving: 'draining',
  kept: 'draining',
  terminating: 'terminating',
  terminated: 'terminated',
} as const satisfies Record<string, NodeState>;
export type Phase = keyof typeof STATE_OF;

/** From the moment that a spare's steps are done until it runs again, the cloud may show it as stopped. */
export const DORMANT = ['stopping', 'stopped', 'starting'] as const;

/** The order in which a shrinking pool gives up nodes. Ranks are stored, so this list must not change. */
const RANKED = ['waiting', 'launching', 'relaunching', 'booting', 'cordoned', 'idle', 'busy'] as const;

/** The phases in which a node fills a place of its order. */
export const SERVING = [...RANKED, ...DORMANT] as const;

/** The order that a node serves. */
export interface Assignment {
  orderId: string;
  orderKind: OrderKind;
  requester: string;
  team: string;
  /** For a replacement: the id of the node that first filled its place. */
  standsFor: string | null;
  /** The order has credentials for its nodes alone. */
  hasCredentials: boolean;
}

export interface Slot extends Assignment, Booking {
  id: string;
  name: string;
  pool: string;
  /** Its caller chose its name. */
  named: boolean;
  /** Its order's nodes are launched whole. */
  gang: boolean;
  onDemandOnly: boolean;
  /** The tasks that the demands' plan puts on it, as JSON. Null if the plan does not count on it. */
  tasks: string | null;
  /** It is bought to be cheaper than other nodes, so it is launched as booked or not at all. */
  replacement: boolean;
  message: string | null;
  /** When its phase's timer began. Null until the cloud has accepted its launch, and while idleness is not known. */
  since: number | null;
  createdAt: number;
}

export interface Hooks {
  hasBusyCheck: boolean;
  hasOnDrain: boolean;
}

/** What a node's agent was launched with, and has reported. */
export interface Agent extends Hooks {
  keyHash: string | null;
  boot: 'booting' | 'ready' | 'failed' | null;
  step: string | null;
  /** The last lines of that step, and its exit code if it failed. Once a job has ended, they are the job's. */
  output: string | null;
  exitCode: number | null;
  guard: string | null;
  busy: boolean;
  /** `running` from the moment that the node is allowed to begin it. `missed`: a reboot came before that. */
  job: 'due' | 'running' | 'ended' | 'missed' | null;
  /** Of its last report that had news. Heartbeats without any are kept apart. */
  reportedAt: number | null;
}

/** What a node has from its launch on. */
export interface Run {
  /** Null for an adopted node. */
  launchId: string | null;
  launchedAt: number | null;
  hasInstance: boolean;
  /** Its VM is stopped, so it takes only a slot, and is not charged for. */
  isOff: boolean;
  /** Of a spare: when an order took it, and then when its VM was known to run again. */
  startedAt: number | null;
  registeredAt: number | null;
  drifted: boolean;
  claims: number;
  /** How many drains it has begun. Its agent names a drain by this number. */
  drains: number;
  agent: Agent;
}

/** What the agent has reported since it learned of the present drain. */
export interface Drain {
  idle: boolean;
  done: boolean;
}

export interface Exit {
  reason: Reason;
  /** `vacant`: its order waits for a replacement. `replaced`: it has one, or wants none any more. Null: the place is no longer this node's. */
  place: 'vacant' | 'replaced' | null;
}

export type PhaseData =
  /** Once part of its gang has launched, `pin` is the end of that offering's id, and it must launch there too. */
  | { phase: 'waiting'; run: null; pin: string | null }
  | { phase: 'launching' | 'booting' | 'relaunching' | 'stopped' | 'starting' | 'idle' | 'busy'; run: Run }
  /** Until `quietAt`, a request to stop it may still reach the cloud. */
  | { phase: 'stopping'; run: Run; quietAt: number | null }
  | { phase: 'cordoned'; run: Run; drain: Drain }
  | { phase: 'leaving' | 'kept'; run: Run; drain: Drain; exit: Exit }
  | { phase: 'terminating'; run: Run; exit: Exit }
  | { phase: 'terminated'; run: Run | null; exit: Exit; endedAt: number };

/** One slot under the caps, from its reservation until its instance is confirmed gone. Only `step` changes it. */
export type Node = Slot & PhaseData;

export function inPhase(slot: Slot, since: number | null, data: PhaseData, message = slot.message): Node {
  const { id, name, pool, named, gang, onDemandOnly, createdAt, orderId, orderKind, requester, standsFor } = slot;
  const { team, provisioner, type, market, cpus, memory, gpus, cost, tasks, replacement, hasCredentials } = slot;
  // biome-ignore format: one line for each part of a slot
  const next: Slot = {
    id, name, pool, named, gang, onDemandOnly, tasks, replacement, message, since, createdAt,
    orderId, orderKind, requester, team, standsFor, hasCredentials,
    provisioner, type, market, cpus, memory, gpus, cost,
  };
  return Object.assign(next, data);
}

export function stateOf(node: Node): NodeState {
  return STATE_OF[node.phase];
}

export function exitOf(node: Node): Exit | undefined {
  return 'exit' in node ? node.exit : undefined;
}

export function reasonOf(node: Node): Reason | null {
  return node.phase === 'cordoned' ? 'drained' : (exitOf(node)?.reason ?? null);
}

export function isServing(node: Node): boolean {
  return !('exit' in node);
}

/** No order has taken it yet, so it must not begin any work. */
export function isSpare({ orderKind }: Slot): boolean {
  return orderKind === 'warm';
}

export function isDormant({ phase }: Node): boolean {
  return (DORMANT as readonly Phase[]).includes(phase);
}

/** What it takes under the caps. */
export function holdingOf(node: Node): Node {
  return node.run?.isOff ? { ...node, cpus: 0, gpus: 0, cost: 0 } : node;
}

export function hasWork({ run }: Node): boolean {
  return run !== null && (run.claims > 0 || run.agent.busy);
}

export function hasBegunJob({ run }: Node): boolean {
  return run?.agent.job === 'running' || run?.agent.job === 'ended';
}

/** Its one job was for the order that it serves, so it is of no use to another. */
export function isUsedUp(node: Node): boolean {
  return hasBegunJob(node) && (hasWork(node) || node.run?.agent.job === 'ended');
}

/** No other node can stand in for one that has a name, or is in a gang. */
export function isUnique({ named, gang }: Slot): boolean {
  return named || gang;
}

/** From its launch on, it may hold its order's credentials, or a token that gets them. So it stays in that order. */
export function isEntrusted({ hasCredentials, run }: Node): boolean {
  return hasCredentials && run !== null;
}

/** Whether credentials let it pass to this order. Once launched, only a spare can still be given an order's. */
export function credentialsAllow(node: Node, to: { hasCredentials: boolean | 1 | null }): boolean {
  return !isEntrusted(node) && (!to.hasCredentials || node.run === null || isSpare(node));
}

/** A deleted node gives up its name at once, though it may drain for long. */
export function holdsName(node: Node): boolean {
  const reason = reasonOf(node);
  return node.phase !== 'terminating' && node.phase !== 'terminated' && reason !== 'deleted' && reason !== 'cancelled';
}

/** The reasons for a drain that only mean "not needed now". Such a node is taken back if an order needs one. */
export const RECLAIMABLE_REASONS: readonly Reason[] = ['idle', 'surplus', 'resized'];

/** Whether it may be taken back from its drain, since no `onDrain` has stopped its worker. */
export function isReclaimable(node: Node): boolean {
  if (node.phase !== 'leaving' || node.run.agent.hasOnDrain || isUnique(node)) return false;
  return RECLAIMABLE_REASONS.includes(node.exit.reason);
}

/** The order in which a pool gives up its nodes: the lowest first. Null for one that is already on its way out. */
export function rankOf(node: Node): number | null {
  const phase = (RANKED as readonly Phase[]).indexOf(isDormant(node) ? 'booting' : node.phase);
  if (phase < 0) return null;
  if (isSpare(node)) return SERVING.indexOf(node.phase as (typeof SERVING)[number]) - SERVING.length;
  const use = hasWork(node) ? 100 : node.tasks === null ? 0 : 50;
  return use + phase * 4 + (isUnique(node) ? 2 : 0) + (node.run?.drifted ? 0 : 1);
}

/** What the removal of a draining node still waits for. */
export function awaitedBy(node: Node): 'claims' | 'idle' | 'onDrain' | null {
  if (node.phase !== 'leaving') return null;
  const { claims, agent } = node.run;
  if (claims) return 'claims';
  // A node that never joined, or whose boot failed, has no agent to ask.
  if (agent.boot === null || agent.boot === 'failed') return null;
  // Its hooks run only once it has booted, which it may never do. It drained only for its watcher's claim.
  if (agent.boot === 'booting' && node.run.registeredAt === null) return null;
  if (agent.hasBusyCheck && (agent.busy || !node.drain.idle)) return 'idle';
  return agent.hasOnDrain && !node.drain.done ? 'onDrain' : null;
}

/** A pool's slots in each phase, and those that its orphans hold. */
export type Counts = Record<Exclude<Phase, 'terminated'> | 'orphan', number>;

export function countsOf(usage: readonly { pool: string; phase: keyof Counts; nodes: number }[], pool: string): Counts {
  // biome-ignore format: one line for each state
  const counts: Counts = {
    waiting: 0, launching: 0, booting: 0, relaunching: 0, stopping: 0, starting: 0,
    stopped: 0,
    idle: 0, busy: 0,
    cordoned: 0, leaving: 0, kept: 0,
    terminating: 0,
    orphan: 0,
  };
  for (const row of usage) if (row.pool === pool) counts[row.phase] += row.nodes;
  return counts;
}

export function serving(counts: Counts): number {
  return SERVING.reduce((sum, phase) => sum + counts[phase], 0);
}

export function pending({ waiting, launching, booting, relaunching, stopping, starting }: Counts): number {
  return waiting + launching + booting + relaunching + stopping + starting;
}

/** Those that still hold a slot, and no longer serve. */
export function departing({ leaving, kept, terminating }: Counts): number {
  return leaving + kept + terminating;
}
