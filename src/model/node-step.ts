import {
  type Agent,
  type Assignment,
  credentialsAllow,
  DORMANT,
  type Drain,
  type Exit,
  exitOf,
  type Hooks,
  inPhase,
  isDormant,
  isSpare,
  type Node,
  type Phase,
  RECLAIMABLE_REASONS,
  type Run,
  SERVING,
  type Slot,
  stateOf,
} from './node.js';
import { type Booking, bookingOf, type Size } from './offering.js';
import { REASONS } from './states.js';

/** A heartbeat, with its text made fit to store. */
export interface Report {
  status: 'booting' | 'ready' | 'failed';
  step?: string;
  output?: string;
  exitCode?: number;
  guard?: string;
  busy?: boolean;
  job?: 'due' | 'running' | 'ended';
  drainSeen?: number;
  drainDone?: number;
}

export interface Retirement extends Exit {
  message: string | null;
  /** Without draining. Only an explicit force, or the cloud's own act, may set this. */
  force: boolean;
  /** Something besides Muster may place work on it before it has registered. */
  watched: boolean;
}

export type NodeEvent =
  | { type: 'book'; booking: Booking }
  | { type: 'wait'; message: string }
  | { type: 'pin'; pin: string | null; booking: Booking }
  | { type: 'launch'; launchId: string; booking: Booking; hooks: Hooks }
  | { type: 'accept' }
  | { type: 'bind' }
  | { type: 'relaunch' }
  | { type: 'unlaunch'; pin: string | null }
  | { type: 'join'; keyHash: string }
  | { type: 'report'; report: Report }
  | { type: 'stop'; quietAt?: number | null }
  | { type: 'rest' }
  | { type: 'wake' }
  | { type: 'register' }
  | { type: 'beginJob'; busy: boolean }
  | { type: 'claims'; claims: number }
  | { type: 'cordon' }
  | { type: 'undrain' }
  | ({ type: 'retire' } & Retirement)
  | ({ type: 'keep'; message: string } & Exit)
  | { type: 'terminate'; message?: string }
  | { type: 'end'; reason?: 'forgotten'; message?: string }
  | { type: 'pass'; to: Assignment }
  | ({ type: 'plan' } & Pick<Slot, 'tasks' | 'onDemandOnly'>)
  | { type: 'place'; place: Exit['place'] }
  | { type: 'drift'; drifted: boolean }
  | { type: 'price'; size: Size };

const UP = ['booting', 'idle', 'busy', 'cordoned', 'leaving', 'kept'] as const;
const LAUNCHED = ['launching', 'relaunching', ...UP, ...DORMANT, 'terminating'] as const;

/** The phases in which each event may happen. */
const NODE_EVENTS: Record<NodeEvent['type'], readonly Phase[]> = {
  book: ['waiting'],
  wait: ['waiting'],
  pin: ['waiting'],
  launch: ['waiting'],
  accept: ['launching', 'relaunching', 'terminating'],
  bind: ['launching', 'relaunching', 'terminating'],
  relaunch: ['launching', 'booting', 'relaunching'],
  unlaunch: ['launching', 'relaunching'],
  join: UP,
  report: [...UP, ...DORMANT, 'relaunching', 'terminating'],
  stop: ['booting', 'stopping'],
  rest: ['stopping'],
  wake: DORMANT,
  register: ['booting', 'leaving'],
  beginJob: ['idle', 'busy'],
  claims: UP,
  cordon: ['idle', 'busy'],
  undrain: ['cordoned', 'leaving'],
  retire: ['waiting', ...LAUNCHED],
  keep: ['booting', 'idle'],
  terminate: ['leaving'],
  end: ['terminating'],
  pass: SERVING,
  plan: SERVING,
  place: ['leaving', 'kept', 'terminating', 'terminated'],
  drift: LAUNCHED,
  price: LAUNCHED,
};

export function newRun(launchId: string | null, { hasBusyCheck, hasOnDrain }: Hooks): Run {
  // biome-ignore format: one line for what it was launched with, and one for what it will report
  const agent: Agent = {
    hasBusyCheck, hasOnDrain,
    keyHash: null, boot: null, step: null, output: null, exitCode: null, guard: null, busy: false, job: null, reportedAt: null,
  };
  return {
    launchId,
    launchedAt: null,
    hasInstance: false,
    isOff: false,
    startedAt: null,
    registeredAt: null,
    drifted: false,
    claims: 0,
    drains: 0,
    agent,
  };
}

/** Idle or busy, by its claims and its agent's word. Idleness is timed only from the moment that it is known. */
export function inService(slot: Slot, run: Run, idleSince: number | null, now: number): Node {
  const { hasBusyCheck, boot, keyHash, busy } = run.agent;
  if (run.claims > 0 || busy) return inPhase(slot, null, { phase: 'busy', run });
  const known = !hasBusyCheck || (boot === 'ready' && keyHash !== null);
  return inPhase(slot, idleSince ?? (known ? now : null), { phase: 'idle', run });
}

type Launched = Node & { run: Run };

function withRun(node: Launched, patch: Partial<Run>, now: number): Node {
  const run = { ...node.run, ...patch };
  return node.phase === 'idle' || node.phase === 'busy' ? inService(node, run, node.since, now) : { ...node, run };
}

function newDrain(run: Run): { run: Run; drain: Drain } {
  return { run: { ...run, drains: run.drains + 1 }, drain: { idle: false, done: false } };
}

function terminating(node: Launched, exit: Exit, message: string | null, now: number): Node {
  const run = { ...node.run, claims: 0, agent: { ...node.run.agent, busy: false } };
  return inPhase(node, now, { phase: 'terminating', run, exit }, message);
}

/** Whether it drains for a cause that Muster may take back by itself. */
export function mayReturn(node: Node): boolean {
  return node.phase === 'leaving' && ['unhealthy', ...RECLAIMABLE_REASONS].includes(node.exit.reason);
}

function retired(node: Node, how: Retirement, now: number): Node {
  const { force, watched } = how;
  const before = exitOf(node);
  // A node keeps the first reason for its drain, unless a caller or the cloud overrules it. A caller's reason gets it
  // past a pause.
  const { asked } = REASONS[how.reason];
  // A node that has failed, or whose job is done, must not keep a reason such as `idle`, under which it could be taken
  // back.
  const barsReturn = ['boot_failed', 'mount_failed', 'done'].includes(how.reason) && mayReturn(node);
  const overrules =
    node.phase === 'terminating' ? asked && force : asked || barsReturn || (force && before?.place !== null);
  const { reason, message } = before && !overrules ? { reason: before.reason, message: node.message } : how;
  const exit: Exit = { reason, place: how.place };

  if (node.run === null) return inPhase(node, null, { phase: 'terminated', run: null, exit, endedAt: now }, message);
  if (node.phase === 'terminating') return { ...node, exit, message };
  const { run } = node;
  // A scheduler may place work on a node that has booted without ever registering it.
  const mayHaveWork =
    node.phase === 'booting' || node.phase === 'kept'
      ? (watched && !isSpare(node)) || (run.agent.hasBusyCheck && run.agent.boot === 'ready')
      : stateOf(node) !== 'pending' && !isDormant(node);
  if (force || !mayHaveWork) return terminating(node as Launched, exit, message, now);
  const draining = 'drain' in node ? { run, drain: node.drain } : newDrain(run);
  return inPhase(node, node.phase === 'leaving' ? node.since : now, { phase: 'leaving', ...draining, exit }, message);
}

function progressOf(agent: Agent, { status, step, output, exitCode = 1 }: Report): Partial<Agent> {
  if (agent.boot !== 'booting') return {};
  if (status === 'ready') return { boot: 'ready', step: null, output: null };
  if (status === 'failed')
    return { boot: 'failed', step: step ?? agent.step ?? 'bootstrap', output: output ?? '', exitCode };
  if (step !== undefined && step !== agent.step) return { step, output: output ?? null };
  return { output: output ?? agent.output };
}

/** The exit code of a job that a reboot has cut off, or robbed of its credentials. */
const INTERRUPTED = 255;

/** A job only moves forward: a node still says `due` when it has missed the reply that let it begin. */
function jobOf(agent: Agent, { job, exitCode = 1, output = '' }: Report): Partial<Agent> {
  if (!job || agent.job === 'ended' || agent.job === 'missed' || (job === 'due' && agent.job)) return {};
  if (job === 'ended' && exitCode === INTERRUPTED && agent.job !== 'running') return { job: 'missed' };
  return job === 'ended' ? { job, exitCode, output } : { job };
}

function differs<T extends object>(a: T, b: T): boolean {
  return (Object.keys(a) as (keyof T)[]).some((key) => a[key] !== b[key]);
}

/** The same node, if the report has no news. */
function reported(node: Launched, report: Report, now: number): Node {
  if (node.phase === 'terminating' && report.status !== 'failed') return node;
  const { agent: before, drains } = node.run;
  const { guard = before.guard, busy = before.busy } = report;
  const agent = { ...before, ...progressOf(before, report), ...jobOf(before, report), guard, busy };
  let next = node;
  if ('drain' in node) {
    // An idle report counts only if the node made it after it heard of this drain, and not of an earlier one.
    const idle = report.busy === undefined ? node.drain.idle : !report.busy && report.drainSeen === drains;
    const drain = { idle, done: node.drain.done || report.drainDone === drains };
    if (differs(drain, node.drain)) next = { ...node, drain };
  }
  return next === node && !differs(agent, before) ? node : withRun(next, { agent: { ...agent, reportedAt: now } }, now);
}

function switchedOn(node: Launched, phase: 'starting' | 'booting', now: number): Launched {
  return inPhase(node, now, { phase, run: { ...node.run, isOff: false, startedAt: now } }) as Launched;
}

/** A stopped spare starts for the order that takes it. One that is being stopped can start only afterwards. */
function taken(node: Node, now: number): Node {
  if (node.phase === 'stopped') return switchedOn(node, 'starting', now);
  return node.run ? { ...node, run: { ...node.run, startedAt: now } } : { ...node, onDemandOnly: false };
}

/** The one way to change a node. It throws for an event that can't happen in the node's phase. */
export function step(node: Node, event: NodeEvent, now: number): Node {
  if (!NODE_EVENTS[event.type].includes(node.phase)) {
    throw new Error(`The node ${node.id} is ${node.phase}, and can't take the event ${event.type}`);
  }
  // The table has made sure of these, for the events that use them.
  const launched = node as Launched;
  const { run } = launched;
  const exit = exitOf(node) as Exit;

  switch (event.type) {
    case 'book':
      return inPhase({ ...node, ...bookingOf(event.booking) }, null, { phase: 'waiting', run: null, pin: null }, null);
    case 'wait':
      return { ...node, message: event.message };
    case 'pin':
      return inPhase({ ...node, ...bookingOf(event.booking) }, null, { phase: 'waiting', run: null, pin: event.pin });
    case 'unlaunch':
      return inPhase(node, null, { phase: 'waiting', run: null, pin: event.pin });
    case 'launch': {
      const data = { phase: 'launching', run: newRun(event.launchId, event.hooks) } as const;
      return Object.assign(inPhase(node, null, data, null), bookingOf(event.booking));
    }
    case 'accept':
      return { ...launched, since: node.since ?? now, run: { ...run, launchedAt: run.launchedAt ?? now } };
    case 'bind': {
      const bound = { ...run, hasInstance: true, launchedAt: now };
      return node.phase === 'launching'
        ? inPhase(node, now, { phase: 'booting', run: bound })
        : { ...launched, run: bound };
    }
    case 'relaunch':
      return inPhase(node, null, { phase: 'relaunching', run });
    case 'join':
      return withRun(
        launched,
        { agent: { ...run.agent, keyHash: event.keyHash, boot: 'booting', reportedAt: now } },
        now,
      );
    case 'report':
      // A stopped spare can't report the end of its boot. If one does, it was started after a backup that has since
      // been restored.
      return isDormant(node) && event.report.status !== 'booting'
        ? reported(switchedOn(launched, 'booting', now), event.report, now)
        : reported(launched, event.report, now);
    case 'stop': {
      const data = { phase: 'stopping', run, quietAt: event.quietAt ?? null } as const;
      return inPhase(node, node.phase === 'stopping' ? node.since : now, data);
    }
    case 'rest':
      return isSpare(node)
        ? inPhase(node, now, { phase: 'stopped', run: { ...run, isOff: true } })
        : switchedOn(launched, 'starting', now);
    case 'wake':
      return switchedOn(launched, 'booting', now);
    case 'register': {
      const registered = { ...run, registeredAt: run.registeredAt ?? now };
      if (node.phase === 'leaving') return { ...node, run: registered };
      return inService({ ...node, message: null }, registered, null, now);
    }
    case 'undrain':
      return run.registeredAt === null
        ? inPhase(node, now, { phase: 'booting', run }, null)
        : inService({ ...node, message: null }, run, null, now);
    case 'beginJob':
      return withRun(launched, { agent: { ...run.agent, job: 'running', busy: run.agent.busy || event.busy } }, now);
    case 'claims':
      return withRun(launched, { claims: event.claims }, now);
    case 'cordon':
      return inPhase(node, now, { phase: 'cordoned', ...newDrain(run) }, null);
    case 'retire':
      return retired({ ...node, tasks: null }, event, now);
    case 'keep': {
      const { reason, place, message } = event;
      return inPhase(node, now, { phase: 'kept', ...newDrain(run), exit: { reason, place } }, message);
    }
    case 'terminate':
      return terminating(launched, exit, event.message ?? node.message, now);
    case 'end': {
      const ended = { run: { ...run, agent: { ...run.agent, keyHash: null } }, endedAt: now };
      const why = { ...exit, reason: event.reason ?? exit.reason };
      return inPhase(node, null, { phase: 'terminated', ...ended, exit: why }, event.message);
    }
    case 'pass': {
      if (!credentialsAllow(node, event.to)) throw new Error(`Credentials keep ${node.id} from ${event.to.orderId}`);
      if (isSpare(node)) return taken({ ...node, ...event.to }, now);
      // An idle node that passes to a caller's order starts its `idleTimeout` again, so that the caller has time to use
      // it.
      const isFresh = node.phase === 'idle' && node.since !== null && ['scale', 'size'].includes(event.to.orderKind);
      return { ...node, ...event.to, since: isFresh ? now : node.since };
    }
    case 'plan':
      return { ...node, tasks: event.tasks, onDemandOnly: event.onDemandOnly };
    case 'place':
      return { ...node, exit: { ...exit, place: event.place } } as Node;
    case 'drift':
      return { ...launched, run: { ...run, drifted: event.drifted } };
    case 'price': {
      // What was booked before never changes.
      const { cpus, memory, gpus, cost } = event.size;
      return {
        ...node,
        cpus: node.cpus ?? cpus,
        memory: node.memory ?? memory,
        gpus: node.gpus ?? gpus,
        cost: node.cost ?? cost,
      };
    }
  }
}
