import { bucketOf } from '../domain/size.js';
import { canMove } from '../domain/states.js';
import { dropClaims } from './claims.js';
import { appendEvent, type NewEvent } from './events.js';
import { queueOf } from './launches.js';
import type { Tx } from './ledger.js';
import type { Node } from './schema.js';
import { columnsOf, statement, updater } from './sql.js';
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

const insert = statement((q, node: Node) => q.insertInto('nodes').values(columnsOf(BLANK, node)));
const update = updater('nodes', 'id');

function derive(node: Node): void {
  node.bucket = bucketOf(node);
  node.queue = node.bucket === 'waiting' ? queueOf(node) : null;
}

function record(tx: Tx, node: Node, event?: Partial<NewEvent>): Promise<unknown> {
  return appendEvent(tx, {
    type: `node.${node.state}`,
    message: `${node.name} is ${node.state}${node.message ? `: ${node.message}` : ''}`,
    pool: node.pool,
    nodeId: node.id,
    requestId: node.requestId,
    details: node.reason ? { reason: node.reason } : undefined,
    ...event,
  });
}

function wakeFor(tx: Tx, before: Node | undefined, node: Node): void {
  if (node.removeAt !== null) tx.wake(`terminate:${node.provisioner}`);
  if (node.bucket === 'leaving') tx.wake('drain');
  if (node.bucket === 'waiting') tx.wake(`launch:${node.provisioner}`);
  if (node.state !== 'pending' && node.bucket !== before?.bucket) tx.wake('size');
  if (node.state !== 'pending' ? node.bucket !== before?.bucket : node.expiresAt !== null) tx.wake('timers');
}

/** Only the gate, and the adoption of an orphan that already holds a slot, may call this. */
export async function insertNodes(tx: Tx, fresh: readonly NewNode[], actor: string): Promise<Node[]> {
  const nodes: Node[] = [];
  for (const values of fresh) {
    const node: Node = Object.assign({ ...BLANK }, values);
    node.createdAt = tx.now;
    derive(node);
    await insert(tx, node);
    await record(tx, node, { actor });
    wakeFor(tx, undefined, node);
    nodes.push(node);
  }
  await moveUsage(tx, [], nodes);
  return nodes;
}

/**
 * The one way to change a node: it checks the move, updates the usage counters and appends the event.
 * Each `node` must have been read in this write.
 */
export async function transition(tx: Tx, changes: readonly Change[]): Promise<Node[]> {
  const changed: Node[] = [];
  for (const { node, patch, event } of changes) {
    const next: Node = Object.assign({ ...node }, patch);
    const moved = next.state !== node.state;
    if (moved && !canMove(node.state, next.state)) throw new Error(`${node.id} can't go ${node.state} → ${next.state}`);
    derive(next);
    // Left out when unchanged, so that a heartbeat touches no index.
    const { id, bucket, queue } = next;
    await update(
      tx,
      bucket === node.bucket && queue === node.queue ? { id, ...patch } : { id, ...patch, bucket, queue },
    );
    if (node.claims && next.state === 'terminating') await dropClaims(tx, { nodeId: node.id });
    if (moved || event) await record(tx, next, event);
    wakeFor(tx, node, next);
    changed.push(next);
  }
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
