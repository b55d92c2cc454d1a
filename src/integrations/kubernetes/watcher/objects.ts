import type { V1Node, V1Pod } from '@kubernetes/client-node';
import type { Labels } from '../labels.js';

export const NODES = '/api/v1/nodes';
export const PODS = '/api/v1/pods';
export const UNFINISHED = 'status.phase!=Succeeded,status.phase!=Failed';

/** Marks a cordon as Muster's, so that an admin's own is never lifted. */
export const CORDONED = 'muster-cordoned';

/** A dead kubelet never confirms that a pod has stopped. */
const STUCK_AFTER_MS = 60_000;

/** The little that is kept of a Node. */
export interface KubeNode {
  uid: string;
  name: string;
  providerId: string;
  createdAt: number;
  labels: Labels;
  addresses: string[];
  ready: boolean;
  unschedulable: boolean;
  cordonedByUs: boolean;
}

export interface KubePod {
  uid: string;
  namespace: string;
  name: string;
  nodeName: string;
  /** A DaemonSet's or a mirror pod, which every node has. */
  fixture: boolean;
  /** It asks not to be evicted. */
  pinned: boolean;
  /** The end of its grace period, once it is being deleted. */
  goneBy?: number;
}

export function toKubeNode({ metadata = {}, spec, status }: V1Node): KubeNode {
  return {
    uid: metadata.uid ?? '',
    name: metadata.name ?? '',
    providerId: spec?.providerID ?? '',
    createdAt: new Date(metadata.creationTimestamp ?? 0).getTime(),
    labels: metadata.labels ?? {},
    addresses: (status?.addresses ?? []).map(({ address }) => address),
    ready: status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false,
    unschedulable: spec?.unschedulable ?? false,
    cordonedByUs: metadata.annotations?.[CORDONED] !== undefined,
  };
}

export function toKubePod({ metadata = {}, spec }: V1Pod): KubePod {
  const { annotations = {}, ownerReferences = [], deletionTimestamp } = metadata;
  return {
    uid: metadata.uid ?? '',
    namespace: metadata.namespace ?? '',
    name: metadata.name ?? '',
    nodeName: spec?.nodeName ?? '',
    fixture:
      'kubernetes.io/config.mirror' in annotations ||
      ownerReferences.some(({ kind, controller }) => controller && kind === 'DaemonSet'),
    pinned: annotations['cluster-autoscaler.kubernetes.io/safe-to-evict'] === 'false',
    goneBy: deletionTimestamp && new Date(deletionTimestamp).getTime(),
  };
}

export function isWork({ fixture, goneBy }: KubePod, host: KubeNode, now: number): boolean {
  return !fixture && (host.ready || goneBy === undefined || now < goneBy + STUCK_AFTER_MS);
}

export function pathOf({ name }: KubeNode): string {
  return `${NODES}/${encodeURIComponent(name)}`;
}
