import type { Socket } from 'node:net';
import { describe, expect, it } from 'vitest';
import { type ClientOptions, createClient, type NodesProgress, WaitError } from '../../src/client/index.js';
import { OPERATIONS } from '../../src/service/operations/index.js';
import {
  aNode,
  anEvent,
  aPool,
  aRequest,
  hangUp,
  hastyClock,
  mockApi,
  openStream,
  refuse,
} from '../support/mock-api.js';
import { makeCa } from '../support/tls.js';

const SCALE = 'POST /v1/pools/cpu/scale';
const connect = (url: string, more: Partial<ClientOptions> = {}) =>
  createClient({ url, token: 'token', clock: hastyClock, ...more });

describe('calls', () => {
  it('has a method for every operation', () => {
    expect(Object.keys(connect('http://127.0.0.1:1'))).toEqual(expect.arrayContaining(Object.keys(OPERATIONS)));
  });

  it('spreads the input over path, query, header and body, under a path prefix', async () => {
    const api = await mockApi({
      'DELETE /m/v1/nodes/a%2Fb%3Fc': aNode('a'),
      'POST /m/v1/pools/cpu/scale': aRequest([]),
    });
    const client = connect(`${api.url}/m/`);
    await client.deleteNode({ id: 'a/b?c', force: true, replace: undefined });
    await client.scale({ pool: 'cpu', count: 2, idempotencyKey: 'k', annotations: { a: 'é' } });
    expect(api.seen.map(({ query, body }) => [query, body])).toEqual([
      [{ force: 'true' }, undefined],
      [{}, { count: 2, annotations: { a: 'é' } }],
    ]);
    expect(api.seen[1]?.headers).toMatchObject({ authorization: 'Bearer token', 'idempotency-key': 'k' });
  });

  it('keeps its connection between calls', async () => {
    const api = await mockApi({ 'GET /v1/pools': { pools: [] } });
    let connections = 0;
    api.server.on('connection', () => connections++);
    const client = connect(api.url);
    for (let call = 0; call < 5; call++) await client.listPools();
    expect(connections).toBe(1);
  });

  it('refuses what it cannot send, without sending or repeating a secret', async () => {
    const api = await mockApi({});
    for (const id of ['', '..']) await expect(connect(api.url).getNode({ id })).rejects.toThrow(/id must be a name/);
    await expect(connect(api.url).scale({ pool: 'cpu', count: 1, idempotencyKey: 'a\nb' })).rejects.toThrow(/ASCII/);
    expect(() => connect(api.url, { token: 'a\nb' })).toThrow(/token must be one line/);
    expect(() => connect('localhost:8080')).toThrow(/must start with http/);
    expect(() => connect('http://me:pw@127.0.0.1')).toThrow(/^(?!.*pw@).*user or password/);
    expect(api.seen).toEqual([]);
  });

  it("throws the service's code and details, and does not retry a refusal", async () => {
    const api = await mockApi({ [SCALE]: (_, reply) => refuse(reply, 409, 'cap_reached', 'Full', { limitedBy: 'x' }) });
    const expected = { code: 'cap_reached', status: 409, message: 'Full', details: { limitedBy: 'x' } };
    await expect(connect(api.url).scale({ pool: 'cpu', count: 1 })).rejects.toMatchObject(expected);
    expect(api.seen).toHaveLength(1);
  });

  it('does not follow a redirect, or take a web page for an answer', async () => {
    const api = await mockApi({
      'GET /v1/pools': (_, reply) => reply.writeHead(302, { location: '/login' }).end(),
      'GET /v1/whoami': (_, reply) => reply.end('<html>'),
    });
    await expect(connect(api.url).listPools()).rejects.toMatchObject({ code: 'bad_response', status: 302 });
    await expect(connect(api.url).whoAmI()).rejects.toMatchObject({ code: 'bad_response' });
    expect(api.seen).toHaveLength(2);
  });

  it('times out on an answer that stalls, and stops when aborted', async () => {
    const api = await mockApi({ 'GET /v1/pools': (_, reply) => void reply.write('{') });
    const client = createClient({ url: api.url, token: 't', retries: 0 });
    await expect(client.listPools({}, { timeoutMs: 50 })).rejects.toMatchObject({ code: 'timeout' });
    await expect(client.listPools({}, { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({
      name: 'TimeoutError',
    });
  });

  it('fetches pages as they are needed', async () => {
    const api = await mockApi({
      'GET /v1/nodes': ({ query }) =>
        query.pageToken ? { nodes: [aNode('b')] } : { nodes: [aNode('a')], nextPageToken: 'n' },
    });
    const seen = [];
    for await (const node of connect(api.url).paginate('listNodes', { pool: 'cpu' }))
      seen.push([node.name, api.seen.length]);
    expect(seen).toEqual([
      ['a', 1],
      ['b', 2],
    ]);
    expect(api.seen[1]?.query).toEqual({ pool: 'cpu', pageToken: 'n' });
  });

  it('trusts a private CA and presents a certificate', async () => {
    const ca = await makeCa();
    const api = await mockApi(
      { 'GET /v1/pools': { pools: [] } },
      { ...(await ca.server()), ca: ca.cert, requestCert: true },
    );
    await expect(connect(api.url).listPools()).rejects.toMatchObject({ code: 'tls_error' });
    await expect(connect(api.url, { tls: { ca: ca.cert } }).listPools()).rejects.toThrow();
    expect(api.seen).toEqual([]);
    expect(await connect(api.url, { tls: { ca: ca.cert, ...(await ca.client()) } }).listPools()).toEqual({ pools: [] });
  });
});

describe('retries', () => {
  it('repeats a scale with one key of its own, and uses a new key for the next', async () => {
    const api = await mockApi({
      [SCALE]: (_, reply, count) =>
        count === 1 ? hangUp(reply) : count === 2 ? reply.writeHead(502).end() : aRequest([]),
    });
    const client = connect(api.url);
    await client.scale({ pool: 'cpu', count: 1 });
    await client.scale({ pool: 'cpu', count: 1 });
    const [first, ...others] = api.seen.map(({ headers }) => headers['idempotency-key']);
    expect(first).toMatch(/^[\da-f-]{36}$/);
    expect(others.map((key) => key === first)).toEqual([true, true, false]);
  });

  it('gives up with the key when the outcome stays unknown', async () => {
    const api = await mockApi({ [SCALE]: (_, reply) => hangUp(reply) });
    const error = await connect(api.url, { retries: 2 })
      .scale({ pool: 'cpu', count: 1 })
      .catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'unreachable', idempotencyKey: api.seen[0]?.headers['idempotency-key'] });
    expect(api.seen).toHaveLength(3);
  });

  it.each([
    ['retry_later', 503],
    ['cap_reached', 409],
  ])('takes %s for a definite refusal', async (code, status) => {
    const api = await mockApi({ [SCALE]: (_, reply) => refuse(reply, status, code, 'No') });
    const refusal = connect(api.url, { retries: 1 }).scale({ pool: 'cpu', count: 1 });
    await expect(refusal).rejects.toMatchObject({ code, idempotencyKey: undefined });
  });

  it('keeps the key when a lost answer came before a retry_later', async () => {
    const api = await mockApi({
      [SCALE]: (_, reply, count) => (count === 1 ? hangUp(reply) : refuse(reply, 503, 'retry_later', 'Not yet')),
    });
    const refusal = connect(api.url, { retries: 1 }).scale({ pool: 'cpu', count: 1, idempotencyKey: 'k' });
    await expect(refusal).rejects.toMatchObject({ code: 'retry_later', idempotencyKey: 'k' });
  });

  it.each(['HTTP', 'TLS'])('takes an answer that is garbled in %s as an unknown outcome', async (layer) => {
    const ca = layer === 'TLS' ? await makeCa() : undefined;
    let wire: Socket;
    const garble = () => void wire.write('HTTP/1.1 202 Accepted\r\nnot a header\r\n\r\n');
    const api = await mockApi({ [SCALE]: garble }, await ca?.server());
    api.server.on('connection', (socket: Socket) => (wire = socket));
    const error = await connect(api.url, { retries: 1, failFast: true, tls: { ca: ca?.cert } })
      .scale({ pool: 'cpu', count: 1 })
      .catch((thrown) => thrown);
    expect(error).toMatchObject({ notSent: false, idempotencyKey: api.seen[0].headers['idempotency-key'] });
    expect(api.seen).toHaveLength(2);
  });

  it('waits for Retry-After and a little more, unless that is very long', async () => {
    const api = await mockApi({
      'GET /v1/pools': (_, reply, count) =>
        refuse(reply.setHeader('retry-after', count === 1 ? 3 : 3600), 429, 'rate_limited', ''),
    });
    const pauses: number[] = [];
    const client = connect(api.url, { onRetry: (_, ms) => pauses.push(ms) });
    await expect(client.listPools()).rejects.toMatchObject({ code: 'rate_limited', retryAfterMs: 3_600_000 });
    expect(pauses).toEqual([expect.toSatisfy((ms) => ms > 3000 && ms <= 3200)]);
  });

  it('does not repeat an adoption that may have happened', async () => {
    const api = await mockApi({
      'POST /v1/orphans/i/adopt': (_, reply, count) =>
        count === 1 ? refuse(reply, 429, 'rate_limited', '') : hangUp(reply),
    });
    await expect(connect(api.url).adoptOrphan({ instanceId: 'i' })).rejects.toMatchObject({ code: 'unreachable' });
    expect(api.seen).toHaveLength(2);
  });
});

describe('watchEvents', () => {
  const frame = (id: number) => `id: ${id}\r\ndata: ${JSON.stringify(anEvent(id, { message: 'é' }))}\r\n\r\n`;

  it('resumes after the last whole event, through an outage longer than its retries', async () => {
    const api = await mockApi({
      'GET /v1/events': (_, reply, count) => {
        if (count === 1) openStream(reply).end(': hello\nid: 4\n\n');
        else if (count === 2) openStream(reply).end(frame(5) + frame(6).slice(0, 30));
        else if (count < 6) refuse(reply, 503, 'unavailable', 'Away');
        else
          for (const byte of Buffer.from(frame(6)))
            (reply.headersSent ? reply : openStream(reply)).write(Buffer.of(byte));
      },
    });
    const stop = new AbortController();
    const events = [];
    for await (const event of connect(api.url, { retries: 1 }).watchEvents({}, { signal: stop.signal })) {
      if (events.push(event) === 2) stop.abort();
    }
    expect(events).toEqual([5, 6].map((id) => anEvent(id, { message: 'é' })));
    expect(api.seen.map(({ headers }) => headers['last-event-id'])).toEqual([undefined, '4', '5', '5', '5', '5']);
  });

  it('fails on a refusal', async () => {
    const api = await mockApi({ 'GET /v1/events': (_, reply) => refuse(reply, 401, 'unauthenticated', 'Who?') });
    await expect(connect(api.url).watchEvents().next()).rejects.toMatchObject({ code: 'unauthenticated' });
  });
});

describe('waitForNodes', () => {
  const problems = [{ code: 'auth', provisioner: 'east', message: 'The key was refused', remedy: 'Rotate it' }];

  it('reports progress, and outlasts an outage', async () => {
    const ready = aRequest([aNode('a', { state: 'registered' })], { state: 'ready' });
    const api = await mockApi({
      'GET /v1/requests/r1': (_, reply, count) =>
        count === 1 ? aRequest([aNode('a')]) : count < 5 ? hangUp(reply) : ready,
      'GET /v1/pools/cpu': aPool(),
    });
    const progress: number[] = [];
    const onProgress = ({ registered }: NodesProgress) => progress.push(registered);
    expect(await connect(api.url, { retries: 0 }).waitForNodes('r1', { onProgress })).toEqual(ready);
    expect(progress).toEqual([0, 1]);
  });

  it("fails with each node's reason and the pool's problems", async () => {
    const lost = { state: 'terminated', reason: 'launch_failed', message: 'No stock' } as const;
    const broken = {
      state: 'terminating',
      reason: 'boot_failed',
      failure: { step: 'setup', exitCode: 7, output: '' },
    } as const;
    const nodes = [aNode('a', { state: 'registered' }), aNode('b', lost), aNode('c', lost), aNode('d', broken)];
    const api = await mockApi({
      'GET /v1/requests/r1': aRequest(nodes, { state: 'failed' }),
      'GET /v1/pools/cpu': aPool({ problems }),
    });
    const error = await connect(api.url)
      .waitForNodes({ id: 'r1' })
      .catch((thrown) => thrown);
    expect(error).toBeInstanceOf(WaitError);
    expect(error).toMatchObject({ code: 'nodes_failed', nodes: nodes.slice(1), problems });
    expect(error.message.split('\n')).toEqual([
      'Only 1 of 4 nodes of request r1 registered',
      '  b, c: terminated (launch_failed): No stock',
      '  d: terminating (boot_failed): step setup exited with 7',
      '  east: The key was refused. Rotate it',
    ]);
  });

  it('says what it was waiting for when time runs out', async () => {
    const api = await mockApi({
      'GET /v1/requests/r1': aRequest([aNode('a', { message: 'Paused' })]),
      'GET /v1/pools/cpu': aPool({ problems }),
    });
    const message = expect.stringMatching(/^Timed out after 1ms: 0 of 1 .*\n {2}a: pending: Paused\n.*Rotate it$/);
    await expect(connect(api.url).waitForNodes('r1', { timeoutMs: 1 })).rejects.toMatchObject({
      code: 'timeout',
      message,
    });
  });
});
