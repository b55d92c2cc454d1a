import { webhooks } from '../../src/integrations/webhooks/definition.js';
import { receive } from '../../src/integrations/webhooks/receive.js';
import type { Caller } from '../../src/service/muster.js';
import { createWorld, type Document, type World, type WorldOptions } from './world.js';

export const ALICE: Caller = { name: 'alice', role: 'scheduler' };
export const BOB: Caller = { name: 'bob', role: 'scheduler' };

export const SMALL = { provisioner: 'a', type: 'small', cpu: 2, memory: '4Gi', gpu: 0, costPerHour: 0.1 };

/** The settings that `alertsOf` needs, for a webhook named `alerts` on the pool `cpu`. */
export const ALERTS = {
  webhooks: { alerts: { kind: 'alertmanager', pool: 'cpu', secret: { env: 'ALERT_TOKEN' } } },
  env: { ALERT_TOKEN: 'a-bearer-token' },
};

/** What Alertmanager sends about one alert. */
export function alertDelivery(status: 'firing' | 'resolved', nodes: number, fingerprint = 'backlog') {
  const alert = {
    status,
    fingerprint,
    labels: { alertname: 'Backlog' },
    annotations: { muster_nodes: String(nodes) },
    startsAt: '2030-01-01T00:00:00Z',
    endsAt: '0001-01-01T00:00:00Z',
  };
  const body = Buffer.from(JSON.stringify({ version: '4', groupKey: 'g', alerts: [alert] }));
  return { headers: { authorization: `Bearer ${ALERTS.env.ALERT_TOKEN}` }, read: async () => body };
}

/** Short ways to act on the pool `cpu`, and to look at it, through the public operations alone. */
export function callersOf(world: World) {
  const pool = 'cpu';
  const alert = (...args: Parameters<typeof alertDelivery>) =>
    world.settle(receive(world.muster.host, 'alerts', alertDelivery(...args)));
  const serving = async () => (await world.nodes({ pool })).filter(({ state }) => state === 'registered');
  return {
    world,
    alert,
    serving,
    /** Returns the request, once its nodes have registered. */
    async order(caller: Caller, count: number, more: object = {}) {
      const { id } = await world.call('scale', { pool, count, ...more }, caller);
      return world.until('the nodes to register', async () => {
        const request = await world.call('getRequest', { id });
        return request.state === 'ready' && request;
      });
    },
    /** Each task fills one node. */
    demand(count: number, caller?: Caller, source = 'queue') {
      const tasks = count ? [{ count, cpu: 2, memory: '1Gi' }] : [];
      return world.call('putDemand', { source, tasks, ttl: '1d' }, caller);
    },
    resize: (desired: number) => world.call('setSize', { pool, desired }),
    claim: ({ id }: { id: string }) => world.call('claimNode', { id, claim: 'job' }),
    release: ({ id }: { id: string }) => world.call('releaseClaim', { id, claim: 'job' }),
    orders: async () => (await world.call('listOrders', { pool })).orders,
    /** Has the cloud take the node, and returns the one that registers in its place. */
    async preempt(node: { instanceId?: string }) {
      const known = new Set((await world.nodes({ state: 'all' })).map(({ id }) => id));
      world.model.preempt(node.instanceId as string);
      return world.until('a replacement', async () => (await serving()).find(({ id }) => !known.has(id)));
    },
    /** The instances that the cloud bills for. */
    running: () => world.model.live().map(({ id }) => id),
    audit: async (filter: string) => (await world.call('listAudit', { filter, orderBy: 'time asc' })).events,
  };
}

/** A world whose pool `cpu` takes claims, demands and alerts. */
export async function startPool(cpu: Document = {}, config: Document = {}, options: Partial<WorldOptions> = {}) {
  const pools = { cpu: { maxNodes: 20, busyFrom: 'claims', machines: [SMALL], ...cpu }, ...config.pools };
  const whole = { webhooks: ALERTS.webhooks, ...config, pools };
  return callersOf(await createWorld({ config: whole, env: ALERTS.env, integrations: [webhooks], ...options }));
}

export const instancesOf = (...nodes: { instanceId?: string }[]) => nodes.map(({ instanceId }) => instanceId);
