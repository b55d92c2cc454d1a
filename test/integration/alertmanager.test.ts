import { describe, expect, it } from 'vitest';
import { webhooks } from '../../src/integrations/webhooks/definition.js';
import { receive } from '../../src/integrations/webhooks/receive.js';
import { createWorld, HOUR, MINUTE } from '../support/world.js';

const alert = (status: string, fingerprint: string, more: object = {}) => ({
  status,
  fingerprint,
  labels: { alertname: 'Backlog' },
  annotations: {},
  startsAt: '2026-01-01T10:00:00.123456789+01:00',
  endsAt: '0001-01-01T00:00:00Z',
  ...more,
});
const firing = alert.bind(null, 'firing');
const resolved = alert.bind(null, 'resolved');
const asking = (nodes: string) => ({ annotations: { muster_nodes: nodes } });
const LATER = { startsAt: '2026-01-01T09:30:00Z' };

async function start(settings: object = {}) {
  const alerts = { kind: 'alertmanager', pool: 'cpu', secret: { env: 'TOKEN' }, nodes: 2, ...settings };
  const pools = { cpu: { maxNodes: 8, unhealthyAfter: '1d' }, other: { maxNodes: 8 } };
  const config = { timing: { heartbeat: '10m', poll: '10m', lease: '5m' }, webhooks: { alerts }, pools };
  const world = await createWorld({ config, env: { TOKEN: 'a-bearer-token' }, integrations: [webhooks] });
  const deliver = (list: object[], more: object = {}) => {
    const body = Buffer.from(JSON.stringify({ version: '4', groupKey: 'g', alerts: list, ...more }));
    const incoming = { headers: { authorization: 'Bearer a-bearer-token' }, read: async () => body };
    return world.settle(receive(world.muster.host, 'alerts', incoming));
  };
  return { world, deliver, held: async (pool = 'cpu') => (await world.pool(pool)).held };
}

it('holds nodes for each firing alert, however often it repeats, until it resolves', async () => {
  const { world, deliver, held } = await start();
  await world.grow('cpu', 1);
  for (let repeat = 0; repeat < 3; repeat++) await deliver([firing('a'), firing('b', asking('3'))]);
  await world.until('six nodes', async () => (await world.pool()).counts.registered === 6);
  await deliver([resolved('a'), firing('b', asking('1'))]);
  expect(await held()).toBe(1);
  await deliver([resolved('b')]);
  await world.until("only the caller's own node", async () => (await world.nodes()).length === 1);
  expect(world.model.all).toHaveLength(6);
});

it('holds nodes again for an alert that timed out and then returns unchanged', async () => {
  const { world, deliver, held } = await start();
  await deliver([resolved('a')]);
  await world.run(16 * MINUTE);
  await deliver([firing('a')]);
  expect(await held()).toBe(2);
});

it('revives nothing on a late firing, and ends nothing on a late resolved', async () => {
  const { world, deliver, held } = await start();
  await deliver([resolved('a')]);
  await world.restart(MINUTE);
  expect(await deliver([firing('a')])).toMatchObject({ firing: 0, stale: 1 });
  expect(await held()).toBe(0);
  await deliver([firing('a', LATER)]);
  expect(await deliver([resolved('a'), firing('a', asking('7'))])).toMatchObject({ stale: 2 });
  expect(await held()).toBe(2);
});

describe('with two Prometheus replicas, when the earlier start arrives second', () => {
  const ENDED = { endsAt: '2026-01-01T11:00:00Z' };

  it('releases the nodes when the alert resolves', async () => {
    const { deliver, held } = await start();
    await deliver([firing('a', LATER)]);
    await deliver([resolved('a', ENDED)]);
    expect(await held()).toBe(0);
  });

  it('releases the nodes when the earlier start fires, and then resolves', async () => {
    const { deliver, held } = await start();
    await deliver([firing('a', LATER)]);
    expect(await deliver([firing('a')])).toMatchObject({ firing: 1, stale: 0 });
    expect(await held()).toBe(2);
    expect(await deliver([resolved('a', ENDED)])).toMatchObject({ resolved: 1, stale: 0 });
    expect(await held()).toBe(0);
  });

  it('keeps the nodes for as long as the alert repeats', async () => {
    const { world, deliver, held } = await start({ ttl: '1h' });
    await deliver([firing('a', LATER)]);
    await world.run(40 * MINUTE);
    await deliver([firing('a')]);
    await world.run(40 * MINUTE);
    expect(await held()).toBe(2);
  });

  it('revives nothing on late news of either start', async () => {
    const { deliver } = await start();
    await deliver([firing('a', LATER)]);
    await deliver([resolved('a', ENDED)]);
    expect(await deliver([firing('a', LATER), firing('a')])).toMatchObject({ firing: 0, stale: 2 });
  });
});

it('ends nothing on a late resolved whose end is before the present start', async () => {
  const { deliver, held } = await start();
  await deliver([firing('a', LATER)]);
  await deliver([resolved('a', { endsAt: '2026-01-01T09:15:00Z' })]);
  expect(await held()).toBe(2);
});

it('counts an alert once when its resolved was lost and it fires again', async () => {
  const { deliver, held } = await start();
  await deliver([firing('a')]);
  await deliver([firing('a', LATER)]);
  expect(await held()).toBe(2);
});

it("outlasts Alertmanager's usual repeat interval, and then expires", async () => {
  const { world, deliver, held } = await start();
  for (let repeat = 0; repeat < 2; repeat++) {
    await deliver([firing('a')]);
    await world.run(4 * HOUR + 5 * MINUTE);
    expect(await held()).toBe(2);
  }
  await world.run(HOUR + 15 * MINUTE);
  expect([await held(), await world.nodes()]).toEqual([0, []]);
});

it('keeps the holds of alerts that were cut from their own group, and warns', async () => {
  const { world, deliver, held } = await start({ ttl: '1h' });
  await deliver([firing('a'), firing('b')]);
  await deliver([firing('c')], { groupKey: 'another' });
  await world.run(40 * MINUTE);
  const { warnings } = await deliver([firing('a')], { truncatedAlerts: 1 });
  expect(warnings).toEqual([expect.stringContaining('max_alerts')]);
  await world.run(40 * MINUTE);
  expect(await held()).toBe(4);
});

it.each([
  ['2.5', 3, 0],
  ['1e+03', 1000, 0],
  ['1e+99', 1_000_000, 0],
  ['0', 0, 0],
  ['-1', 2, 1],
  ['NaN', 2, 1],
])('takes muster_nodes %j for %i, within the cap', async (text, nodes, warnings) => {
  const { world, deliver, held } = await start();
  expect((await deliver([firing('a', asking(text))])).warnings).toHaveLength(warnings);
  await world.run(MINUTE);
  expect([await held(), world.model.all.length]).toEqual([nodes, Math.min(nodes, 8)]);
});

it('moves a hold when its webhook is given another pool', async () => {
  const { world, deliver, held } = await start();
  await deliver([firing('a')]);
  await world.reload((config) => Object.assign(config.webhooks.alerts, { pool: 'other' }));
  await deliver([firing('a')]);
  expect([await held(), await held('other')]).toEqual([0, 2]);
});
