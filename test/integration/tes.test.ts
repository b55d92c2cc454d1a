import { expect, onTestFinished, test } from 'vitest';
import { parseConfig } from '../../src/config/parse.js';
import type { IntegrationDefinition } from '../../src/integrations/definition.js';
import { tes } from '../../src/integrations/tes/definition.js';
import { tesReconciler } from '../../src/integrations/tes/poller.js';
import { REGISTRY } from '../../src/setup/source.js';
import { type FakeTask, type FakeTesOptions, startTes } from '../fakes/tes.js';
import { startInProcess } from '../support/service.js';
import { waitFor } from '../support/wait.js';
import { buildWorld, type Document, MINUTE } from '../support/world.js';

const OFFERS = {
  small: { cpu: 4, memory: 8192, gpu: 0, costPerHour: 0.1 },
  large: { cpu: 4, memory: 65_536, gpu: 0, costPerHour: 0.5 },
};
const TOKEN = 'the-token-of-funnel';

const moveTo = (state: string, tasks: FakeTask[]) => {
  for (const task of tasks) task.state = state;
};

/** The service in simulated time, which stands still while the fake answers over HTTP. */
async function start(options: FakeTesOptions = {}, settings: Document = {}) {
  const fake = await startTes({ authorization: `Bearer ${TOKEN}`, ...options });
  onTestFinished(fake.close);
  const fetchInTime: typeof fetch = (...args) => {
    const whole = fetch(...args).then(async (response) => new Response(await response.text(), response));
    world.clock.busy.add(whole);
    return whole.finally(() => world.clock.busy.delete(whole));
  };
  const load: IntegrationDefinition['load'] = async () => ({
    reconcilers: (host) => [tesReconciler(host, fetchInTime)],
  });
  const pool = (type: string) => ({ maxNodes: 10, machines: [{ provisioner: 'a', type }] });
  const world = await buildWorld({
    integrations: [{ ...tes, load }],
    clouds: { a: { offers: OFFERS } },
    env: { TOKEN },
    config: {
      ...(settings.team && { teams: { red: {}, blue: {} } }),
      bootstrap: { busyCheck: 'pgrep funnel-worker' },
      tes: { funnel: { url: fake.url, auth: { token: { env: 'TOKEN' } }, poll: '30s', pageSize: 7, ...settings } },
      pools: { small: pool('small'), large: pool('large') },
    },
  });
  await world.start();
  const sizes = async () => [
    (await world.nodes({ pool: 'small' })).length,
    (await world.nodes({ pool: 'large' })).length,
  ];
  const sizesAfter = (minutes: number) => world.run(minutes * MINUTE).then(sizes);
  const problems = async () => (await world.pool()).problems.map(({ message }) => message);
  return { fake, world, sizesAfter, problems };
}

test.each([
  ['TES 1.1', {}],
  ["protobuf's JSON and the older states", { camelCase: true, oldStates: true }],
  ['TES 1.0', { filters: false }],
])('a burst gets nodes, keeps them while it runs, and gives them back: %s', async (_, options) => {
  const { fake, world, sizesAfter, problems } = await start(options);
  fake.submit(9, { state: 'COMPLETE', resources: { cpu_cores: 4 } });
  const burst = fake.submit(24, { resources: { cpu_cores: 1, ram_gb: 1.5 } });
  expect(await sizesAfter(2)).toEqual([6, 0]);

  moveTo('RUNNING', burst);
  expect(await sizesAfter(2)).toEqual([6, 0]);
  for (const agent of world.agents.values()) agent.busy = true;
  expect(await sizesAfter(2)).toEqual([6, 0]);

  const [last, ...others] = await world.nodes();
  moveTo('COMPLETE', burst.slice(1));
  for (const node of others) world.agentOf(node).busy = false;
  expect(await sizesAfter(4)).toEqual([1, 0]);
  expect(await world.nodes()).toMatchObject([{ id: last.id, state: 'registered' }]);

  moveTo('COMPLETE', burst);
  world.agentOf(last).busy = false;
  expect(await sizesAfter(4)).toEqual([0, 0]);
  expect(world.model.all).toHaveLength(6);
  expect(await problems()).toEqual([]);
});

test('a retry with more memory gets a larger node, and one that outgrows all is reported once', async () => {
  const { fake, world, sizesAfter, problems } = await start();
  let attempt: FakeTask[] = [];
  const retry = (ram_gb: number) => {
    moveTo('EXECUTOR_ERROR', attempt);
    attempt = fake.submit(1, { name: 'align', resources: { cpu_cores: 2, ram_gb } });
    return sizesAfter(4);
  };
  expect(await retry(6)).toEqual([1, 0]);
  expect(await retry(24)).toEqual([0, 1]);
  expect(await retry(96)).toEqual([0, 0]);
  await world.restart();
  // These wait only for room, which is no news.
  fake.submit(12, { resources: { ram_gb: 60 } });
  expect(await sizesAfter(2)).toEqual([0, 10]);

  const reports = world.sqlite.prepare("select message from events where type = 'task.outgrown'").pluck().all();
  expect(reports).toEqual([expect.stringMatching(/"task-2", named "align" fits no machine.*96.*64/)]);
  expect(await problems()).toContainEqual(expect.stringContaining('task-2'));
  moveTo('CANCELED', attempt);
  await world.run(MINUTE);
  expect(await problems()).not.toContainEqual(expect.stringContaining('task-2'));
});

test('absent fields, nulls, nonsense and 64-bit sizes are fine', async () => {
  const { fake, sizesAfter, problems } = await start({ filters: false }, { defaults: { cpu: 4 } });
  fake.submit(1);
  fake.submit(1, { name: null, resources: null, tags: null, logs: null });
  fake.submit(1, {
    resources: { cpu_cores: null, ram_gb: -1, disk_gb: 'many', preemptible: null, backend_parameters: null },
  });
  fake.submit(1, { resources: { cpu_cores: '4', ram_gb: '8.5' } });
  fake.submit(1, { resources: { cpu_cores: '9223372036854775807', ram_gb: 1e300 } });
  fake.submit(1, { resources: { backend_parameters: { GPU: '1' } } });
  fake.submit(1, { state: undefined });
  fake.submit(1, { state: 'INITIALIZING' });
  fake.submit(1, { state: 'PREEMPTED' });
  expect((await sizesAfter(2)).reduce((a, b) => a + b)).toBe(5);
  expect(await problems()).toEqual([expect.stringMatching(/task-4.*and 1 more/)]);
});

test('a task that a worker has begun to set up buys no second node', async () => {
  const { fake, world, sizesAfter } = await start({ camelCase: true });
  const [task] = fake.submit(1, { resources: { cpu_cores: 4 } });
  expect(await sizesAfter(2)).toEqual([1, 0]);
  Object.assign(task, { state: 'INITIALIZING', logs: [{ start_time: '2030-01-01T00:02:00Z' }] });
  for (const agent of world.agents.values()) agent.busy = true;
  expect(await sizesAfter(3)).toEqual([1, 0]);
});

test.each([true, false])('only tasks with the tags count (the server filters: %s)', async (filters) => {
  const { fake, sizesAfter } = await start({ filters }, { tags: { site: 'a&b', workflow_id: '' } });
  for (const tags of [{ site: 'a&b', workflow_id: '7' }, { site: 'c', workflow_id: '7' }, { site: 'a&b' }, null]) {
    fake.submit(1, { tags, resources: { cpu_cores: 4 } });
  }
  expect(await sizesAfter(2)).toEqual([1, 0]);
});

test("a team's server keeps its demand through an outage, of which other teams learn nothing", async () => {
  const { fake, world, sizesAfter, problems } = await start({}, { keepFor: '30m', team: 'red' });
  fake.submit(12, { resources: { cpu_cores: 1 } });
  expect(await sizesAfter(2)).toEqual([3, 0]);
  fake.intercept = () => [503, {}];
  expect(await sizesAfter(20)).toEqual([3, 0]);
  expect((await world.nodes()).map(({ team }) => team)).toEqual(['red', 'red', 'red']);
  expect(await problems()).toHaveLength(1);
  const blue = { name: 'blue-ci', role: 'admin', team: 'blue' } as const;
  expect((await world.call('getPool', { pool: 'small' }, blue)).problems).toEqual([]);
});

test('a failed poll keeps the last demand, across a restart, until keepFor is over', async () => {
  const { fake, world, sizesAfter, problems } = await start({}, { keepFor: '30m' });
  fake.submit(12, { resources: { cpu_cores: 1 } });
  expect(await sizesAfter(2)).toEqual([3, 0]);
  const [working] = await world.nodes();
  world.agentOf(working).busy = true;

  const faults: [string, typeof fake.intercept][] = [
    ['answered 503', (query) => (query.has('page_token') ? [503, {}] : undefined)],
    ['not JSON', () => [200, '<html>Sign in</html>']],
    ['not a task list', () => [200, { status: 'ok' }]],
    ['not a task list (see tasks.0.id)', () => [200, { tasks: [{}] }]],
    ['never end', () => [200, { tasks: [], next_page_token: 'again' }]],
    ['answered 401', () => [401, { message: `Bad token ${TOKEN}` }]],
  ];
  for (const [cause, intercept] of faults) {
    fake.intercept = intercept;
    expect(await sizesAfter(4), cause).toEqual([3, 0]);
    expect(await problems()).toEqual([expect.stringContaining(cause)]);
    await world.restart();
  }
  expect(await sizesAfter(14)).toEqual([1, 0]);
  expect(JSON.stringify(world.logs)).not.toContain(TOKEN);
  fake.intercept = undefined;
  await world.run(MINUTE);
  expect(await problems()).toEqual([]);
});

test('a reload moves the demand to other pools, and ends it with its server', async () => {
  const { fake, world, sizesAfter, problems } = await start();
  fake.submit(1);
  fake.submit(1, { resources: { ram_gb: 1000 } });
  expect(await sizesAfter(2)).toEqual([1, 0]);
  await world.reload((config) => (config.tes.funnel.pools = ['large']));
  expect(await sizesAfter(4)).toEqual([0, 1]);
  await world.reload((config) => delete config.tes);
  expect(await sizesAfter(3)).toEqual([0, 0]);
  expect(await problems()).toEqual([]);
});

test('the running service polls with basic auth, and starts a node', async () => {
  const fake = await startTes({ authorization: `Basic ${btoa('funnel:pass:word')}` });
  onTestFinished(fake.close);
  fake.submit(1, { resources: { ram_gb: 0.1 } });
  const service = await startInProcess({
    env: { PASSWORD: 'pass:word' },
    config: {
      bootstrap: { busyCheck: 'false' },
      tes: {
        funnel: { url: `${fake.url}/ga4gh/tes/v1/`, auth: { username: 'funnel', password: { env: 'PASSWORD' } } },
      },
    },
  });
  onTestFinished(service.dispose);
  const registered = async () => (await service.request('GET', '/v1/nodes?state=registered')).body.nodes;
  await waitFor('a node', async () => (await registered()).length > 0);
  expect(await registered()).toHaveLength(1);
});

test.each([
  [{ pools: ['blind'] }, /tes.a.pools\[0\]: blind can't tell when a node is busy/],
  [{ pools: ['seen'] }, /no pool named seen/],
  [{ auth: { username: 'me' } }, /tes.a.auth: is not one way/],
  [{ url: 'http://tes.example.org', auth: { token: { env: 'T' } } }, /tes.a.url: is plain http/],
])('%j is refused', (server, fault) => {
  const blind = { maxNodes: 1, machines: [{ provisioner: 'local', type: 'process' }] };
  const document = {
    provisioners: { local: { cloud: 'local' } },
    pools: { blind, seeing: { ...blind, busyFrom: 'claims' } },
    tes: { a: { url: 'https://tes.example.org', ...server } },
  };
  expect(() => parseConfig({ document, baseDir: '/' }, REGISTRY)).toThrow(fault);
});

test('a server that ignores `state` has its history read once a poll', async () => {
  const { fake, world } = await start({ filters: false });
  fake.submit(30, { state: 'COMPLETE' });
  await world.run(MINUTE + 15_000);
  fake.tasksSent = 0;
  await world.run(MINUTE);
  expect(fake.tasksSent).toBe(2 * 30);
});

test('a task that moves on as it is listed hides no task of a later state', async () => {
  const { fake, sizesAfter } = await start();
  fake.submit(1, { state: 'INITIALIZING', resources: { cpu_cores: 4 } });
  fake.intercept = (query) =>
    query.get('state') === 'QUEUED' ? [200, { tasks: [{ id: 'cancelled', state: 'CANCELED' }] }] : undefined;
  expect(await sizesAfter(2)).toEqual([1, 0]);
});
