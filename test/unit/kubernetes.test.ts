import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { parseConfig } from '../../src/config/parse.js';
import { kubernetes } from '../../src/integrations/kubernetes/definition.js';
import { keyOf } from '../../src/integrations/kubernetes/identity.js';
import { KubeClient } from '../../src/integrations/kubernetes/watcher/client.js';
import { REGISTRY } from '../../src/setup/source.js';
import { createWorld, MINUTE, type World } from '../support/world.js';

function parse(settings: object | undefined, pool: object = {}) {
  const plain = { maxNodes: 1, machines: [{ provisioner: 'local', type: 'process' }] };
  const document = {
    provisioners: { local: { cloud: 'local' } },
    pools: { k: { ...plain, ...pool }, other: plain },
    ...(settings && { kubernetes: settings }),
  };
  return parseConfig({ document, baseDir: '/' }, REGISTRY);
}

/** A world whose pool `k` is watched, by a kubeconfig that leads nowhere. */
async function withoutCluster(k: object, KUBECONFIG = 'current-context: none') {
  await Promise.all([kubernetes.load(), import('@kubernetes/client-node')]);
  const config = { kubernetes: { kubeconfig: { env: 'KUBECONFIG' } }, pools: { k } };
  return createWorld({ integrations: [kubernetes], env: { KUBECONFIG }, config });
}

const WATCH = { kubeconfig: 'kubeconfig' };

test.each([
  [{ autoscaler: { listen: '0.0.0.0:8086' } }, {}, /kubernetes.autoscaler.tls: is required off loopback/],
  [{ autoscaler: { listen: ':8086', tls: { certFile: 'c', keyFile: 'k' } } }, {}, /tls.clientCaFile: is required/],
  [{ autoscaler: { listen: '127.0.0.1:50051' } }, {}, /has the port of server.grpcListen/],
  [{ autoscaler: { listen: '8086', pools: ['kk'] } }, {}, /pools\[0\]: there is no pool named kk/],
  [{ ...WATCH, inCluster: true }, {}, /inCluster: can't be used with kubeconfig/],
  [{ inCluster: false }, {}, /turns nothing on/],
  [undefined, { registerOn: 'kubernetes' }, /pools.k.registerOn: is kubernetes, but no cluster is watched/],
  [{ autoscaler: { listen: '8086' } }, { busyFrom: 'kubernetes' }, /pools.k.busyFrom: is kubernetes, but no/],
  [WATCH, { busyFrom: 'kubernetes', labels: { team: 'high energy' } }, /labels.team: can't be a Kubernetes label/],
  [WATCH, { kubernetes: { resources: { 'amd.com/gpu': 'some' } } }, /is not a resource with a quantity/],
])('%j with a pool of %j is refused', (settings, pool, fault) => {
  expect(() => parse(settings, pool)).toThrow(fault);
});

test('registerOn implies busyFrom, and the autoscaler owns only its pools', () => {
  const { pools } = parse({ ...WATCH, autoscaler: { listen: '8086', pools: ['k'] } }, { registerOn: 'kubernetes' });
  expect([...pools.values()]).toMatchObject([
    { busyFrom: 'kubernetes', owner: 'kubernetes' },
    { busyFrom: undefined, owner: undefined },
  ]);
});

test.each([
  ['users: [{ token: the-secret-of-the-cluster }\n: {', 'does not hold a valid kubeconfig'],
  ['current-context: none', 'has no cluster for its current context'],
])('an unusable kubeconfig is reported without being quoted, and keeps nodes busy', async (KUBECONFIG, cause) => {
  // Simulated time would not wait for these.
  const world = await withoutCluster({ maxNodes: 1, busyFrom: 'kubernetes', idleTimeout: '1m' }, KUBECONFIG);
  await world.grow('k', 1);
  await world.until('the problem', async () => (await world.pool()).problems.length);
  await world.run(10 * MINUTE);
  expect(await world.nodes()).toMatchObject([{ state: 'registered', claims: ['kubernetes'] }]);
  expect((await world.pool()).problems).toMatchObject([{ message: expect.stringContaining(cause) }]);
  expect(JSON.stringify(world.logs)).not.toContain('the-secret');

  await world.reload((config) => {
    delete config.kubernetes;
    config.pools.k.busyFrom = 'claims';
  });
  await world.until('the problem to end', async () => (await world.pool()).problems.length === 0);
});

test.each<[string, (world: World, id: string) => Promise<unknown>]>([
  ['its ttl ends', (world) => world.run(5 * MINUTE)],
  ['it is deleted', (world, id) => world.call('deleteNode', { id })],
  ['its pool is shrunk', (world) => world.call('setSize', { pool: 'k', desired: 0 })],
])('a pending node drains if %s while the cluster is unreachable', async (_, end) => {
  const world = await withoutCluster({ maxNodes: 1, registerOn: 'kubernetes', registrationTimeout: '1h' });
  const [{ id }] = (await world.call('scale', { pool: 'k', count: 1, ttl: '5m' })).nodes;
  await world.run(2 * MINUTE);
  await end(world, id);
  await world.run(2 * MINUTE);
  expect(await world.node(id)).toMatchObject({ state: 'draining' });
});

test('a node that is late to register by its bootstrap drains, since its kubelet may have pods', async () => {
  const world = await withoutCluster({
    maxNodes: 1,
    busyFrom: 'kubernetes',
    registrationTimeout: '5m',
    bootstrap: { busyCheck: 'busy' },
  });
  // It joins, and then a step hangs.
  world.onAgent = (agent) => Object.defineProperty(agent, 'silent', { get: () => !!agent.nodeId });
  const [{ id }] = (await world.call('scale', { pool: 'k', count: 1 })).nodes;
  await world.run(10 * MINUTE);
  expect(await world.node(id)).toMatchObject({ state: 'draining', reason: 'registration_timeout' });
  await world.call('releaseClaim', { id, claim: 'kubernetes' });
  await world.run(2 * MINUTE);
  expect(await world.node(id)).toMatchObject({ state: 'terminated' });
});

test('a call to the API server fails if it ends with neither an answer nor an error', async () => {
  const proxy = createServer((_, response) => response.writeHead(101, { connection: 'upgrade', upgrade: 'x' }).end());
  onTestFinished(() => void proxy.close());
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  const server = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const kubeConfig = { applyToHTTPSOptions() {}, getCurrentCluster: () => ({ server }) };
  const world = await createWorld({ config: { pools: { cpu: { maxNodes: 1 } } } });
  const client = new KubeClient(kubeConfig as never, world.muster.host, new AbortController().signal);
  await expect(client.call('GET', '/api/v1/nodes')).rejects.toThrow('closed without an answer');
});

// The second is what the cloud's adapter records, in lower case, which is how ended nodes are looked up.
test.each([
  ['oci://ocid1.instance.oc1.iad.abc', 'ocid1.instance.oc1.iad.abc'],
  ['ocid1.instance.oc1.iad.abc', 'ocid1.instance.oc1.iad.abc'],
  ['openstack://GRA11/5f0c-77', 'openstack:///5f0c-77'],
  ['openstack:///5f0c-77', 'openstack:///5f0c-77'],
  ['gce://project/us-east1-b/name', 'gce://project/us-east1-b/name'],
])('a Node with the provider id %s is the instance %s', (ofNode, recorded) => {
  expect(keyOf(ofNode)).toBe(recorded);
});
