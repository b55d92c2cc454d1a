import { mergeExtra } from '../../config/values.js';
import { CloudError, type ErrorClass } from '../errors.js';
import { QUOTA_REMEDY, STOCK_REMEDY } from '../ovh/errors.js';
import { type Instance, type InstanceState, type LaunchSpec, type Ownership, TAGS } from '../provider.js';
import { ownerTags, readOwner } from '../requests.js';
import { type MksSettings, ONLY_ZONE } from './definition.js';

export interface MksRequest {
  owner: Ownership;
  body: { name: string; availabilityZones?: string[] };
}

export interface NodePool {
  id: string;
  name: string;
  flavor: string;
  status: string;
  availabilityZones?: string[] | null;
  template?: { metadata?: { labels?: Record<string, string> } } | null;
}

export interface KubeFlavor {
  name: string;
  vCPUs: number;
  ram: number;
  gpus?: number;
  state?: string;
}

export interface KubeNode {
  nodePoolId: string;
  status: string;
  instanceId?: string | null;
}

/** Other errors, such as a webhook that blocks an upgrade, leave a node at work. */
const FAILURES = new Map<string, [ErrorClass, string]>([
  ['FLAVOR_OUT_OF_STOCK_ERROR', ['capacity', STOCK_REMEDY]],
  ['USER_QUOTA_ERROR', ['quota', QUOTA_REMEDY]],
  ['USER_NODE_NOT_FOUND_ERROR', ['unknown', 'Delete managed nodes through Muster, not as instances']],
  ['ERROR', ['unknown', "See the node pool in OVHcloud's control panel"]],
]);

/**
 * Each node gets a pool of its own, which can hold no more than one. The pool is made together with its owner's
 * labels, so a crash can't leave a node without an owner, and deleting the pool removes exactly that node.
 */
export function prepare({ owner, machine, zone }: LaunchSpec<MksSettings>): MksRequest {
  const { annotations, taints } = machine.settings;
  const body = {
    name: `muster-${owner.launch}`,
    flavorName: machine.type,
    desiredNodes: 1,
    minNodes: 0,
    maxNodes: 1,
    autoscale: false,
    antiAffinity: false,
    monthlyBilled: false,
    ...(zone !== ONLY_ZONE && { availabilityZones: [zone] }),
    // The API refuses a template that lacks any of these five, empty or not.
    template: {
      metadata: { labels: { ...machine.tags, ...ownerTags(owner) }, annotations, finalizers: [] },
      spec: { taints, unschedulable: false },
    },
  };
  return { owner, body: mergeExtra(body, machine.extra) };
}

export function ownerOf(pool: NodePool, cluster: string): Ownership | undefined {
  const owner = readOwner(pool.template?.metadata?.labels ?? {}, cluster);
  // Somebody who copies one of our pools copies its labels, but can't reuse its name.
  return owner && pool.name === `muster-${owner.launch}` ? owner : undefined;
}

/** For a pool that was asked for by id: one that has lost its labels still exists. */
export function presumedOwner(pool: Pick<NodePool, 'template'>, cluster: string): Ownership {
  return readOwner({ ...pool.template?.metadata?.labels, [TAGS.cluster]: cluster }, cluster) as Ownership;
}

function stateOf(pool: NodePool, node: KubeNode | undefined): InstanceState {
  if (pool.status === 'DELETED') return node ? 'going' : 'gone';
  if (pool.status === 'DELETING') return 'going';
  if (FAILURES.has(node?.status ?? pool.status)) return 'failed';
  if (!node?.instanceId && FAILURES.has(pool.status)) return 'failed';
  if (!node?.instanceId) return 'starting';
  if (node.status === 'READY') return 'running';
  // The rest, such as UNKNOWN and USER_ERROR, may have pods or come right. A pool also replaces a deleted node.
  return /SUSPEND/.test(node.status) ? 'stopped' : 'starting';
}

export function toInstance(pool: NodePool, owner: Ownership, nodes: KubeNode[]): Instance {
  const own = nodes.filter(({ nodePoolId, status }) => nodePoolId === pool.id && status !== 'DELETED');
  // During an upgrade, a pool can hold the old node and the new.
  const node = own.find(({ status }) => status === 'READY') ?? own[0];
  const state = stateOf(pool, node);
  const code = node && FAILURES.has(node.status) ? node.status : pool.status;
  const [kind = 'unknown', remedy] = FAILURES.get(code) ?? [];
  return {
    id: pool.id,
    ref: pool.id,
    state,
    owner,
    type: pool.flavor,
    zone: pool.availabilityZones?.[0] ?? ONLY_ZONE,
    ...(node?.instanceId && { providerId: `openstack:///${node.instanceId}` }),
    ...(state === 'failed' && {
      error: new CloudError(kind, code, `Node pool ${pool.name} is in ${code}`, { remedy }),
    }),
  };
}
