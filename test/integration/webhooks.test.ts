import { request } from 'node:http';
import { Webhook } from 'standardwebhooks';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { webhooks } from '../../src/integrations/webhooks/definition.js';
import { receive } from '../../src/integrations/webhooks/receive.js';
import { loadConfig } from '../../src/service/load-config.js';
import { REGISTRY } from '../../src/setup/source.js';
import { refusalOf } from '../support/config-faults.js';
import { type InProcessService, startInProcess } from '../support/service.js';
import { createWorld, HOUR, MINUTE, SECOND } from '../support/world.js';

const keyOf = (letter: string) => `whsec_${Buffer.alloc(32, letter).toString('base64')}`;
const env = { NEW: keyOf('n'), OLD: keyOf('o'), BEARER: 'a-bearer-token', WEAK: 'hunter2!' };
const ci = { kind: 'standard', pool: 'cpu', secret: [{ env: 'NEW' }, { env: 'OLD' }] };

function signed(id: string, body: string, at: number, key = env.NEW) {
  const signature = new Webhook(key).sign(id, new Date(at), body);
  return { 'webhook-id': id, 'webhook-timestamp': String(Math.floor(at / 1000)), 'webhook-signature': signature };
}

describe('standard webhooks', () => {
  async function start(replicas = 1, cpu: object = {}) {
    const config = { webhooks: { ci }, pools: { cpu: { maxNodes: 5, ...cpu } } };
    const world = await createWorld({ config, env, replicas, integrations: [webhooks] });
    const send = (id: string, message: object, { at = world.clock.now(), replica = 0 } = {}) => {
      const body = JSON.stringify(message);
      const incoming = { headers: signed(id, body, at), read: async () => Buffer.from(body) };
      return receive(world.replicas[replica].muster.host, 'ci', incoming);
    };
    const deliver = (...args: Parameters<typeof send>) => world.settle(send(...args));
    return { world, send, deliver, desired: async () => (await world.pool()).desired };
  }

  it('applies a message once, across replicas, restarts and days of retries', async () => {
    const { world, send, deliver, desired } = await start(2);
    const answers = await world.settle(Promise.all([0, 1, 0, 1].map((replica) => send('m1', { add: 2 }, { replica }))));
    expect(answers.map((answer) => answer.outcome).sort()).toEqual(['applied', 'duplicate', 'duplicate', 'duplicate']);
    await world.restart(75 * HOUR);
    await world.run(MINUTE);
    expect(await deliver('m1', { add: 2 })).toMatchObject({ outcome: 'duplicate', granted: 2 });
    await expect(deliver('m1', { add: 3 })).rejects.toMatchObject({ code: 'idempotency_mismatch' });
    expect(await desired()).toBe(2);
  });

  it('lets no older message undo a newer one', async () => {
    const { world, deliver, desired } = await start();
    const earlier = world.clock.now() - 10 * SECOND;
    await deliver('m3', { desired: 3 });
    await world.restart();
    expect(await deliver('m1', { desired: 1 }, { at: earlier })).toMatchObject({ outcome: 'stale' });
    expect(await deliver('m2', { add: 1 }, { at: earlier })).toMatchObject({ outcome: 'stale' });
    // A retry is signed afresh, so only the body can tell its age.
    const retried = { desired: 5, timestamp: new Date(earlier).toISOString() };
    expect(await deliver('m0', retried)).toMatchObject({ outcome: 'stale' });
    expect(await desired()).toBe(3);

    await world.run(MINUTE);
    await deliver('m6', { add: 1 });
    await deliver('m5', { add: 1 }, { at: world.clock.now() - 10 * SECOND });
    await deliver('m4', { desired: 0 }, { at: world.clock.now() - 20 * SECOND });
    expect(await desired()).toBe(5);
    const future = { desired: 0, timestamp: new Date(world.clock.now() + HOUR).toISOString() };
    await expect(deliver('m7', future)).rejects.toThrow('in the future');
  });

  it('accepts what a full pool refuses, and does not grant it later', async () => {
    const { deliver, desired } = await start();
    expect(await deliver('m1', { desired: 9 })).toMatchObject({ desired: 5, limitedBy: 'pools.cpu.maxNodes' });
    expect(await deliver('m2', { add: 1 })).toMatchObject({ granted: 0, limitedBy: 'pools.cpu.maxNodes' });
    await deliver('m3', { desired: 0 });
    expect(await deliver('m2', { add: 1 })).toMatchObject({ outcome: 'duplicate', granted: 0 });
    expect(await desired()).toBe(0);
  });

  it('records nothing of a delivery that meets a passing fault', async () => {
    const { world, deliver } = await start(1, { maxCostPerHour: 10 });
    await expect(deliver('m1', { add: 1 })).rejects.toMatchObject({ code: 'retry_later' });
    await world.reload((config) => Object.assign(config.pools.cpu.machines[0], { costPerHour: 1 }));
    expect(await deliver('m1', { add: 1 })).toMatchObject({ outcome: 'applied', granted: 1 });
  });
});

describe('over HTTP', () => {
  let service: InProcessService;
  beforeAll(async () => {
    const pools = { cpu: { maxNodes: 0, machines: [{ provisioner: 'local', type: 'process' }] } };
    const alerts = { kind: 'alertmanager', pool: 'cpu', secret: { env: 'BEARER' } };
    service = await startInProcess({ env, config: { pools, webhooks: { ci, alerts } } });
  });
  afterAll(() => service.dispose());

  const post = (body: string, headers: Record<string, string>, name = 'ci') =>
    service.request('POST', `/v1/webhooks/${name}`, body, { token: null, headers });
  const BODY = '{ "add" : 1, "type": "é" }\n';

  it('checks the bytes as they were sent, with either key, and answers 202 for a full pool', async () => {
    for (const key of [env.NEW, env.OLD]) {
      const headers = signed(key.slice(0, 9), BODY, Date.now(), key);
      headers['webhook-signature'] = `v1a,AAAA v1,AAAA ${headers['webhook-signature']}`;
      const { status, body } = await post(BODY, headers);
      expect([status, body]).toMatchObject([202, { outcome: 'applied', granted: 0 }]);
    }
  });

  it.each<[string, () => Record<string, string>]>([
    ['No signature matches', () => signed('m', BODY, Date.now(), keyOf('x'))],
    ['No signature matches', () => signed('m', BODY.trim(), Date.now())],
    ['No signature matches', () => ({ ...signed('m', BODY, Date.now()), 'webhook-id': 'other' })],
    ['is over 5m from', () => signed('m', BODY, Date.now() - 10 * MINUTE)],
    ['is over 5m from', () => signed('m', BODY, Date.now() + 10 * MINUTE)],
    ['Unix seconds', () => ({ ...signed('m', BODY, Date.now()), 'webhook-timestamp': 'now' })],
    ['webhook-id is missing', () => ({ authorization: `Bearer ${service.token}` })],
  ])('answers 401: %s', async (cause, headers) => {
    const { status, body } = await post(BODY, headers());
    expect([status, body.detail]).toEqual([401, expect.stringContaining(cause)]);
  });

  it.each([
    ['{}', 'either add or desired'],
    ['{"add":1,"desired":1}', 'either add or desired'],
    ['{"add":"1"}', 'add must be'],
    ['{"desired":-1}', 'desired must be at least 0'],
    ['{"add":1,"pool":"gpu"}', 'unknown field "pool"'],
    ['{', 'not valid JSON'],
    ['', 'not valid JSON'],
  ])('answers 400 to %j', async (text, cause) => {
    const { status, body } = await post(text, signed('bad', text, Date.now()));
    expect([status, body.detail]).toEqual([400, expect.stringContaining(cause)]);
  });

  it('refuses a long body, also one of no stated length', async () => {
    const text = ' '.repeat(100_000);
    const status = await new Promise((resolve, reject) => {
      const options = { method: 'POST', agent: false, headers: signed('long', text, Date.now()) };
      const outgoing = request(`${service.url}/v1/webhooks/ci`, options, (reply) => resolve(reply.resume().statusCode));
      outgoing.on('error', reject).write(text);
      outgoing.end();
    });
    expect(status).toBe(413);
  });

  it('knows only its own names and tokens, and logs no secret', async () => {
    const status = async (token: string, name = 'alerts') =>
      (await post('{"alerts":[]}', { authorization: `Bearer ${token}` }, name)).status;
    expect([await status(env.BEARER), await status(service.token), await status('')]).toEqual([202, 401, 401]);
    expect([await status(env.BEARER, 'other'), await status(env.BEARER, 'constructor')]).toEqual([404, 404]);
    expect((await service.request('GET', '/v1/pools', undefined, { token: env.BEARER })).status).toBe(401);
    for (const secret of Object.values(env)) expect(service.output()).not.toContain(secret);
  });
});

it.each([
  [{ ...ci, pool: 'cpus' }, 'webhooks.ci.pool: there is no pool named cpus'],
  [{ ...ci, pool: 'hpc' }, 'slurm alone sizes that pool'],
  [{ ...ci, kind: 'github' }, 'Write standard or alertmanager'],
  [{ ...ci, nodes: 2 }, 'webhooks.ci.nodes'],
  [{ ...ci, secret: env.NEW }, "can't be written in clear"],
  [{ ...ci, secret: { env: 'WEAK' } }, 'webhooks.ci.secret: is not a signing key'],
  [{ ...ci, secret: { env: 'ABSENT' } }, /has a fault:\n.*ABSENT is not set/],
])('refuses the webhook %j', (webhook, cause) => {
  const cpu = { maxNodes: 1, machines: [{ provisioner: 'local', type: 'process' }] };
  const pools = { cpu, hpc: { ...cpu, slurm: { nodes: 'n1' } } };
  const document = { provisioners: { local: { cloud: 'local' } }, pools, webhooks: { ci: webhook } };
  expect(refusalOf(() => loadConfig({ document, baseDir: '/' }, REGISTRY, env)).message).toMatch(cause);
});
