import { afterAll, beforeAll, expect, test } from 'vitest';
import { type InProcessService, startInProcess } from '../support/service.js';
import { openEvents } from '../support/transports.js';
import { waitFor } from '../support/wait.js';

const pool = { maxNodes: 2, machines: [{ provisioner: 'local', type: 'process' }] };
const viewer = { name: 'watcher', role: 'viewer', token: { env: 'VIEWER' } };
const config = { pools: { cpu: pool, idle: pool, watched: pool }, auth: { tokens: [viewer] } };
const VIEWER = 'viewer-token-0123456789abcdef0123';

let service: InProcessService;
beforeAll(async () => {
  service = await startInProcess({ config, env: { VIEWER } });
});
afterAll(() => service?.dispose());

test('a scale request becomes registered nodes, under the cap, once for each key', async () => {
  const { request } = service;
  const scale = (count: number, key: string) =>
    request('POST', '/v1/pools/cpu/scale', { count }, { headers: { 'idempotency-key': key } });
  const first = await scale(3, 'one');
  expect(first).toMatchObject({ status: 202, body: { requested: 3, granted: 2, limitedBy: 'pools.cpu.maxNodes' } });
  expect((await scale(3, 'one')).body.id).toBe(first.body.id);
  expect((await scale(1, 'one')).body).toMatchObject({ status: 422, code: 'idempotency_mismatch' });
  expect((await scale(1, 'two')).body).toMatchObject({ status: 409, code: 'cap_reached' });
  await waitFor(
    'the nodes',
    async () => (await request('GET', `/v1/requests/${first.body.id}`)).body.state === 'ready',
  );

  const page = await request('GET', '/v1/nodes?pool=cpu&pageSize=1');
  const last = await request('GET', `/v1/nodes?pool=cpu&pageSize=1&pageToken=${page.body.nextPageToken}`);
  expect([page.body.nodes.length, last.body.nodes.length, last.body.nextPageToken]).toEqual([1, 1, undefined]);
  const node = `/v1/nodes/${page.body.nodes[0].id}`;
  expect((await request('PUT', `${node}/claims/job-1`)).body.claims).toEqual(['job-1']);
  expect(await request('DELETE', `${node}?force=true`)).toMatchObject({ status: 202, body: { state: 'terminating' } });
  for (const path of [node, `${node}/events`, '/v1/pools', '/v1/audit']) {
    const reply = await request('GET', path);
    expect(reply.status).toBe(200);
    expect(reply.text).not.toMatch(/[:,[]null/);
  }
  expect(service.output()).not.toContain('"level":"error"');
});

test.each([
  ['POST', '/v1/pools/idle/scale', { count: 0 }, 400, 'count'],
  ['POST', '/v1/pools/idle/scale', { count: -1 }, 400, 'count'],
  ['POST', '/v1/pools/idle/scale', { count: 1.5 }, 400, 'count'],
  ['POST', '/v1/pools/idle/scale', { count: 1e21 }, 400, 'count'],
  ['POST', '/v1/pools/idle/scale', undefined, 400, 'count'],
  ['POST', '/v1/pools/idle/scale', { count: 1, dryrun: true }, 400, 'dryrun'],
  ['POST', '/v1/pools/nope/scale', { count: 1 }, 404, 'nope'],
  ['PUT', '/v1/pools/idle/size', {}, 400, 'desired'],
  ['GET', '/v1/nodes?pageSize=ten', undefined, 400, 'pageSize'],
  ['GET', '/v1/nodes?pageSize=1001', undefined, 400, 'pageSize'],
  ['GET', '/v1/nodes?state=up', undefined, 400, 'state'],
  ['GET', '/v1/nodes?colour=red', undefined, 400, 'colour'],
  ['DELETE', '/v1/nodes/x?force=maybe', undefined, 400, 'force'],
  ['GET', '/v1/events?after=soon', undefined, 400, 'after'],
])('%s %s with %j is a %i that names %s, and changes nothing', async (method, path, body, status, cause) => {
  const reply = await service.request(method, path, body);
  expect(reply.body).toMatchObject({ status, detail: expect.stringContaining(cause) });
  expect((await service.request('GET', '/v1/pools/idle')).body.desired).toBe(0);
});

test('only the health routes and the OpenAPI document need no token, and roles hold', async () => {
  const status = async (path: string, token: string | null) =>
    (await service.request('GET', path, undefined, { token })).status;
  for (const path of ['/healthz', '/readyz', '/openapi.json']) expect(await status(path, null)).toBe(200);
  for (const path of ['/v1/pools', '/v1/events', '/metrics']) {
    expect([await status(path, null), await status(path, `${VIEWER}x`)]).toEqual([401, 401]);
  }
  expect([await status('/metrics', VIEWER), await status('/v1/audit', VIEWER)]).toEqual([200, 403]);
});

test('events stream live, resume without a gap, and end when their token is revoked', async () => {
  const url = `${service.url}/v1/events?pool=watched`;
  const live = await openEvents(url, VIEWER);
  await service.request('POST', '/v1/pools/watched/scale', { count: 1 });
  await waitFor('three events', () => live.events().length >= 3);
  const [first, ...rest] = live.events();
  const resumed = await openEvents(url, service.token, { 'last-event-id': first.id });
  await waitFor('the backlog', () => resumed.events().length >= rest.length);
  expect(resumed.events().slice(0, rest.length)).toEqual(rest);

  service.rewriteConfig({ pools: config.pools });
  expect((await service.request('POST', '/v1/config/reload')).status).toBe(200);
  await live.ended;
  expect(resumed.response.closed).toBe(false);
});
