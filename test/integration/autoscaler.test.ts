import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { credentials, status } from '@grpc/grpc-js';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { serveAutoscaler } from '../../src/integrations/kubernetes/autoscaler/server.js';
import { integration } from '../../src/integrations/kubernetes/index.js';
// Loaded here, so that it doesn't count toward the first test's time.
import '../../src/server/server.js';
import { connectAutoscaler, type Release } from '../fakes/kube-autoscaler.js';
import { freePort, send, startInProcess } from '../support/service.js';
import { type KeyPair, makeCa } from '../support/tls.js';
import { waitFor } from '../support/wait.js';
import { SimCloud, simDefinition } from '../support/world/cloud.js';

const OFFERS = {
  small: { cpu: 2, memory: 4096, gpu: 0, disk: 20_480, arch: 'amd64', costPerHour: 0.1 },
  large: { cpu: 8, memory: 32_768, gpu: 0, disk: 20_480, arch: 'amd64', costPerHour: 0.6 },
  gpu: { cpu: 4, memory: 16_384, gpu: 1, arch: 'arm64', costPerHour: 2 },
} as const;
const TWO_HOURS = { start: { seconds: 1_900_000_000 }, end: { seconds: 1_900_007_200 } };

const on = (...types: string[]) => types.map((type) => ({ provisioner: 'a', type }));
/** What the autoscaler makes up for an instance that has no Node. */
const standIn = (id: string) => ({ providerID: id, name: id });

async function start({
  release = '1.36' as Release,
  autoscaler = {},
  files = {},
  more = {},
  cpu = {},
  stock = Infinity,
} = {}) {
  const cloud = new SimCloud({ offers: OFFERS, callMs: 0, bootMs: 0, deleteMs: 0, lingerMs: 0 });
  cloud.model.setStock(stock);
  const listen = `127.0.0.1:${await freePort()}`;
  const service = await startInProcess({
    clouds: [simDefinition({ a: cloud })],
    files,
    config: {
      timing: { poll: '200ms', settle: '0' },
      bootstrap: { mode: 'inline' },
      provisioners: { a: { cloud: 'sim' } },
      kubernetes: { autoscaler: { listen, pools: ['cpu', 'gpu', 'odd'], ...autoscaler } },
      pools: {
        cpu: {
          maxNodes: 3,
          registerOn: 'running',
          registrationTimeout: '20m',
          labels: { team: 'physics' },
          reserved: { cpu: 0.25, memory: '1Gi' },
          machines: on('small', 'large'),
          ...cpu,
        },
        gpu: {
          maxNodes: 2,
          machines: on('gpu'),
          kubernetes: { maxPods: 30, taints: [{ key: 'nvidia.com/gpu', effect: 'NoSchedule' }] },
        },
        odd: { maxNodes: 1, machines: on('unlisted') },
        other: { maxNodes: 1, registerOn: 'running', machines: on('small') },
      },
      ...more,
    },
  });
  const ca = connectAutoscaler(listen, release);
  onTestFinished(async () => {
    ca.close();
    await service.dispose();
  });
  const until = (group: string, count: number, holds: (status: Record<string, unknown>) => unknown) =>
    waitFor(`${count} such instances`, async () => {
      const all = await ca.instances(group);
      return all.length === count && all.every(({ status }) => holds(status)) && all;
    });
  const running = (group: string, count: number) => until(group, count, (is) => is.instanceState === 'instanceRunning');
  return { service, cloud, ca, listen, until, running };
}

describe.each(['1.33', '1.36'] as const)('the Cluster Autoscaler %s', (release) => {
  test('scales a group from zero and back', async () => {
    const { ca, cloud, running, service } = await start({ release });
    await ca.call('Refresh');
    expect((await ca.call('NodeGroups')).nodeGroups).toMatchObject([
      { id: 'cpu', minSize: 0, maxSize: 3 },
      { id: 'gpu', maxSize: 2 },
      { id: 'odd' },
    ]);
    await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 2 });
    expect(await ca.size('cpu')).toBe(2);
    await expect(ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 2 })).rejects.toMatchObject({
      code: status.RESOURCE_EXHAUSTED,
    });
    expect(await ca.size('cpu')).toBe(2);
    expect((await service.request('POST', '/v1/pools/cpu/scale', { count: 1 })).body.code).toBe('pool_owned');

    const ids = (await running('cpu', 2)).map(({ id }) => id).sort();
    expect(ids).toEqual(cloud.model.all.map(({ id }) => `sim:///${id}`).sort());
    const nodes = ids.map((providerID, index) => ({ providerID, name: `worker-${index}` }));
    expect((await ca.call('NodeGroupForNode', { node: nodes[0] })).nodeGroup.id).toBe('cpu');
    expect((await ca.call('NodeGroupForNode', { node: { name: 'control-plane' } })).nodeGroup.id).toBe('');
    await expect(ca.call('NodeGroupDecreaseTargetSize', { id: 'cpu', delta: -1 })).rejects.toThrow(
      /0 node\(s\) without/,
    );

    for (const _ of ['first', 'repeated']) {
      await ca.call('NodeGroupDeleteNodes', { id: 'cpu', nodes: [nodes[0], nodes[0]] });
      expect(await ca.size('cpu')).toBe(1);
      expect(await running('cpu', 1)).toMatchObject([{ id: ids[1] }]);
    }
    await ca.call('NodeGroupDeleteNodes', { id: 'cpu', nodes });
    await running('cpu', 0);
    expect(cloud.model.all.map(({ state }) => state)).toEqual(['gone', 'gone']);
    await ca.call('Cleanup');
  });

  test('gets the smallest type that meets a requirement as its template', async () => {
    const { ca } = await start({ release, cpu: { machines: [{ provisioner: 'a', require: { cpu: { min: 4 } } }] } });
    const { status: node } = await waitFor('the catalog', () => ca.template('cpu'));
    expect(node.capacity).toMatchObject({ cpu: { string: '8000m' }, memory: { string: '32768Mi' } });
  });

  test('gets templates, prices and options', async () => {
    const { ca } = await start({ release });
    const { metadata, status: node } = await waitFor('the catalog', () => ca.template('cpu'));
    expect(metadata.labels).toEqual({
      team: 'physics',
      'muster-pool': 'cpu',
      'karpenter.sh/capacity-type': 'on-demand',
      'kubernetes.io/arch': 'amd64',
      'kubernetes.io/os': 'linux',
      'kubernetes.io/hostname': metadata.name,
    });
    expect(node).toMatchObject({
      capacity: { cpu: { string: '2000m' }, memory: { string: '4096Mi' }, 'ephemeral-storage': { string: '20480Mi' } },
      allocatable: { cpu: { string: '1750m' }, memory: { string: '3072Mi' }, pods: { string: '110' } },
      conditions: [{ type: 'Ready', status: 'True' }],
    });
    const gpu = await ca.template('gpu');
    const { label } = await ca.call('GPULabel');
    expect(gpu).toMatchObject({
      metadata: {
        labels: { [label]: 'true', 'node.kubernetes.io/instance-type': 'gpu', 'kubernetes.io/arch': 'arm64' },
      },
      spec: { taints: [{ key: 'nvidia.com/gpu', value: '', effect: 'NoSchedule' }] },
      status: { allocatable: { 'nvidia.com/gpu': { string: '1' }, pods: { string: '30' } } },
    });
    expect(Object.keys((await ca.call('GetAvailableGPUTypes')).gpuTypes)).toEqual(['true']);
    await expect(ca.template('odd')).rejects.toMatchObject({ code: status.UNIMPLEMENTED });

    const price = async (labels: object) =>
      (await ca.call('PricingNodePrice', { node: { labels }, ...TWO_HOURS })).price;
    expect(await price(gpu.metadata.labels)).toBeCloseTo(4);
    expect(await price(metadata.labels)).toBeCloseTo(0.2);
    expect(await price({ ...metadata.labels, 'node.kubernetes.io/instance-type': 'large' })).toBeCloseTo(1.2);
    await expect(price({ 'muster-pool': 'odd' })).rejects.toThrow(/costPerHour/);
    const pod = (...all: object[]) => ({ spec: { containers: all.map((requests) => ({ resources: { requests } })) } });
    const half = { cpu: { string: '500m' }, memory: { string: '512Mi' } };
    expect(await ca.podPrice(pod(half, half), TWO_HOURS)).toBeCloseTo(0.1);
    expect(await ca.podPrice(pod({ 'nvidia.com/gpu': { string: '1' } }), TWO_HOURS)).toBeCloseTo(4);
    await expect(ca.podPrice(pod({ cpu: { string: 'lots' } }), TWO_HOURS)).rejects.toThrow(/not a quantity/);

    const minutes = (count: number) => (release === '1.33' ? { duration: count * 6e10 } : { seconds: count * 60 });
    const defaults = {
      threshold: 0.5,
      gpuThreshold: 0.4,
      ignoreDaemonSets: true,
      unneeded: minutes(10),
      unready: minutes(30),
    };
    const options = await ca.options('cpu', { ...defaults, provision: minutes(15) });
    expect(options).toMatchObject({ ...defaults, provision: minutes(20) });
  });

  test.each([20, 30])('keeps its start-up time when it already waits %i minutes for a node', async (count) => {
    const { ca } = await start({ release });
    const provision = release === '1.33' ? { duration: count * 6e10 } : { seconds: count * 60 };
    expect(await ca.options('cpu', { provision })).toEqual({ provision, startUpMinutes: 15 });
  });
});

test('a node that Muster drains does not hide the one that the autoscaler buys in its place', async () => {
  const { ca, service, running } = await start();
  await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 2 });
  const inCluster = (await running('cpu', 2)).map(({ id }) => id);
  const [{ id }] = (await service.request('GET', '/v1/nodes?pool=cpu')).body.nodes;
  const admin = { name: 'admin', role: 'admin' } as const;
  await service.muster.call('claimNode', admin, { id, claim: 'job' });
  await service.muster.call('deleteNode', admin, { id });
  await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 1 });
  expect(await ca.upcoming('cpu', inCluster)).toBe(1);
});

test('it comes to rest when the nodes that minNodes holds cannot be launched', async () => {
  const { ca, service } = await start({ cpu: { minNodes: 2 }, stock: 0 });
  await waitFor('the floor', async () => (await ca.size('cpu')) === 2);
  await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 1 });
  await waitFor('three failures', async () => {
    const { nodes } = (await service.request('GET', '/v1/nodes?pool=cpu')).body;
    return nodes.every(({ message }: { message?: string }) => message);
  });
  expect(await ca.deleteFailed('cpu')).toBe(1);
  expect(await ca.deleteFailed('cpu')).toBe(0);
  expect(await ca.size('cpu')).toBe(2);
});

test('Muster is not ready until the port is open', async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  let whileOpening: number | undefined;
  const opening = vi.spyOn(integration, 'listen').mockImplementation(async (context) => {
    whileOpening = (await send(`http://${listen}/readyz`, 'GET')).status;
    return serveAutoscaler(context);
  });
  onTestFinished(() => opening.mockRestore());
  await start({ more: { server: { listen } } });
  expect(whileOpening).toBe(503);
  expect((await send(`http://${listen}/readyz`, 'GET')).status).toBe(200);
});

test('a launch without capacity is reported as out of resources, and can be deleted or cancelled', async () => {
  const { ca, cloud, until } = await start();
  cloud.model.setStock(0);
  await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 3 });
  const [first] = await until('cpu', 3, (is) => is.errorInfo);
  expect(first.status).toMatchObject({
    instanceState: 'instanceCreating',
    errorInfo: {
      errorCode: 'capacity',
      instanceErrorClass: 1,
      errorMessage: expect.stringContaining('Out of capacity'),
    },
  });
  expect((await ca.call('NodeGroupForNode', { node: standIn(first.id) })).nodeGroup.id).toBe('cpu');
  await ca.call('NodeGroupDeleteNodes', { id: 'cpu', nodes: [standIn(first.id)] });
  expect(await ca.size('cpu')).toBe(2);
  await ca.call('NodeGroupDecreaseTargetSize', { id: 'cpu', delta: -2 });
  expect(await ca.instances('cpu')).toEqual([]);
});

test("an id from before the launch stays usable, and a Node's own spelling is learnt", async () => {
  const { ca, service, running } = await start();
  await service.request('POST', '/v1/pause', { pool: 'cpu' });
  await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 1 });
  const [early] = await ca.instances('cpu');
  expect(early.status.errorInfo).toMatchObject({ errorCode: 'paused', instanceErrorClass: 99 });
  await service.request('POST', '/v1/resume', { pool: 'cpu' });
  const [{ id }] = await running('cpu', 1);
  expect((await ca.call('NodeGroupForNode', { node: standIn(early.id) })).nodeGroup.id).toBe('cpu');
  expect(await ca.instances('cpu')).toMatchObject([{ id }]);
  expect((await ca.call('PricingNodePrice', { node: standIn(id), ...TWO_HOURS })).price).toBeCloseTo(0.2);

  for (const providerID of [id.toUpperCase(), early.id]) {
    await ca.call('NodeGroupForNode', { node: { providerID, name: 'worker' } });
    expect(await ca.instances('cpu')).toMatchObject([{ id: providerID }]);
  }
  await ca.call('NodeGroupDeleteNodes', { id: 'cpu', nodes: [standIn(early.id)] });
  await running('cpu', 0);
});

test('it can touch nothing outside its groups, and a bad call changes nothing', async () => {
  const { ca, service, running } = await start({ more: { limits: { maxNodes: 3 } } });
  await service.request('POST', '/v1/pools/other/scale', { count: 1 });
  await ca.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 1 });
  const [own] = await running('cpu', 1);
  const outsider = await waitFor('the other node', async () => {
    return (await service.request('GET', '/v1/nodes?pool=other')).body.nodes[0].providerId;
  });
  expect((await ca.call('NodeGroupForNode', { node: standIn(outsider) })).nodeGroup.id).toBe('');
  for (const [rpc, input, code] of [
    ['NodeGroupDeleteNodes', { id: 'cpu', nodes: [standIn(own.id), standIn(outsider)] }, status.NOT_FOUND],
    ['NodeGroupDeleteNodes', { id: 'other', nodes: [standIn(outsider)] }, status.NOT_FOUND],
    ['NodeGroupDeleteNodes', { id: 'cpu', nodes: [{}] }, status.NOT_FOUND],
    ['NodeGroupIncreaseSize', { id: 'other', delta: 1 }, status.NOT_FOUND],
    ['NodeGroupIncreaseSize', { id: 'cpu', delta: -1 }, status.INVALID_ARGUMENT],
    ['NodeGroupDecreaseTargetSize', { id: 'cpu', delta: 1 }, status.INVALID_ARGUMENT],
    ['PricingNodePrice', { node: standIn(own.id) }, status.INVALID_ARGUMENT],
  ] as const) {
    await expect(ca.call(rpc, input), rpc).rejects.toMatchObject({ code });
  }
  expect((await service.request('GET', '/v1/nodes')).body.nodes).toHaveLength(2);
  expect(await ca.size('cpu')).toBe(1);
  expect((await ca.call('NodeGroups')).nodeGroups).toMatchObject([{ maxSize: 2 }, { maxSize: 1 }, { maxSize: 1 }]);
});

test('with tls, only a certificate from the client CA gets in, and a reload changes that CA', async () => {
  const [home, away] = [await makeCa('home'), await makeCa('away')];
  const { cert, key } = await home.server();
  const {
    listen,
    service,
    ca: plain,
  } = await start({
    files: { 'cert.pem': cert, 'key.pem': key, 'ca.pem': home.cert },
    autoscaler: { tls: { certFile: 'cert.pem', keyFile: 'key.pem', clientCaFile: 'ca.pem' } },
  });
  function grow(pair?: KeyPair) {
    const tls = credentials.createSsl(
      Buffer.from(home.cert),
      pair && Buffer.from(pair.key),
      pair && Buffer.from(pair.cert),
    );
    const client = connectAutoscaler(listen, '1.36', tls);
    return client.call('NodeGroupIncreaseSize', { id: 'cpu', delta: 1 }).finally(client.close);
  }
  const refused = { code: status.UNAUTHENTICATED };
  await expect(plain.call('Refresh')).rejects.toMatchObject({ code: status.UNAVAILABLE });
  await expect(grow()).rejects.toMatchObject(refused);
  await expect(grow(await away.client())).rejects.toMatchObject(refused);
  await grow(await home.client());

  writeFileSync(join(service.dir, 'ca.pem'), away.cert);
  await service.muster.call('reloadConfig', { name: 'admin', role: 'admin' }, {});
  await expect(grow(await home.client())).rejects.toMatchObject(refused);
  await grow(await away.client());
  expect((await service.request('GET', '/v1/pools/cpu')).body.desired).toBe(2);
});
