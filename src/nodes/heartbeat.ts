import type { Notice } from '../clouds/notices.js';
import type { Config, Pool } from '../config/types.js';
import { type Core, onePerService, storable } from '../fleet/core.js';
import { type Answer, QuietReplies } from '../fleet/quiet-replies.js';
import { clearFailedBoots } from '../fleet/setbacks.js';
import { appendEvents, type NewEvent } from '../ledger/events.js';
import type { Tx } from '../ledger/ledger.js';
import { sharedLookUp } from '../ledger/look-ups.js';
import { nodeByName, nodesById } from '../ledger/nodes.js';
import type { Db } from '../ledger/sql.js';
import { MusterError } from '../model/errors.js';
import { sha256 } from '../model/hash.js';
import { type Agent, exitOf, isServing, isSpare, type Node, stateOf } from '../model/node.js';
import { type Report, step } from '../model/node-step.js';
import type { NodeState } from '../model/states.js';
import { failBoot, lose, register } from './boot.js';
import { changeNodes, eventAbout } from './change.js';
import { maskerOf } from './credentials.js';
import { undraining } from './drain.js';
import { followJob, jobHasNews, withJobAsWork } from './job.js';
import { noticesIn, unloggedNotices } from './notices.js';
import { type OrRefusal, orRefusal, unlessRefused, writeWithOthers } from './together.js';

/** As the agent sends it, with each `output` in base64. */
export interface Heartbeat extends Report {
  nodeId: string;
  preempted?: boolean;
  notices?: string;
  hookFailure?: { hook: string; exitCode: number; output?: string };
}

interface Sender {
  config: Config;
  pool: Pool;
  node: Node;
}

interface Reply {
  state: NodeState;
  drain: number;
  intervalMs: number;
  runJob?: true;
}

async function sendersOf(core: Core, db: Db, nodeIds: string[]): Promise<Map<string, Sender>> {
  const { config } = await core.configs.current(db);
  const senders = new Map<string, Sender>();
  for (const node of await nodesById(db, nodeIds)) {
    const pool = config.pools.get(node.pool);
    if (pool) senders.set(node.id, { config, pool, node });
  }
  return senders;
}

const senderLookUp = onePerService((core) => sharedLookUp(core.ledger, (db, ids) => sendersOf(core, db, ids)));
const quietReplies = onePerService(({ ledger, clock, configs }) => new QuietReplies<Reply>(ledger, clock, configs));

function withKey(sender: Sender | undefined, key: string): Sender {
  if (sender?.node.run?.agent.keyHash === sha256(key)) return sender;
  throw new MusterError('unauthenticated', 'No live node has this id and key');
}

function decoded(core: Core, base64: string | undefined): string | undefined {
  return base64 === undefined ? undefined : storable(core, Buffer.from(base64, 'base64').toString());
}

/** The agent masks what a step prints too, but no longer has the credentials when its hooks run. */
async function withoutCredentials(core: Core, { node, pool }: Sender, beat: Heartbeat): Promise<Heartbeat> {
  const { output, hookFailure } = beat;
  if (!(node.hasCredentials || pool.minted) || !(output || hookFailure?.output)) return beat;
  const mask = await core.ledger.read(async (db) => maskerOf(db, await core.configs.current(db), node));
  const masked = (base64: string | undefined): string | undefined =>
    base64 && Buffer.from(mask(Buffer.from(base64, 'base64').toString())).toString('base64');
  return {
    ...beat,
    output: masked(output),
    hookFailure: hookFailure && { ...hookFailure, output: masked(hookFailure.output) },
  };
}

function failureOf({ step: name, exitCode }: Agent): string {
  return `The step ${name} failed with exit code ${exitCode}`;
}

function newsOf({ name }: Node, before: Agent, agent: Agent): NewEvent[] {
  const { boot, step: current, exitCode } = agent;
  const news: NewEvent[] = [];
  if (boot !== before.boot && boot === 'ready') news.push({ type: 'node.ready', message: `${name} has booted` });
  else if (boot !== before.boot) {
    news.push({
      type: 'node.boot_failed',
      message: `${name}: ${failureOf(agent)}`,
      details: { step: current, exitCode },
    });
  } else if (current !== before.step)
    news.push({ type: 'node.step', message: `${name} runs ${current}`, details: { step: current } });
  if (agent.guard === 'failed' && before.guard !== 'failed') {
    news.push({ type: 'node.unguarded', message: `${name} could not set up its metadata guard` });
  }
  return news;
}

function registers({ pool, node }: Sender): boolean {
  return (
    node.phase === 'booting' && node.run.agent.boot === 'ready' && pool.registerOn === 'bootstrap' && !isSpare(node)
  );
}

/** It was only out of reach. */
function recovers(node: Node): boolean {
  return node.phase === 'leaving' && node.exit.reason === 'unhealthy';
}

interface Call {
  /** The node's id. */
  subject: string;
  key: string;
  beat: Heartbeat;
  notices: Notice[];
}

async function eventsOf(core: Core, tx: Tx, node: Node, before: Agent, { beat, notices }: Call): Promise<NewEvent[]> {
  const news = newsOf(node, before, node.run?.agent as Agent);
  if (beat.hookFailure) {
    const { hook, exitCode, output } = beat.hookFailure;
    const details = { hook: storable(core, hook), exitCode, output: decoded(core, output) };
    const lastLine = details.output?.trim().split('\n').at(-1)?.slice(-200);
    const message = `${node.name}: ${details.hook} failed with exit code ${exitCode}${lastLine ? `: ${lastLine}` : ''}`;
    news.push({ type: 'node.hook_failed', message, details });
  }
  news.push(...(await unloggedNotices(tx, node, notices, tx.now)));
  return news.map((note) => eventAbout(node, note));
}

/** `reported` has taken in the report, and has registered if it could. */
async function followUp(
  tx: Tx,
  { config, pool, node: earlier }: Sender,
  reported: Node,
  { beat, notices }: Call,
): Promise<void> {
  let node = reported;
  const [before, agent] = [earlier.run?.agent as Agent, node.run?.agent as Agent];
  if (node.phase === 'terminating' || node.phase === 'kept') return;

  if (agent.boot === 'failed' && before.boot === 'booting') {
    await failBoot(tx, config, pool, [node], 'boot_failed', failureOf(agent));
    return;
  }
  if (agent.boot === 'ready' && before.boot === 'booting' && earlier.run?.registeredAt)
    await clearFailedBoots(tx, node);

  if (beat.hookFailure?.hook === 'remount') {
    const message = 'It could not mount its shared filesystem after a reboot';
    [node = node] = await lose(tx, config, pool, [node], { reason: 'mount_failed', message });
  }

  const ending = notices.find(({ ends }) => ends);
  // A node that the cloud is about to take doesn't begin its job, so that its replacement can run it.
  if (!(beat.job === 'due' && (beat.preempted || ending))) node = await followJob(tx, config, pool, node, before);
  if (beat.preempted) {
    if (isServing(node))
      await lose(tx, config, pool, [node], { reason: 'preempted', message: 'The cloud gave notice' });
  } else if (ending) {
    const message = `The cloud gave notice: ${ending.text}`;
    if (isServing(node)) await lose(tx, config, pool, [node], { reason: 'maintenance', message });
  } else if (recovers(node) && (await nodeByName(tx, node.name))?.id === node.id) {
    // A node that can't be replaced gave its place back when it was retired. A demand's places are for its plan to set.
    const places = exitOf(node)?.place === null && node.orderKind !== 'demand' ? 1 : undefined;
    await changeNodes(tx, [{ ...undraining(node), places }]);
  }
}

/** Gives each node as it then is. Calls may come together only if none of them can change another's node. */
async function record(core: Core, tx: Tx, calls: readonly Call[]): Promise<OrRefusal<Node>[]> {
  const senders = await sendersOf(
    core,
    tx,
    calls.map(({ subject }) => subject),
  );
  const checked = await Promise.all(
    calls.map(({ subject, key }) => orRefusal(() => withKey(senders.get(subject), key))),
  );
  const heard = checked.flatMap((sender, at) =>
    sender instanceof MusterError ? [] : { sender, call: calls[at] as Call },
  );
  const reported = await changeNodes(
    tx,
    heard.map(({ sender: { pool, node }, call }) => ({
      node,
      event: { type: 'report', report: withJobAsWork(pool, node, call.beat) },
    })),
  );
  const events: NewEvent[] = [];
  const ready: Node[] = [];
  for (const [at, { sender, call }] of heard.entries()) {
    const node = reported[at] as Node;
    events.push(...(await eventsOf(core, tx, node, sender.node.run?.agent as Agent, call)));
    if (registers({ ...sender, node })) ready.push(node);
  }
  await appendEvents(tx, events);
  const byId = (nodes: Node[]): Map<string, Node> => new Map(nodes.map((node) => [node.id, node]));
  const nodes = byId([...reported, ...(await register(core, tx, ready))]);
  for (const { sender, call } of heard) await followUp(tx, sender, nodes.get(call.subject) as Node, call);
  const newest = byId(await nodesById(tx, [...nodes.keys()]));
  return checked.map((sender) => (sender instanceof MusterError ? sender : (newest.get(sender.node.id) as Node)));
}

/** A failure, a notice or a job may end the node's whole gang, so such a call is written by itself. */
async function write(core: Core, call: Call, { pool, node }: Sender): Promise<Node> {
  const { beat, notices } = call;
  const isEventful = beat.status === 'failed' || beat.hookFailure || beat.preempted || notices.length > 0;
  const isAlone = isEventful || beat.job || pool.bootstrap.job || node.gang;
  if (!isAlone) return writeWithOthers(core.ledger, 'heartbeat', call, (tx, calls) => record(core, tx, calls));
  return unlessRefused((await core.ledger.write((tx) => record(core, tx, [call])))[0] as OrRefusal<Node>);
}

async function answer(core: Core, key: string, received: Heartbeat): Promise<Answer<Reply>> {
  const { ledger, clock, liveness } = core;
  const seen = withKey(await senderLookUp(core)(received.nodeId), key);
  liveness.hear(received.nodeId);
  const sent = await withoutCredentials(core, seen, received);
  const beat = { ...sent, step: sent.step && storable(core, sent.step), output: decoded(core, sent.output) };
  const notices = noticesIn(core, seen.config, seen.node, sent.notices);
  const hasNews =
    step(seen.node, { type: 'report', report: withJobAsWork(seen.pool, seen.node, beat) }, clock.now()) !== seen.node ||
    registers(seen) ||
    jobHasNews(seen.node) ||
    (beat.preempted || notices.some(({ ends }) => ends) ? isServing(seen.node) : recovers(seen.node)) ||
    beat.hookFailure !== undefined ||
    (notices.length > 0 &&
      (await ledger.read((db) => unloggedNotices(db, seen.node, notices, clock.now()))).length > 0);
  const node = hasNews ? await write(core, { subject: sent.nodeId, key, beat, notices }, seen) : seen.node;

  const state = stateOf(node);
  const { heartbeat: interval } = seen.config.timing;
  const runJob = sent.job === 'due' && node.run?.agent.job === 'running' && state !== 'terminating';
  // A draining node is told to report more often, so that its drain ends sooner.
  const isLeaving = state === 'draining' || state === 'terminating';
  const reply = isLeaving
    ? { state, drain: node.run?.drains ?? 0, intervalMs: Math.min(interval, 5000) }
    : { state, drain: 0, intervalMs: interval };
  // A reply that lets a node go, or starts its job, is never reused. It always comes from a fresh read.
  const isRepeatable = !hasNews && notices.length === 0 && !isLeaving && sent.job !== 'due';
  return { reply: runJob ? { ...reply, runJob } : reply, isRepeatable };
}

/**
 * Only a heartbeat that has news is a write. One that repeats the last is not even a read, and needs no `check`, which
 * validates it.
 */
export function heartbeat(core: Core, key: string, input: unknown, check: () => Heartbeat): Reply | Promise<Reply> {
  const replies = quietReplies(core);
  const nodeId = (input as Partial<Heartbeat> | undefined)?.nodeId as string;
  const digest = sha256(`${JSON.stringify(input)}${key}`);
  const known = replies.recall(nodeId, digest);
  if (known) {
    core.liveness.hear(nodeId);
    return known;
  }
  const sent = check();
  return replies.learn(sent.nodeId, digest, () => answer(core, key, sent));
}

/** Turns away a stranger in a read that it shares with others. */
export async function checkKey(core: Core, nodeId: string, key: string): Promise<void> {
  withKey(await senderLookUp(core)(nodeId), key);
}
