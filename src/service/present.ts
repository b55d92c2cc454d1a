import { awaitedReport } from '../fleet/busy.js';
import { claimNames } from '../ledger/claims.js';
import type { Node, Orphan, Row } from '../ledger/schema.js';
import type { Db } from '../ledger/sql.js';
import { isBusy } from '../model/size.js';
import { fromMicros } from '../model/units.js';
import type { EventView, NodeView, OrphanView, RequestView } from './operations/views.js';

export function timestamp(ms: number): string {
  return new Date(ms).toISOString();
}

function optionalTime(ms: number | null): string | undefined {
  return ms === null ? undefined : timestamp(ms);
}

function waitingFor(node: Node, claims: readonly string[]): string | undefined {
  if (node.bucket !== 'leaving') return undefined;
  if (claims.length)
    return `Waiting for the claims ${claims.slice(0, 10).join(', ')}${claims.length > 10 ? ', …' : ''}`;
  const awaited = awaitedReport(node);
  return (
    awaited && (awaited === 'idle' ? 'Waiting for its busyCheck to report it idle' : 'Waiting for its onDrain to end')
  );
}

/** While a node boots, `failure` holds the running step's output. */
function stepReportOf({ boot, failure }: Node): Pick<NodeView, 'failure' | 'progress'> {
  if (failure === null) return {};
  return boot === 'booting' ? { progress: JSON.parse(failure) } : { failure: JSON.parse(failure) };
}

export function presentNode(node: Node, claims: string[] = []): NodeView {
  return {
    id: node.id,
    name: node.name,
    pool: node.pool,
    state: node.state,
    reason: node.reason ?? undefined,
    message: [node.message, waitingFor(node, claims)].filter(Boolean).join('. ') || undefined,
    provisioner: node.provisioner,
    type: node.type,
    market: node.market,
    zone: node.zone ?? undefined,
    instanceId: node.instanceId ?? undefined,
    providerId: node.providerId ?? undefined,
    address: node.address ?? undefined,
    costPerHour: node.cost === null ? undefined : fromMicros(node.cost),
    requestId: node.requestId ?? undefined,
    requester: node.requester,
    annotations: node.annotations === null ? undefined : (JSON.parse(node.annotations) as NodeView['annotations']),
    claims: claims.length ? claims : undefined,
    busy: isBusy(node) || undefined,
    drifted: node.drifted === 1 || undefined,
    metadataGuard: node.guard ?? undefined,
    ...stepReportOf(node),
    createdAt: timestamp(node.createdAt),
    launchedAt: optionalTime(node.launchedAt),
    registeredAt: optionalTime(node.registeredAt),
    heartbeatAt: optionalTime(node.heartbeatAt),
    expiresAt: optionalTime(node.expiresAt),
    endedAt: optionalTime(node.endedAt),
  };
}

export async function presentNodes(db: Db, nodes: readonly Node[]): Promise<NodeView[]> {
  const claims = await claimNames(db, nodes);
  return nodes.map((node) => presentNode(node, claims.get(node.id)));
}

export async function presentOne(db: Db, node: Node): Promise<NodeView> {
  return presentNode(node, (await claimNames(db, [node])).get(node.id));
}

type Request = Pick<Row<'requests'>, 'id' | 'pool' | 'requested' | 'granted' | 'limitedBy' | 'createdAt'>;

/** Ready once every node has registered, and failed once one of them never will. */
export function presentRequest(request: Request, nodes: NodeView[]): RequestView {
  const unregistered = nodes.filter((node) => !node.registeredAt);
  const failed = unregistered.some((node) => node.state !== 'pending');
  const { id, pool, requested, granted } = request;
  const state = failed ? 'failed' : unregistered.length ? 'pending' : 'ready';
  return {
    id,
    pool,
    state,
    requested,
    granted,
    limitedBy: request.limitedBy ?? undefined,
    nodes,
    createdAt: timestamp(request.createdAt),
  };
}

export function presentEvent(event: Row<'events'>): EventView {
  const details = Object.entries(JSON.parse(event.details ?? '{}') as Record<string, string | number | null>)
    .filter(([, value]) => value !== null)
    .map(([key, value]) => [key, String(value)] as const);
  return {
    id: String(event.seq),
    time: timestamp(event.time),
    type: event.type,
    actor: event.actor,
    message: event.message,
    pool: event.pool ?? undefined,
    nodeId: event.nodeId ?? undefined,
    requestId: event.requestId ?? undefined,
    details: details.length ? Object.fromEntries(details) : undefined,
  };
}

export function presentOrphan(orphan: Orphan): OrphanView {
  return {
    provisioner: orphan.provisioner,
    instanceId: orphan.instanceId,
    pool: orphan.pool,
    kind: orphan.kind,
    type: orphan.type ?? undefined,
    zone: orphan.zone ?? undefined,
    address: orphan.address ?? undefined,
    deleting: orphan.removeAt !== null,
    firstSeenAt: timestamp(orphan.firstSeenAt),
  };
}
