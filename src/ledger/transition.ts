import { bucketOf } from '../model/size.js';
import { canMove } from '../model/states.js';
import { dropClaims } from './claims.js';
import { appendEvents, type NewEvent } from './events.js';
import { queueOf } from './launches.js';
import type { Tx } from './ledger.js';
import type { Node } from './schema.js';
import { bulkInserter, inChunks, run, updater } from './sql.js';
import { moveUsage } from './usage.js';

export type NodePatch = Partial<Omit<Node, 'id' | 'pool' | 'bucket' | 'queue'>>;

export interface Change {
  node: Node;
  patch: NodePatch;
  /** A change of state always has an event; this adds to it, or gives another change one. */
  event?: Partial<NewEvent>;
}

type Required = 'id' | 'name' | 'pool' | 'requester' | 'machine' | 'provisioner' | 'type' | 'market';
export type NewNode = Pick<Node, Required> & NodePatch;

/** Complete, so that every node has one shape, which makes it cheap to copy. */
const BLANK: Node = {
  id: '',
  name: '',
  pool: '',
  requester: '',
  machine: '',
  provisioner: '',
  type: '',
  market: 'on-demand',
  createdAt: 0,
  state: 'pending',
  bucket: null,
  queue: null,
  reason: null,
  message: null,
  requestId: null,
  annotations: null,
  named: 0,
  gang: 0,
  onDemandOnly: 0,
  released: 0,
  cpus: null,
  gpus: null,
  cost: null,
  launchId: null,
  revision: null,
  zone: null,
  instanceId: null,
  ref: null,
  providerId: null,
  address: null,
  relaunch: 0,
  removeAt: null,
  removals: 0,
  drifted: 0,
  keyHash: null,
  boot: null,
  step: null,
  failure: null,
  guard: null,
  claims: 0,
  busy: 0,
  hasBusyCheck: 0,
  hasOnDrain: 0,
  drain: 0,
  drainIdle: 0,
  drainDone: 0,
  launchedAt: null,
  registeredAt: null,
  heartbeatAt: null,
  idleSince: null,
  drainingSince: null,
  expiresAt: null,
  endedAt: null,
};

const insert = bulkInserter('nodes');
const update = updater('nodes', 'id');

function derive(node: Node): void {
  node.bucket = bucketOf(node);
  node.queue = node.bucket === 'waiting' ? queueOf(node) : null;
}

function eventFor(node: Node, more?: Partial<NewEvent>): NewEvent {
  const event: NewEvent = {
    type: `node.${node.state}`,
    message: `${node.name} is ${node.state}${node.message ? `: ${node.message}` : ''}`,
    actor: undefined,
    pool: node.pool,
    nodeId: node.id,
    requestId: node.requestId,
    details: node.reason ? { reason: node.reason } : undefined,
  };
  return Object.assign(event, more);
}

function wakeFor(tx: Tx, before: Node | undefined, node: Node): void {
  if (node.removeAt !== null) tx.wake(`terminate:${node.provisioner}`);
  if (node.bucket === 'leaving') tx.wake('drain');
  if (node.bucket === 'waiting') tx.wake(`launch:${node.provisioner}`);
  if (node.state !== 'pending' && node.bucket !== before?.bucket) tx.wake('size');
  if (node.state !== 'pending' ? node.bucket !== before?.bucket : node.expiresAt !== null) tx.wake('timers');
}

export function draftNode(now: number, values: NewNode): Node {
  const node: Node = Object.assign({ ...BLANK }, values);
  node.createdAt = now;
  derive(node);
  return node;
}

/** Only the gate, and the adoption of an orphan that already holds a slot, may call this. */
export async function insertNodes(tx: Tx, drafts: readonly Node[]): Promise<void> {
  await insert(tx, drafts);
  await appendEvents(
    tx,
    drafts.map((node) => eventFor(node, { actor: node.requester })),
  );
  for (const node of drafts) wakeFor(tx, undefined, node);
  await moveUsage(tx, [], drafts);
}

/** Nodes that get the same values, and so can share a statement. */
interface Update {
  ids: string[];
  patch: NodePatch;
  /** Unset when unchanged, so that a heartbeat touches no index. */
  derived?: Pick<Node, 'bucket' | 'queue'>;
}

function addUpdate(updates: Update[], node: Node, patch: NodePatch, { id, bucket, queue }: Node): void {
  const derived = bucket === node.bucket && queue === node.queue ? undefined : { bucket, queue };
  const last = updates.at(-1);
  const alike =
    last?.patch === patch && last.derived?.bucket === derived?.bucket && last.derived?.queue === derived?.queue;
  if (alike) last.ids.push(id);
  else updates.push({ ids: [id], patch, derived });
}

function apply(tx: Tx, { ids, patch, derived }: Update): Promise<unknown> {
  const values = Object.assign({}, patch, derived);
  if (ids.length === 1 || !Object.keys(values).length)
    return update(tx, Object.assign(values, { id: ids[0] as string }));
  return inChunks(ids, (chunk) => run(tx, (q) => q.updateTable('nodes').set(values).where('id', 'in', chunk)));
}

/**
 * The one way to change a node: it checks the move, updates the usage counters and appends the event.
 * Each `node` must have been read in this write.
 */
export async function transition(tx: Tx, changes: readonly Change[]): Promise<Node[]> {
  const changed: Node[] = [];
  const updates: Update[] = [];
  const events: NewEvent[] = [];
  for (const { node, patch, event } of changes) {
    const next: Node = Object.assign({ ...node }, patch);
    const moved = next.state !== node.state;
    if (moved && !canMove(node.state, next.state)) throw new Error(`${node.id} can't go ${node.state} → ${next.state}`);
    derive(next);
    addUpdate(updates, node, patch, next);
    if (node.claims && next.state === 'terminating') await dropClaims(tx, { nodeId: node.id });
    if (moved || event) events.push(eventFor(next, event));
    wakeFor(tx, node, next);
    changed.push(next);
  }
  for (const each of updates) await apply(tx, each);
  await appendEvents(tx, events);
  await moveUsage(
    tx,
    changes.map((change) => change.node),
    changed,
  );
  return changed;
}

export async function changeNode(tx: Tx, node: Node, patch: NodePatch, event?: Partial<NewEvent>): Promise<Node> {
  return (await transition(tx, [{ node, patch, event }]))[0] as Node;
}
