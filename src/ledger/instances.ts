import { type Compilable, type SelectQueryBuilder, sql } from 'kysely';
import { type Instance, type InstanceEvent, step } from '../model/instance.js';
import type { Phase } from '../model/node.js';
import { sizeOf, UNKNOWN_SIZE } from '../model/offering.js';
import { type Billing, moveCharges } from './charges.js';
import { appendEvents, type NewEvent } from './events.js';
import type { Tx } from './ledger.js';
import type { Row, Schema } from './schema.js';
import {
  type Builder,
  bulkInserter,
  bulkUpdater,
  type Db,
  inChunks,
  isAmong,
  OLDEST_FIRST,
  run,
  type Statement,
  selectIn,
  statement,
} from './sql.js';
import { type Holder, moveUsage } from './usage.js';

type InstanceRow = Omit<Row<'instances'>, 'seq'>;
type Select = SelectQueryBuilder<Schema, 'instances', Row<'instances'>>;

export function keyOf({ id, nodeId }: Pick<Instance, 'id' | 'nodeId'>): string {
  return nodeId ?? `orphan ${id}`;
}

function toRow(instance: Instance): InstanceRow {
  const { id, ref, provisioner, pool, type, zone, image, address, publicAddress, providerId, nodeId, orphan } =
    instance;
  const removal = instance.phase === 'removing' ? instance : undefined;
  return {
    key: keyOf(instance),
    ...{ id, ref, provisioner, pool, type, zone, image, address, publicAddress, providerId, nodeId },
    kind: orphan?.kind ?? null,
    ...sizeOf(orphan ?? UNKNOWN_SIZE),
    phase: instance.phase,
    missingSince: instance.phase === 'missing' ? instance.since : null,
    heardAt: instance.phase === 'missing' ? instance.heardAt : null,
    dueAt: removal?.dueAt ?? null,
    tries: removal?.tries ?? null,
    urgent: removal ? (removal.urgent ? 1 : 0) : null,
    firstSeenAt: instance.firstSeenAt,
  };
}

export function instanceOfRow(row: InstanceRow): Instance {
  const { id, ref, provisioner, pool, type, zone, image, address, publicAddress, providerId, nodeId, kind, phase } =
    row;
  const orphan = kind && { kind, ...sizeOf(row) };
  const facts = {
    id,
    ref,
    provisioner,
    pool,
    type,
    zone,
    image,
    address,
    publicAddress,
    providerId,
    nodeId,
    orphan,
    firstSeenAt: row.firstSeenAt,
  };
  if (phase === 'missing') return Object.assign(facts, { phase, since: row.missingSince ?? 0, heardAt: row.heardAt });
  if (phase !== 'removing') return Object.assign(facts, { phase });
  return Object.assign(facts, { phase, dueAt: row.dueAt ?? 0, tries: row.tries ?? 0, urgent: row.urgent === 1 });
}

const all = (q: Builder): Select => q.selectFrom('instances').selectAll();

function instancesWhere<P>(narrow: (instances: Select, p: P) => Compilable<InstanceRow>): Statement<P, Instance> {
  const select = statement((q, p: P) => narrow(all(q), p));
  return async (db, p) => (await select(db, p)).map(instanceOfRow);
}

function instancesWith(column: string): (db: Db, values: readonly string[]) => Promise<Instance[]> {
  const select = selectIn((q, matches) => all(q).where(matches(column)).orderBy(OLDEST_FIRST));
  return async (db, values) => (await select(db, values)).map(instanceOfRow);
}

/** Oldest first, where an id has had several records. */
export const instancesById = instancesWith('id');
const byKey = instancesWith('key');

export async function instancesOfNodes(db: Db, nodeIds: readonly string[]): Promise<Map<string, Instance>> {
  return new Map((await byKey(db, nodeIds)).map((instance) => [instance.nodeId as string, instance]));
}

const SUMMARY = ['id', 'zone', 'image', 'address', 'publicAddress', 'providerId'] as const;
const summaries = selectIn((q, matches) =>
  q
    .selectFrom('instances')
    .select(['key', ...SUMMARY])
    .where(matches('key')),
);

export type InstanceSummary = Pick<Instance, (typeof SUMMARY)[number]>;

/** By node, what its view shows. That is far less to read than whole instances. */
export async function instanceSummaries(db: Db, nodeIds: readonly string[]): Promise<Map<string, InstanceSummary>> {
  return new Map((await summaries(db, nodeIds)).map((row) => [row.key, row]));
}

export async function orphanById(db: Db, id: string): Promise<Instance | undefined> {
  return (await byKey(db, [keyOf({ id, nodeId: null })]))[0];
}

/** The same records, as they are now. One that has been dropped, or has changed hands, is left out. */
export function rereadInstances(db: Db, instances: readonly Instance[]): Promise<Instance[]> {
  const keys = instances.map(keyOf);
  const ids = new Set(instances.map((instance) => instance.id));
  return byKey(db, keys).then((found) => found.filter((instance) => ids.has(instance.id)));
}

const livePage = statement((q, p: { provisioner: string; after: number; limit: number }) =>
  q
    .selectFrom('instances')
    .leftJoin('nodes', 'nodes.id', 'instances.nodeId')
    .selectAll('instances')
    .select(['nodes.phase as nodePhase', 'nodes.since as nodeSince'])
    .where('instances.provisioner', '=', p.provisioner)
    .where('instances.phase', '!=', sql.lit('gone'))
    .where('instances.seq', '>', p.after)
    .orderBy('instances.seq')
    .limit(p.limit),
);

export interface LiveInstance {
  seq: number;
  instance: Instance;
  nodePhase: Phase | null;
  nodeSince: number | null;
}

export async function liveInstances(db: Db, page: Parameters<typeof livePage>[1]): Promise<LiveInstance[]> {
  return (await livePage(db, page)).map((row) => {
    const { seq, nodePhase, nodeSince } = row;
    return { seq, instance: instanceOfRow(row), nodePhase, nodeSince };
  });
}

export const orphansOf = instancesWhere((instances, p: { provisioner: string }) =>
  instances.where('kind', 'is not', null).where('provisioner', '=', p.provisioner).orderBy('seq'),
);

/** `paused` is a `nameList` of the pools whose removals a pause holds back. */
export const nextRemovals = instancesWhere((instances, p: { provisioner: string; paused: string; limit: number }) =>
  instances
    .where('provisioner', '=', p.provisioner)
    .where('dueAt', 'is not', null)
    .where((e) => e.or([e('urgent', '=', 1), e.not(isAmong('pool', p.paused))]))
    .orderBy('dueAt')
    .orderBy('seq')
    .limit(p.limit),
);

/** Whatever their case. */
export async function instancesByProviderId(db: Db, lowercase: readonly string[]): Promise<Instance[]> {
  const rows = await inChunks(lowercase, (chunk) =>
    run(db, (q) => all(q).where(sql<string>`lower("providerId")`, 'in', chunk).orderBy(OLDEST_FIRST)),
  );
  return rows.map(instanceOfRow);
}

export function listOrphanRows(
  db: Db,
  page: { pools?: readonly string[]; after?: number; limit: number },
): Promise<Row<'instances'>[]> {
  return run(db, (q) => {
    let query = all(q).where('kind', 'is not', null).orderBy('seq', 'desc').limit(page.limit);
    if (page.pools) query = query.where('pool', 'in', ['', ...page.pools]);
    return page.after === undefined ? query : query.where('seq', '<', page.after);
  });
}

const insert = bulkInserter('instances');
const update = bulkUpdater('instances', 'key');
export const dropInstances = selectIn((q, matches) => q.deleteFrom('instances').where(matches('key')));

/** An orphan holds a slot from the moment that it is found. */
function slotsOf(instances: readonly Instance[]): Holder[] {
  return instances.flatMap(({ pool, provisioner, phase, orphan }) =>
    orphan && phase !== 'gone' ? { pool, provisioner, team: '', ...sizeOf(orphan), phase: 'orphan' as const } : [],
  );
}

function billingOf(instance: Instance): Billing | undefined {
  const { pool, provisioner, phase, orphan } = instance;
  if (!orphan || phase === 'gone') return undefined;
  const payer = { team: '', requester: '(orphans)', requestId: null };
  return { key: keyOf(instance), pool, provisioner, ...payer, cost: orphan.cost, isTentative: false };
}

function orphanEvent({ id, provisioner, pool, orphan }: Instance, note: NewEvent): NewEvent {
  return { pool, details: { instanceId: id, provisioner, kind: orphan?.kind }, ...note };
}

const found = (orphan: Instance): NewEvent =>
  orphanEvent(orphan, { type: 'orphan.found', message: `${orphan.id} has no node` });

export async function insertInstances(tx: Tx, instances: readonly Instance[]): Promise<void> {
  await insert(tx, instances.map(toRow));
  await moveUsage(tx, [], slotsOf(instances));
  await moveCharges(
    tx,
    instances.map((instance) => [undefined, billingOf(instance)]),
  );
  await appendEvents(tx, instances.filter((instance) => instance.orphan).map(found));
  for (const { provisioner, orphan } of instances) if (orphan) tx.wake(`remove:${provisioner}`);
}

export interface InstanceChange {
  instance: Instance;
  event: InstanceEvent;
  /** For the audit log, about an orphan. */
  note?: NewEvent;
}

/** Applies `step` to each instance, which must have been read in this write. An orphan that is gone leaves no record. */
export async function changeInstances(tx: Tx, changes: readonly InstanceChange[]): Promise<Instance[]> {
  const before = changes.map(({ instance }) => instance);
  const after = changes.map(({ instance, event }) => step(instance, event, tx.now));
  const versions = before.map((instance, at) => [toRow(instance), toRow(after[at] as Instance)] as const);
  const isDropped = (row: InstanceRow): boolean => row.kind !== null && row.phase === 'gone';
  const moved = versions.filter(([was, is]) => was.key !== is.key || isDropped(is));

  await update(
    tx,
    versions.filter((pair) => !moved.includes(pair)),
  );
  await dropInstances(
    tx,
    moved.map(([was]) => was.key),
  );
  await insert(
    tx,
    moved.map(([, is]) => is).filter((row) => !isDropped(row)),
  );
  await moveUsage(tx, slotsOf(before), slotsOf(after));
  await moveCharges(
    tx,
    before.map((instance, at) => [billingOf(instance), billingOf(after[at] as Instance)]),
  );
  await appendEvents(tx, [
    ...changes.flatMap(({ instance, note }) => (note ? orphanEvent(instance, note) : [])),
    ...after.filter((instance, at) => instance.orphan && !before[at]?.orphan).map(found),
  ]);
  for (const { event, instance } of changes) if (event.type === 'remove') tx.wake(`remove:${instance.provisioner}`);
  // A slot that an orphan frees may be what a node of any pool was waiting for.
  if (slotsOf(after).length < slotsOf(before).length) tx.wake('all');
  return after;
}
