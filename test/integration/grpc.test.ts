import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { grpcClient, refusal } from '../support/grpc.js';
import { type InProcessService, startInProcess } from '../support/service.js';
import { startTransports } from '../support/transports.js';
import { waitFor } from '../support/wait.js';

const pool = { maxNodes: 2, machines: [{ provisioner: 'local', type: 'process' }] };

let service: InProcessService;
let client: ReturnType<typeof grpcClient>;
beforeAll(async () => {
  service = await startInProcess({ config: { pools: { cpu: pool, idle: pool } } });
  client = grpcClient(service.grpcAddress, service.token);
});
afterAll(async () => {
  client?.close();
  await service?.dispose();
});

test('scales under the same cap and keys as HTTP, and streams the events', async () => {
  const events = client.stream('WatchEvents', { pool: 'cpu', after: '0' });
  const input = { count: 3, annotations: { job: 'é' } };
  const grant = await client.call('Scale', { pool: 'cpu', idempotencyKey: 'k', ...input });
  expect(grant).toMatchObject({ requested: 3, granted: 2, limitedBy: 'pools.cpu.maxNodes' });
  const again = await service.request('POST', '/v1/pools/cpu/scale', input, { headers: { 'idempotency-key': 'k' } });
  expect(again.body.id).toBe(grant.id);
  expect(await refusal(client.call('Scale', { pool: 'cpu', count: 1 }))).toMatchObject({
    status: 'RESOURCE_EXHAUSTED',
    'muster-code': 'cap_reached',
    'muster-limited-by': 'pools.cpu.maxNodes',
  });

  await waitFor(
    'both to register',
    () => events.messages.filter(({ type }) => type === 'node.registered').length === 2,
  );
  events.cancel();
  const { id } = grant.nodes[0];
  expect(await client.call('GetNode', { id })).toMatchObject({ id, state: 'registered', annotations: { job: 'é' } });
  expect(await client.call('SetSize', { pool: 'cpu', desired: 0 })).toMatchObject({ name: 'cpu' });
  await waitFor('both to go', async () => !(await client.call('ListNodes')).nodes);
});

test.each([
  ['Scale', { pool: 'idle' }, 'INVALID_ARGUMENT', 'count'],
  ['Scale', { pool: 'idle', count: -1 }, 'INVALID_ARGUMENT', 'count'],
  ['Scale', { pool: 'nope', count: 1 }, 'NOT_FOUND', 'nope'],
  ['Scale', Buffer.from('0a0469646c651001980601', 'hex'), 'INVALID_ARGUMENT', 'field number 99'],
  ['SetSize', { pool: 'idle' }, 'INVALID_ARGUMENT', 'desired'],
  ['Launch', {}, 'UNIMPLEMENTED', 'Launch'],
])('%s with %j is %s, and names %s', async (method, input, status, cause) => {
  expect(await refusal(client.call(method, input))).toMatchObject({ status, detail: expect.stringContaining(cause) });
  expect((await service.request('GET', '/v1/pools/idle')).body.desired).toBe(0);
});

test('nested lists and maps arrive as they would over HTTP', async () => {
  let input: unknown;
  const call = async (_name: string, _caller: unknown, given: unknown) => {
    input = given;
    return {};
  };
  const echo = (await startTransports({ service: { call } })).grpc();
  const tasks = [
    { count: 1, cpu: 0, memory: '1Gi', gpu: 0, labels: { a: 'b' } },
    { count: 2, cpu: 0.5, memory: '1Gi' },
  ];
  for (const sent of [tasks, []]) {
    await echo.call('PutDemand', { source: 's', tasks: sent });
    expect(input).toEqual({ source: 's', tasks: sent });
  }
});

test('health and reflection need no token, and all else does', async () => {
  const stranger = grpcClient(service.grpcAddress);
  onTestFinished(stranger.close);
  expect((await refusal(stranger.call('ListPools'))).status).toBe('UNAUTHENTICATED');
  for (const name of ['', 'muster.v1.Provisioner']) {
    expect(await stranger.call('grpc.health.v1.Health/Check', { service: name })).toEqual({ status: 'SERVING' });
  }
  expect((await refusal(stranger.call('grpc.health.v1.Health/Check', { service: 'x' }))).status).toBe('NOT_FOUND');
  for (const version of ['v1', 'v1alpha']) {
    const ask = (request: object) =>
      stranger.call(`grpc.reflection.${version}.ServerReflection/ServerReflectionInfo`, request);
    const { listServicesResponse } = await ask({ listServices: '*' });
    expect(listServicesResponse.service).toContainEqual({ name: 'muster.v1.Provisioner' });
    const { fileDescriptorResponse } = await ask({ fileContainingSymbol: 'muster.v1.Provisioner.Scale' });
    expect(String(fileDescriptorResponse.fileDescriptorProto[0])).toContain('idempotency_key');
    expect((await ask({ fileByFilename: 'nope.proto' })).errorResponse.errorCode).toBe(5);
  }
});

test('a shutdown tells watchers that they should call again', async () => {
  const health = client.stream('grpc.health.v1.Health/Watch');
  const events = client.stream('WatchEvents', { after: '0' });
  await waitFor('both streams', () => health.messages.length && events.messages.length);
  await service.stop();
  expect(await events.ended).toMatchObject({ code: 14, details: expect.stringContaining('after') });
  await health.ended;
  expect(health.messages).toEqual([{ status: 'SERVING' }, { status: 'NOT_SERVING' }]);
});
