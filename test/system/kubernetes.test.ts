import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import type { NodeView } from '../../src/service/operations/views.js';
// Loaded here, so that it doesn't count toward the first test's time.
import '../../src/server/server.js';
import { startCluster } from '../fakes/kube-cluster.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';
import { SimCloud, simDefinition } from '../support/world/cloud.js';
import { startKubelet } from './rig/kubelet.js';

const PODS = '/api/v1/namespaces/default/pods';
const ACCOUNTS = '/api/v1/namespaces/kube-system/serviceaccounts';
const RBAC = '/apis/rbac.authorization.k8s.io/v1';

let cluster: Awaited<ReturnType<typeof startCluster>>;
let token: string;

beforeAll(async () => {
  cluster = await startCluster();
  // Muster gets exactly the permissions that its page asks for.
  const page = readFileSync(new URL('../../docs/integrations/kubernetes.md', import.meta.url), 'utf8');
  const manifests = parseAllDocuments(/^```yaml\n(apiVersion:.*?)^```/ms.exec(page)?.[1] ?? '');
  for (const object of manifests.map((manifest) => manifest.toJS())) {
    await cluster.api(
      'POST',
      object.kind === 'ServiceAccount' ? ACCOUNTS : `${RBAC}/${object.kind.toLowerCase()}s`,
      object,
    );
  }
  ({ token } = (await cluster.api('POST', `${ACCOUNTS}/muster/token`, { spec: {} })).status);
});
afterAll(() => cluster?.close());

const kubeNode = (name: string) => cluster.api('GET', `/api/v1/nodes/${name}`);
const pod = (name: string) => cluster.api('GET', `${PODS}/${name}`);
const isEvicted = async (name: string) => (await pod(name)).metadata.deletionTimestamp !== undefined;
/** The kubelet's word that the pod has stopped. */
const endPod = (name: string) => cluster.api('DELETE', `${PODS}/${name}`, { gracePeriodSeconds: 0 });
const isCordoned = async ({ name }: NodeView) => (await kubeNode(name)).spec.unschedulable === true;

const addNode = (name: string, providerID?: string, labels = {}) =>
  cluster.api('POST', '/api/v1/nodes', { metadata: { name, labels }, spec: { providerID } });
const makeReady = (name: string) =>
  cluster.api('PATCH', `/api/v1/nodes/${name}/status`, { status: { conditions: [{ type: 'Ready', status: 'True' }] } });

async function addPod(name: string, node: NodeView, { metadata = {}, spec = {}, phase = 'Running' } = {}) {
  const containers = [{ name: 'main', image: 'pause' }];
  await cluster.api('POST', PODS, {
    metadata: { name, ...metadata },
    spec: { nodeName: node.name, containers, ...spec },
  });
  await cluster.api('PATCH', `${PODS}/${name}/status`, {
    status: { phase, conditions: [{ type: 'Ready', status: 'True' }] },
  });
}

async function start(pool: object = {}) {
  const link = await cluster.openLink();
  const offers = { small: { cpu: 2, memory: 4096, arch: 'arm64' } } as const;
  const cloud = new SimCloud({ offers, callMs: 0, bootMs: 0, deleteMs: 0, lingerMs: 0 });
  const configWith = (more: object) => ({
    timing: { poll: '500ms', settle: '0' },
    bootstrap: { mode: 'inline' },
    kubernetes: { kubeconfig: 'kubeconfig' },
    provisioners: { a: { cloud: 'sim' } },
    pools: {
      k: {
        maxNodes: 5,
        registerOn: 'kubernetes',
        machines: [{ provisioner: 'a', type: 'small', market: 'spot' }],
        ...pool,
        ...more,
      },
    },
  });
  const service = await startInProcess({
    clouds: [simDefinition({ a: cloud })],
    files: { kubeconfig: link.kubeconfig(token) },
    config: configWith({}),
  });
  onTestFinished(async () => {
    await service.dispose();
    link.close();
    await cluster.api('DELETE', PODS, { gracePeriodSeconds: 0 });
    await cluster.api('DELETE', '/api/v1/nodes');
    expect(service.output()).not.toContain(token);
    expect(service.output()).not.toContain('"level":"error"');
  });

  async function call(method: string, path: string, body?: object) {
    const answer = await service.request(method, `/v1/${path}`, body);
    expect(answer.status, answer.text).toBeLessThan(300);
    return answer.body;
  }
  const now = ({ id }: NodeView): Promise<NodeView> => call('GET', `nodes/${id}`);
  const becomes = (node: NodeView, what: string, holds: (node: NodeView) => unknown = ({ state }) => state === what) =>
    waitFor(`${node.name} to be ${what}`, async () => holds(await now(node)));
  async function launch(count: number, more = {}): Promise<NodeView[]> {
    const { nodes } = await call('POST', 'pools/k/scale', { count, ...more });
    for (const node of nodes) await becomes(node, 'launched', ({ providerId }) => providerId);
    return Promise.all(nodes.map(now));
  }
  async function enrol(node: NodeView) {
    await addNode(node.name, node.providerId);
    await makeReady(node.name);
    await becomes(node, 'registered', ({ state }) => state !== 'pending');
  }
  const problem = (code: string) =>
    waitFor(code, async () => {
      const { problems } = await call('GET', 'pools/k');
      return problems.find((each: { code: string }) => each.code === code)?.message as string;
    });
  async function reload(more: object) {
    service.rewriteConfig(configWith(more));
    await service.muster.call('reloadConfig', { name: 'admin', role: 'admin' }, {});
  }
  const claimed = (node: NodeView, is = true) =>
    becomes(node, `claimed: ${is}`, ({ claims }) => !!claims?.length === is);
  return { link, cloud, call, now, becomes, launch, enrol, problem, reload, claimed };
}

test('a node is labelled, registered and drained, and a disruption budget holds it', async () => {
  const { call, now, becomes, launch, problem, claimed, cloud } = await start({ labels: { team: 'physics' } });
  await addNode('control-plane', 'elsewhere:///1');
  const [node] = await launch(1);
  await addNode(node.name, node.providerId?.toUpperCase(), { 'kubernetes.io/os': 'from-the-kubelet' });
  const labels = await waitFor('labels', async () => {
    const { metadata } = await kubeNode(node.name);
    return metadata.labels['kubernetes.io/arch'] && metadata.labels;
  });
  expect(labels).toEqual({
    team: 'physics',
    'muster-pool': 'k',
    'node.kubernetes.io/instance-type': 'small',
    'topology.kubernetes.io/zone': 'z1',
    'karpenter.sh/capacity-type': 'spot',
    'kubernetes.io/arch': 'arm64',
    'kubernetes.io/os': 'from-the-kubelet',
  });
  expect((await now(node)).state).toBe('pending');

  const daemonSet = { apiVersion: 'apps/v1', kind: 'DaemonSet', name: 'logs', uid: 'u', controller: true };
  await addPod('daemon', node, { metadata: { ownerReferences: [daemonSet] } });
  await addPod('mirror', node, { metadata: { annotations: { 'kubernetes.io/config.mirror': 'x' } } });
  await addPod('done', node, { phase: 'Succeeded' });
  await makeReady(node.name);
  await becomes(node, 'registered');
  await claimed(node, false);

  await addPod('scratch', node, { spec: { volumes: [{ name: 'tmp', emptyDir: {} }] } });
  await addPod('guarded', node, { metadata: { labels: { app: 'db' } } });
  await addPod('pinned', node, {
    metadata: { annotations: { 'cluster-autoscaler.kubernetes.io/safe-to-evict': 'false' } },
  });
  const budgets = '/apis/policy/v1/namespaces/default/poddisruptionbudgets';
  await cluster.api('POST', budgets, {
    metadata: { name: 'db' },
    spec: { minAvailable: 1, selector: { matchLabels: { app: 'db' } } },
  });
  await waitFor('the budget', async () => (await cluster.api('GET', `${budgets}/db`)).status.currentHealthy === 1);
  await claimed(node);

  await call('DELETE', `nodes/${node.id}`);
  await waitFor('an eviction', () => isEvicted('scratch'));
  expect(await isCordoned(node)).toBe(true);
  await endPod('scratch');
  expect(await problem('kubernetes_drain_blocked')).toMatch(/default\/guarded.*disruption budget/);
  expect(await isEvicted('guarded')).toBe(false);
  expect(await now(node)).toMatchObject({ state: 'draining', claims: ['kubernetes'] });

  await cluster.api('PATCH', `${budgets}/db`, { spec: { minAvailable: 0 } });
  await waitFor('the guarded pod to be evicted', () => isEvicted('guarded'));
  expect(await Promise.all(['daemon', 'mirror', 'pinned'].map(isEvicted))).toEqual([false, false, false]);
  expect(cloud.model.all[0].state).toBe('running');
  await endPod('guarded');
  await endPod('pinned');
  await becomes(node, 'terminated');
  await waitFor('the Node to be deleted', async () => !(await kubeNode(node.name)));
  expect((await kubeNode('control-plane')).metadata.labels).toBeUndefined();
  expect((await call('GET', 'pools/k')).problems).toEqual([]);
});

test("undrain lifts Muster's cordon, and not an admin's", async () => {
  const { call, launch, enrol, claimed } = await start();
  const nodes = await launch(2);
  for (const node of nodes) await enrol(node);
  const [theirs, ours] = nodes;
  await cluster.api('PATCH', `/api/v1/nodes/${theirs.name}`, { spec: { unschedulable: true } });
  for (const node of nodes) await call('POST', `nodes/${node.id}/drain`);
  for (const node of nodes) await claimed(node, false);
  expect(await isCordoned(ours)).toBe(true);
  for (const node of nodes) await call('POST', `nodes/${node.id}/undrain`);
  await waitFor('the cordon to be lifted', async () => !(await isCordoned(ours)));
  expect(await isCordoned(theirs)).toBe(true);
});

test('a timer cordons a node, and evicts only with evict: always', async () => {
  const { launch, enrol, becomes, reload, now, call } = await start();
  const [aged, marker] = await launch(2);
  for (const node of [aged, marker]) await enrol(node);
  await addPod('job', aged);
  await reload({ maxAge: '1s', disruptionBudget: 5, registrationTimeout: '1h' });
  // The empty one shows that drains have had time to act.
  await becomes(marker, 'terminated');
  expect([await isCordoned(aged), await isEvicted('job'), (await now(aged)).state]).toEqual([true, false, 'draining']);
  await reload({ kubernetes: { evict: 'always' } });
  await waitFor('the eviction', () => isEvicted('job'));
  await call('DELETE', `nodes/${aged.id}?force=true`);
  await waitFor('the Node to be deleted', async () => !(await kubeNode(aged.name)));
});

test('an API server that is away never makes a node look idle', async () => {
  const { link, launch, enrol, claimed, problem, reload, becomes, now, call } = await start();
  const nodes = await launch(3);
  for (const node of nodes) await enrol(node);
  const [working, empty, deleted] = nodes;
  link.set('down');
  expect(await problem('kubernetes_unreachable')).toContain('127.0.0.1');
  for (const node of nodes) await claimed(node);
  await addPod('unseen', working);
  await call('DELETE', `nodes/${deleted.id}`);
  await reload({ idleTimeout: '0' });
  expect(await Promise.all(nodes.map(now))).toMatchObject([
    { state: 'registered' },
    { state: 'registered' },
    { state: 'draining' },
  ]);

  link.set('up');
  for (const node of [empty, deleted]) await becomes(node, 'terminated');
  expect(await now(working)).toMatchObject({ state: 'registered', claims: ['kubernetes'] });
});

test('a pending node whose ttl ends while the API server is away drains, since it may have pods', async () => {
  const { link, launch, problem, becomes, now, cloud } = await start();
  link.set('down');
  await problem('kubernetes_unreachable');
  const [node] = await launch(1, { ttl: '10s' });
  await addNode(node.name, node.providerId);
  await makeReady(node.name);
  await addPod('unseen', node);
  await becomes(node, 'past its ttl', ({ state }) => state !== 'pending');
  expect(await now(node)).toMatchObject({ state: 'draining', reason: 'ttl' });

  link.set('up');
  await waitFor('the cordon', () => isCordoned(node));
  expect(cloud.model.all[0].state).toBe('running');
  await endPod('unseen');
  await becomes(node, 'terminated');
});

test('a node that is drained for idleness, with a pod that the watch has not shown, is taken back', async () => {
  const { link, launch, becomes, call, now } = await start({
    idleTimeout: '0',
    kubernetes: { evict: 'always' },
  });
  const nodes = await launch(2);
  const [node, empty] = nodes;
  await call('POST', 'pause', {});
  for (const each of nodes) {
    // Cordoned already, so that only the drain's last look stands between the stale watch and removal.
    const spec = { providerID: each.providerId, unschedulable: true };
    await cluster.api('POST', '/api/v1/nodes', { metadata: { name: each.name }, spec });
    await makeReady(each.name);
    await becomes(each, 'registered');
  }
  link.stall();
  await addPod('late', node);
  await call('POST', 'resume', {});
  await becomes(empty, 'terminated');
  link.set('up');
  await becomes(node, 'registered');
  expect(await isEvicted('late')).toBe(false);
  expect((await now(node)).claims).toEqual(['kubernetes']);
});

test('a node that has no one Node stays, unless it has none and is deleted', async () => {
  const { launch, becomes, call, now, problem, claimed } = await start({
    registerOn: 'running',
    busyFrom: 'kubernetes',
  });
  const nodes = await launch(4);
  const [twinned, misnamed, absent, own] = nodes;
  for (const node of nodes) await becomes(node, 'registered');
  await addNode(misnamed.name);
  await addNode('twin-a', twinned.providerId);
  await addNode('twin-b', twinned.providerId);
  await addNode(own.name, `muster://${own.id}`);
  await claimed(own, false);
  await waitFor('both doubts', async () => /share/.test(await problem('kubernetes_unmatched')));
  expect(await problem('kubernetes_unmatched')).toContain('has its name or address, but no provider id');

  for (const node of nodes) await call('DELETE', `nodes/${node.id}`);
  for (const node of [absent, own]) await becomes(node, 'terminated');
  expect(await Promise.all([twinned, misnamed].map(now))).toMatchObject([{ state: 'draining' }, { state: 'draining' }]);
  await cluster.api('DELETE', '/api/v1/nodes/twin-a');
  await becomes(twinned, 'terminated');
});

test('a real kubelet registers its node, which is labelled, and leaves the cluster with its instance', async (context) => {
  const { link, call, becomes, launch } = await start({ labels: { team: 'physics' } });
  const [node] = await launch(1);
  const flags = ['--hostname-override', node.name, '--provider-id', `muster://${node.id}`];
  const kubelet = await startKubelet(link.kubeconfig(cluster.adminToken), ...flags);
  let running = true;
  context.onTestFinished(async ({ task }) => {
    if (running && task.result?.state === 'fail') console.error(kubelet.log());
    if (running) await kubelet.stop();
  });
  await becomes(node, 'registered');
  const { metadata, status } = await kubeNode(node.name);
  expect(status.nodeInfo.containerRuntimeVersion).toMatch(/^containerd:/);
  expect(metadata.labels).toMatchObject({ team: 'physics', 'muster-pool': 'k', 'kubernetes.io/hostname': node.name });

  running = false;
  await kubelet.stop();
  await call('DELETE', `nodes/${node.id}`);
  await becomes(node, 'terminated');
  await waitFor('the Node to go', async () => !(await kubeNode(node.name)));
});
