import { randomUuid } from '../../src/runtime/random.js';
import type { FakeCloud, FakeRequest } from './http.js';
import { CloudModel, type ModelInstance, type ModelOptions, seededRandom } from './model.js';
import { checkKeys, listAll, reject, serveOvh } from './ovh/api.js';
import { documentedGrants } from './ovh/permissions.js';

const KUBE_ID = 'c0ffee00-0000-4000-a000-000000000001';
const OPTIONAL = [
  'name',
  'desiredNodes',
  'minNodes',
  'maxNodes',
  'autoscale',
  'antiAffinity',
  'monthlyBilled',
  'template',
  'availabilityZones',
];
const STATUS = {
  starting: 'INSTALLING',
  running: 'READY',
  stopped: 'SUSPENDED',
  failed: 'ERROR',
  going: 'DELETING',
  gone: 'DELETED',
};
const FLAVORS = [
  { name: 'b3-8', vCPUs: 2, ram: 8, gpus: 0, state: 'available' },
  { name: 't2-45', vCPUs: 15, ram: 45, gpus: 1, state: 'unavailable' },
];

interface Creation {
  name: string;
  flavorName: string;
  desiredNodes?: number;
  minNodes?: number;
  maxNodes?: number;
  availabilityZones?: string[];
  template?: { metadata: { labels: Record<string, string> }; spec: { taints: object[] } };
}

export interface FakePool {
  id: string;
  order: Creation;
  instances: ModelInstance[];
  shortfall?: string;
  deleted?: boolean;
  /** Replaces what its nodes would say. */
  node?: { status?: string; instanceId?: string };
}

/**
 * Managed Kubernetes. `zones` makes the cluster multi-zone. A pool takes the id of its first instance in the model,
 * so that tests can match the two; OpenStack knows that instance as `os-` and the id.
 */
export async function startOvhMks({ zones, ...options }: ModelOptions & { zones?: string[] } = {}) {
  const model = new CloudModel({ newId: randomUuid, random: seededRandom('ovh-mks'), ...options });
  const pools = new Map<string, FakePool>();
  const quirks = { poolGoesBeforeNodes: false, quota: 20 };
  const grants = documentedGrants('ovh-mks');

  const exists = ({ instances, deleted }: FakePool) =>
    instances.length
      ? instances.some(({ state }) => state !== 'gone') && !(deleted && quirks.poolGoesBeforeNodes)
      : !deleted;

  function showPool({ id, order, instances: [first], shortfall }: FakePool) {
    const { flavorName: flavor, availabilityZones = [], ...rest } = order;
    const status = first ? STATUS[first.state] : shortfall === 'quota' ? 'USER_QUOTA_ERROR' : 'INSTALLING';
    return { ...rest, id, flavor, availabilityZones, status: first?.halted && !first.goneAt ? 'READY' : status };
  }

  function nodesOf({ id: nodePoolId, instances, shortfall, deleted, node }: FakePool) {
    if (shortfall === 'capacity' && !deleted) {
      return [{ id: `node-${nodePoolId}`, nodePoolId, status: 'FLAVOR_OUT_OF_STOCK_ERROR', instanceId: null }];
    }
    return instances
      .filter(({ state }) => state !== 'gone')
      .map(({ id, state }) => ({
        id: `node-${id}`,
        nodePoolId,
        status: STATUS[state],
        instanceId: state === 'starting' ? null : `os-${id}`,
        ...node,
      }));
  }

  function checkPool(order: Creation) {
    checkKeys(order, ['flavorName'], OPTIONAL);
    const { name, template, availabilityZones, desiredNodes = 1, minNodes = 0, maxNodes = 100 } = order;
    if (template) {
      checkKeys(template, ['metadata', 'spec']);
      checkKeys(template.metadata, ['labels', 'annotations', 'finalizers']);
      checkKeys(template.spec, ['taints', 'unschedulable']);
      for (const taint of template.spec.taints) checkKeys(taint, ['key', 'value', 'effect']);
    }
    if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(name)) reject(400, 'name is invalid');
    if (!FLAVORS.some((flavor) => flavor.name === order.flavorName))
      reject(400, `Flavor ${order.flavorName} not found`);
    if (desiredNodes < minNodes || desiredNodes > maxNodes)
      reject(400, 'desiredNodes must be between minNodes and maxNodes');
    if (!zones && availabilityZones) reject(400, 'Cluster is not multi-zone compatible');
    if (zones && availabilityZones?.length !== 1) reject(400, 'availabilityZones is mandatory');
    if (zones && !zones.includes(availabilityZones?.[0] ?? '')) reject(400, 'availabilityZones holds an unknown zone');
    const live = [...pools.values()].filter(exists);
    if (live.some((pool) => pool.order.name === name)) reject(409, `Node pool ${name} already exists`);
    if (live.length >= 100) reject(403, 'The maximum number of node pools is reached');
  }

  function create({ body }: FakeRequest) {
    const order: Creation = JSON.parse(body.toString());
    checkPool(order);
    const { instances, shortfall } = model.launch({
      count: order.desiredNodes ?? 1,
      zone: order.availabilityZones?.[0] ?? 'nova',
      type: order.flavorName,
      market: 'on-demand',
      tags: order.template?.metadata.labels ?? {},
    });
    const pool = { id: instances[0]?.id ?? randomUuid(model.random), order, instances, shortfall };
    pools.set(pool.id, pool);
    return { ...showPool(pool), status: 'INSTALLING' };
  }

  function found(id = '') {
    const pool = pools.get(id);
    return pool && exists(pool) && (pool.shortfall || model.find(id)) ? pool : reject(404, `Node pool ${id} not found`);
  }

  function listPools() {
    const listed = new Set(listAll(model).map(({ id }) => id));
    return [...pools.values()].filter((pool) => exists(pool) && (pool.shortfall || listed.has(pool.id))).map(showPool);
  }

  function remove(pool: FakePool) {
    pool.deleted = true;
    for (const { id } of pool.instances) model.remove(id);
  }

  const kube = `/kube/${KUBE_ID}`;
  const { keys, env, close } = await serveOvh(model, grants, [
    [`POST ${kube}/nodepool`, 'launch', create],
    [`GET ${kube}/nodepool`, 'list', listPools],
    [`GET ${kube}/node`, 'list', () => [...pools.values()].flatMap(nodesOf)],
    [`GET ${kube}/nodepool/*`, 'describe', (_, id) => showPool(found(id))],
    [`GET ${kube}/nodepool/*/nodes`, 'describe', (_, id) => nodesOf(found(id))],
    [`DELETE ${kube}/nodepool/*`, 'remove', (_, id) => remove(found(id))],
    [`GET ${kube}/flavors`, 'catalog', () => FLAVORS],
    [`GET ${kube}`, 'other', () => ({ id: KUBE_ID, region: 'GRA11', status: 'READY' })],
    ['GET /flavor', 'other', () => FLAVORS.map(({ name }) => ({ name, quota: quirks.quota }))],
    ['\\w+ /kube/*/.+', 'other', (_, id) => reject(404, `Cluster ${id} not found`)],
  ]);
  const cloud: FakeCloud = {
    model,
    type: 'b3-8',
    provisioner: { cloud: 'ovh-mks', ...keys, kubeId: KUBE_ID, ...(zones && { zones }) },
    env,
    leftovers: () => [...pools.values()].filter((pool) => pool.shortfall && exists(pool)).map(({ id }) => id),
    close,
  };
  return { ...cloud, pools, quirks, grants };
}
