import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { MusterError } from '../../src/model/errors.js';
import { OPERATIONS } from '../../src/service/operations/index.js';
import { openEvents, startTransports } from '../support/transports.js';
import { waitFor } from '../support/wait.js';

const SCALE = '/v1/pools/cpu/scale';

test('every operation is on its route, and in the OpenAPI document', async () => {
  const { request } = await startTransports();
  const { body: document, text } = await request('GET', '/openapi.json', undefined, { token: null });
  for (const [name, operation] of Object.entries(OPERATIONS)) {
    const [method = '', path = ''] = operation.route.split(' ');
    const reply = await request(method, path.replace(/\{\w+\}/g, 'x'));
    expect([reply.status, reply.body.name]).toEqual(['status' in operation ? 202 : 200, name]);
    expect(document.paths[path][method.toLowerCase()].operationId).toBe(name);
  }
  for (const [, name = ''] of text.matchAll(/"\$ref":"#\/components\/schemas\/(\w+)"/g)) {
    expect(document.components.schemas[name].type).toBe('object');
  }
  const { parameters, requestBody, responses } = document.paths['/v1/pools/{pool}/scale'].post;
  expect(parameters).toMatchObject([
    { name: 'pool', in: 'path', required: true },
    { name: 'Idempotency-Key', in: 'header', required: false },
  ]);
  expect(requestBody.content['application/json'].schema.required).toEqual(['count']);
  expect(responses[202].content['application/json'].schema).toEqual({ $ref: '#/components/schemas/Grant' });
  expect(document.components.schemas.Grant.properties.nodes.items).toEqual({ $ref: '#/components/schemas/Node' });
});

test('gathers the input from path, header, query and body', async () => {
  const { request } = await startTransports();
  const inputOf = async (...args: Parameters<typeof request>) => (await request(...args)).body.input;
  const headers = { 'idempotency-key': 'k', 'content-type': 'Application/JSON; charset=utf-8' };
  expect(await inputOf('POST', SCALE, '\uFEFF{"count":2}', { headers })).toEqual({
    pool: 'cpu',
    count: 2,
    idempotencyKey: 'k',
  });
  expect(await inputOf('GET', '/v1/nodes?pageSize=5&pool=007')).toEqual({ pageSize: 5, pool: '007' });
  const id = `aws:///a/${'é'.repeat(200)}`;
  expect(await inputOf('DELETE', `/v1/nodes/${encodeURIComponent(id)}?force=True&replace=0`)).toEqual({
    id,
    force: true,
    replace: false,
  });
  for (const type of ['application/json', 'application/x-www-form-urlencoded']) {
    expect(await inputOf('POST', '/v1/nodes/n/drain', '', { headers: { 'content-type': type } })).toEqual({ id: 'n' });
  }
});

test.each([
  ['POST', SCALE, '{"count":', {}, 400, 'invalid_argument', 'not valid JSON'],
  ['POST', SCALE, '[1]', {}, 400, 'invalid_argument', 'JSON object'],
  ['POST', SCALE, 'null', {}, 400, 'invalid_argument', 'JSON object'],
  ['POST', SCALE, Buffer.from([0x22, 0xff, 0x22]), {}, 400, 'invalid_argument', 'UTF-8'],
  ['POST', SCALE, '{"annotations":{"__proto__":"x"}}', {}, 400, 'invalid_argument', '__proto__'],
  ['POST', SCALE, '{"pool":"gpu"}', {}, 400, 'invalid_argument', 'pool belongs in the path'],
  ['POST', SCALE, '{"idempotencyKey":"k"}', {}, 400, 'invalid_argument', 'Idempotency-Key header'],
  ['POST', `${SCALE}?dryRun=true`, '{"count":1}', {}, 400, 'invalid_argument', 'dryRun belongs in the body'],
  ['POST', `${SCALE}?dry_run=true`, '{"count":1}', {}, 400, 'invalid_argument', 'dry_run'],
  ['DELETE', '/v1/nodes/n', '{"force":true}', {}, 400, 'invalid_argument', 'force belongs in the query'],
  ['GET', '/v1/nodes?pool=a&pool=b', undefined, {}, 400, 'invalid_argument', 'more than once'],
  ['GET', '/v1/nodes/%zz', undefined, {}, 400, 'invalid_argument', '%-escape'],
  ['POST', SCALE, '{}', { 'content-type': 'text/plain' }, 415, 'unsupported_media_type', 'application/json'],
  ['POST', SCALE, '{}', { 'content-type': 'nonsense' }, 415, 'unsupported_media_type', 'application/json'],
  ['POST', SCALE, '{}', { 'content-encoding': 'gzip' }, 415, 'unsupported_media_type', 'uncompressed'],
  ['GET', '/v2/pools', undefined, {}, 404, 'not_found', '/openapi.json'],
  ['PUT', SCALE, '{', {}, 404, 'not_found', 'takes POST'],
  ['POST', SCALE, '{', { authorization: 'Basic good' }, 401, 'unauthenticated', 'token'],
])('%s %s with %s and %j is a %i %s', async (method, path, body, headers, status, code, cause) => {
  const reply = await (await startTransports()).request(method, path, body, { headers });
  expect(reply.status).toBe(status);
  expect(reply.headers['content-type']).toBe('application/problem+json');
  const requestId = reply.headers['x-request-id'];
  expect(reply.body).toEqual({
    title: expect.any(String),
    status,
    code,
    detail: expect.stringContaining(cause),
    requestId,
  });
});

test('broken JSON is not quoted back, or into the log', async () => {
  const { request, lines } = await startTransports();
  const reply = await request('POST', '/v1/join', '{"key": canary}');
  expect(reply.status).toBe(400);
  expect(reply.text + JSON.stringify(lines)).not.toContain('canary');
});

test("a fault of ours is logged under the request's id, and not shown", async () => {
  const { request, lines } = await startTransports({ service: { call: () => Promise.reject(new Error('innards')) } });
  const reply = await request('GET', '/v1/pools', undefined, { headers: { 'x-request-id': 'job-7' } });
  expect(reply.body).toMatchObject({ status: 500, code: 'internal', requestId: 'job-7' });
  expect(reply.text).not.toContain('innards');
  expect(lines[0]).toMatchObject({ level: 'error', requestId: 'job-7', err: { message: 'innards' } });
  const odd = await request('GET', '/healthz', undefined, { headers: { 'x-request-id': 'a "b"' } });
  expect(odd.headers['x-request-id']).toBe('test-1');
});

test('with the database away, callers get 503, readiness fails, and the process stays live', async () => {
  const away = () => Promise.reject(new MusterError('unavailable', 'The database is away'));
  const { request, grpc } = await startTransports({ service: { call: away, checkReady: away } });
  expect(await request('GET', '/v1/pools')).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
  expect((await request('GET', '/readyz')).body).toMatchObject({ status: 503, detail: 'The database is away' });
  expect((await request('GET', '/healthz')).status).toBe(200);
  expect((await request('GET', '/metrics')).text).toContain('\nmuster_ledger_up 0\n');
  expect(await grpc().call('grpc.health.v1.Health/Check')).toEqual({ status: 'NOT_SERVING' });
});

test('a node that asks for plain text gets a line for each leaf', async () => {
  const { request } = await startTransports();
  const body = { name: 'a b\n', on: false, n: 0, credentials: { 'depot-token': '', x: 'é' } };
  const reply = await request('POST', '/v1/join', body, { headers: { accept: 'text/plain' } });
  expect(reply.text).toBe('name YSBiCg==\non ZmFsc2U=\nn MA==\ncredentials.depot-token \ncredentials.x w6k=\n');
  expect(reply.headers['cache-control']).toBe('no-store');
  const json = await request('POST', '/v1/join', body, { headers: { accept: 'application/json, text/plain' } });
  expect(json.body).toEqual(body);
});

test('a plugin adds routes that share the parser and the problem documents', async () => {
  const { request } = await startTransports({ plugins: [(app) => void app.post('/hook', (call) => call.body)] });
  expect((await request('POST', '/hook', { a: 1 })).body).toEqual({ a: 1 });
  expect((await request('POST', '/hook', '{')).body.code).toBe('invalid_argument');
});

test('closing answers the request in flight, and cuts off one that outlasts the grace', async () => {
  const waiting: ((output: object) => void)[] = [];
  const service = { call: () => new Promise((resolve) => waiting.push(resolve)) };
  for (const graceMs of [60_000, 0]) {
    const { request, grpc, close } = await startTransports({ service, limits: { graceMs } });
    const calls = Promise.allSettled([request('GET', '/v1/whoami'), grpc().call('WhoAmI')]);
    await waitFor('both calls', () => waiting.length === 2);
    const closed = close();
    await expect(request('GET', '/healthz')).rejects.toThrow('ECONNREFUSED');
    if (graceMs) for (const answer of waiting.splice(0)) answer({ name: 'late' });
    await closed;
    expect((await calls).map(({ status }) => status)).toEqual(Array(2).fill(graceMs ? 'fulfilled' : 'rejected'));
  }
});

describe('the event stream', () => {
  test('resumes from Last-Event-ID, keeps alive, and lets go when the client does', async () => {
    let ended = false;
    async function* follow(after: string, signal: AbortSignal) {
      yield { id: String(Number(after) + 1), message: 'two\nlines' };
      await once(signal, 'abort');
      ended = true;
    }
    const watchEvents = (_caller: unknown, { after }: { after: string }, signal: AbortSignal) =>
      Object.assign(follow(after, signal), { after });
    const { url } = await startTransports({ service: { watchEvents }, limits: { keepAliveMs: 10 } });
    const stream = await openEvents(`${url}/v1/events?after=1`, 'good', { 'last-event-id': '41' });
    await waitFor('a keep-alive', () => stream.text().includes(': keep-alive\n\n'));
    expect(stream.response.headers['content-type']).toBe('text/event-stream');
    expect(stream.text()).toMatch(/^retry: 1000\nid: 41\n\n/);
    expect(stream.text()).toContain('id: 42\ndata: {"id":"42","message":"two\\nlines"}\n\n');
    stream.response.destroy();
    await waitFor('the service to be told', () => ended);
  });

  test('stops pulling for a client that reads nothing, and then drops it', async () => {
    const seen = { pulled: 0, ended: false };
    async function* watchEvents() {
      try {
        while (seen.pulled < 2000) yield { id: String(++seen.pulled), message: 'x'.repeat(100_000) };
      } finally {
        seen.ended = true;
      }
    }
    const { url } = await startTransports({ service: { watchEvents }, limits: { stalledMs: 1500 } });
    (await openEvents(`${url}/v1/events`, 'good')).response.pause();
    await waitFor('the stream to be dropped', () => seen.ended);
    expect(seen.pulled).toBeLessThan(1000);
  });
});
