import type { Generated, Selectable } from 'kysely';
import type { ErrorClass } from '../clouds/errors.js';
import type { Footprint, Usage } from '../model/caps.js';
import type { Bucket } from '../model/size.js';
import type { Market, NodeState, Reason } from '../model/states.js';

/** Both dialects store a flag as 0 or 1, JSON as text, and a time as milliseconds since the epoch. */
export type Flag = 0 | 1;

interface NodeTable extends Footprint {
  seq: Generated<number>;
  id: string;
  name: string;
  pool: string;
  state: NodeState;
  bucket: Bucket | null;
  /** While it waits: the same for all nodes that can share a launch. */
  queue: string | null;
  reason: Reason | null;
  message: string | null;

  requestId: string | null;
  requester: string;
  annotations: string | null;
  named: Flag;
  /** Its request's nodes are launched whole. */
  gang: Flag;
  onDemandOnly: Flag;
  /** The pool's size no longer includes it. */
  released: Flag;

  /** The machine that its slot is booked on. */
  machine: string;
  provisioner: string;
  type: string;
  market: Market;

  launchId: string | null;
  /** Of the configuration that it was launched with. */
  revision: number | null;
  zone: string | null;
  instanceId: string | null;
  ref: string | null;
  providerId: string | null;
  address: string | null;
  /** Its instance is to be deleted, and the node launched again. */
  relaunch: Flag;
  /** When its instance is next asked to go, and how often it has been. */
  removeAt: number | null;
  removals: number;
  drifted: Flag;

  keyHash: string | null;
  boot: 'booting' | 'ready' | 'failed' | null;
  step: string | null;
  failure: string | null;
  guard: string | null;

  claims: number;
  busy: Flag;
  /** What its agent was launched with. */
  hasBusyCheck: Flag;
  hasOnDrain: Flag;
  /** The number of its latest drain, and of the drains for which it reported idleness and the end of `onDrain`. */
  drain: number;
  drainIdle: number;
  drainDone: number;

  createdAt: number;
  launchedAt: number | null;
  registeredAt: number | null;
  heartbeatAt: number | null;
  idleSince: number | null;
  drainingSince: number | null;
  expiresAt: number | null;
  endedAt: number | null;
}

interface LaunchTable {
  id: string;
  provisioner: string;
  pool: string;
  machine: string;
  zone: string;
  /** Encrypted, and erased once settled. */
  request: string | null;
  tokenHash: string | null;
  handle: string | null;
  /** The cloud has accepted it, and is still at work. */
  working: Flag;
  attempts: number;
  polls: number;
  /** After this, no attempt can still reach the cloud. */
  quietAt: number;
  dueAt: number;
  createdAt: number;
  settledAt: number | null;
}

interface RequestTable {
  id: string;
  pool: string;
  actor: string;
  requested: number;
  granted: number;
  limitedBy: string | null;
  idempotencyKey: string | null;
  digest: string | null;
  answer: string | null;
  createdAt: number;
}

interface EventTable {
  seq: Generated<number>;
  time: number;
  type: string;
  actor: string;
  message: string;
  pool: string | null;
  nodeId: string | null;
  requestId: string | null;
  details: string | null;
}

interface OrphanTable extends Footprint {
  seq: Generated<number>;
  instanceId: string;
  provisioner: string;
  pool: string;
  kind: 'stray' | 'foreign' | 'restored';
  ref: string;
  type: string | null;
  zone: string | null;
  address: string | null;
  providerId: string | null;
  /** Set once it is being deleted. */
  removeAt: number | null;
  removals: number;
  firstSeenAt: number;
}

interface PoolTable {
  name: string;
  requested: number;
  /** In a row. */
  bootFailures: number;
  bootFailure: string | null;
  bootFailedAt: number | null;
  /** A node failed to boot since the last reload or resume. */
  rollHalted: Flag;
}

interface BenchTable {
  pool: string;
  machine: string;
  zone: string;
  provisioner: string;
  kind: ErrorClass;
  message: string;
  remedy: string;
  until: number;
}

export interface Schema {
  meta: { key: string; value: string };
  revisions: { revision: number; source: string; reloads: number; actor: string; createdAt: number };
  nodes: NodeTable;
  launches: LaunchTable;
  requests: RequestTable;
  events: EventTable;
  orphans: OrphanTable;
  pools: PoolTable;
  benches: BenchTable;
  usage: Usage & { bucket: Bucket };
  claims: { nodeId: string; name: string; ttl: number | null; expiresAt: number | null };
  holds: { source: string; pool: string; nodes: number; onDemand: number; ttl: number; expiresAt: number };
  leases: { name: string; holder: string; epoch: number; expiresAt: number };
  pauses: { scope: string; actor: string; since: number };
  problems: { scope: string; code: string; message: string; remedy: string };
  /** The provisioners that have been listed in full. */
  listings: { provisioner: string; firstAt: number };
  offers: { pool: string; machine: string; offer: string };
  /** Small state of the planner and the integrations. */
  records: { kind: string; key: string; value: string; expiresAt: number | null };
}

export type Row<T extends keyof Schema> = Selectable<Schema[T]>;
export type Node = Omit<Row<'nodes'>, 'seq'>;
export type Launch = Row<'launches'>;
export type Orphan = Omit<Row<'orphans'>, 'seq'>;
