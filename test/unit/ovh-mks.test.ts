import { expect, it } from 'vitest';
import { ovhMks } from '../../src/clouds/ovh-mks/definition.js';
import { ownerTags } from '../../src/clouds/requests.js';
import { connect, drive, failureOf, type Overrides } from '../contract/suite.js';
import { startOvhMks } from '../fakes/ovh-mks.js';

const HOUR = 3_600_000;

async function start(overrides: Overrides = {}, zones?: string[]) {
  const fake = await startOvhMks({ zones });
  const driver = await drive(await connect(ovhMks, fake, overrides));
  return { fake, driver, send: () => driver.send(driver.prepare(driver.spec())) };
}

it('makes a pool of one, without autoscaling, with labels and taints from the start', async () => {
  const taint = { key: 'example.org/gpu', effect: 'NoSchedule' };
  const { fake, driver } = await start({ machine: { taints: [taint], tags: { team: 'physics' } } });
  const spec = driver.spec();
  const [{ id }] = await driver.launch(spec);
  expect(fake.pools.get(id).order).toMatchObject({
    flavorName: 'b3-8',
    desiredNodes: 1,
    maxNodes: 1,
    autoscale: false,
    template: { metadata: { labels: { ...ownerTags(spec.owner), team: 'physics' } }, spec: { taints: [taint] } },
  });
});

it('gives launches that race and lose their replies a node each, and removes exactly the chosen one', async () => {
  const { fake, driver } = await start();
  const requests = [1, 2, 3, 4].map(() => driver.prepare(driver.spec()));
  fake.model.faults.add({ kind: 'lost-reply', on: 'launch', times: 4 });
  await Promise.all(requests.map((request) => driver.send(request)));
  await driver.restart();
  const found = (await Promise.all(requests.map((request) => driver.lookUp(request)))).flatMap(
    ({ instances }) => instances,
  );
  expect(new Set(found.map(({ providerId }) => providerId)).size).toBe(4);
  expect(found).toHaveLength(4);
  const [chosen, ...rest] = found;
  await driver.removeAll([chosen.ref]);
  await driver.removeAll([chosen.ref]);
  expect(new Set(fake.model.live().map(({ id }) => id))).toEqual(new Set(rest.map(({ id }) => id)));
});

it('has the launch repeated without the zone on a single-zone cluster, and remembers that', async () => {
  const { fake, driver, send } = await start({ provisioner: { zones: ['gra-a'] } });
  expect(await send()).toMatchObject({ instances: [], shortfall: { kind: 'throttled', advice: { retryAfterMs: 0 } } });
  await driver.launchMany(2);
  expect([fake.model.callCount('launch'), fake.model.liveCount()]).toEqual([3, 2]);
});

it('names the zone on a multi-zone cluster', async () => {
  const { driver } = await start({}, ['par-a', 'par-b']);
  expect(await driver.launch(driver.spec(1, { zone: 'par-b' }))).toMatchObject([{ zone: 'par-b' }]);
});

it.each([[undefined], [['par-z']]])('asks for `zones` on a multi-zone cluster when they are %j', async (zones) => {
  const { send } = await start({ provisioner: { zones } }, ['par-a']);
  if (zones) await send();
  expect(await send()).toMatchObject({
    shortfall: { kind: 'invalid', advice: { remedy: expect.stringContaining('zones') } },
  });
});

it.each([
  ['setStock', 'capacity'],
  ['setQuota', 'quota'],
])('reports a pool that fails after %s as %s, and deletes it', async (limit, kind) => {
  const { fake, driver } = await start();
  fake.model[limit](0);
  const [{ ref }] = await driver.launch();
  expect(await driver.list()).toMatchObject([{ state: 'failed', error: { kind } }]);
  await driver.removeAll([ref]);
  expect(fake.leftovers()).toEqual([]);
});

it('calls the 101st node pool a matter of quota', async () => {
  const { fake, driver, send } = await start();
  const [{ id }] = await driver.launch();
  for (let copy = 1; copy < 100; copy++) fake.pools.set(`copy-${copy}`, fake.pools.get(id));
  expect(await send()).toMatchObject({ instances: [], shortfall: { kind: 'quota' } });
});

it('follows its node through installation, an upgrade and a suspension', async () => {
  const { fake, driver } = await start();
  const [{ id, ref }] = await driver.launch();
  const seenAs = async (node: object) => {
    fake.pools.get(id).node = node;
    const { state, providerId } = await driver.describe(ref);
    return [state, providerId];
  };
  expect(await seenAs({ status: 'INSTALLING', instanceId: null })).toEqual(['starting', undefined]);
  expect(await seenAs({ status: 'READY', instanceId: 'a' })).toEqual(['running', 'openstack:///a']);
  expect(await seenAs({ status: 'REDEPLOYING', instanceId: 'b' })).toEqual(['starting', 'openstack:///b']);
  expect(await seenAs({ status: 'SUSPENDED', instanceId: 'b' })).toEqual(['stopped', 'openstack:///b']);
});

it.each(['UNKNOWN', 'USER_ERROR', 'USER_WEBHOOK_PREVENTING_OPERATIONS_ERROR'])(
  'neither counts a node in %s as running nor gives it up',
  async (status) => {
    const { fake, driver } = await start();
    const [{ ref }] = await driver.launch();
    fake.pools.get(ref).node = { status };
    expect(await driver.stateOf(ref)).toBe('starting');
  },
);

it.each([false, true])('holds the slot until the node is gone (the pool goes first: %s)', async (poolGoesFirst) => {
  const { fake, driver } = await start();
  const [{ ref }] = await driver.launch();
  fake.quirks.poolGoesBeforeNodes = poolGoesFirst;
  fake.model.behaviour.deleteMs = HOUR;
  for (let round = 0; round < 3; round++)
    expect((await driver.provider.remove([ref], driver.call)).get(ref)).toBe('going');
  expect(fake.model.callCount('remove')).toBe(1);
});

it("lists another ledger's pools, but not another cluster's, a copy of ours, or one deleted by hand", async () => {
  const { fake, driver } = await start();
  const launchAs = (changes: object) =>
    driver.launch(driver.spec(1, { owner: { ...driver.spec().owner, ...changes } }));
  const [[other], , [copied], [deleted]] = await Promise.all(
    [{ ledger: 'otherledger0' }, { cluster: 'other' }, {}, {}].map(launchAs),
  );
  fake.pools.get(copied.id).order.name = 'my-own-pool';
  fake.model.remove(deleted.id);
  expect(await driver.list()).toMatchObject([{ id: other.id }]);
  expect(await driver.stateOf(deleted.ref)).toBe('absent');
});

it('does not take a wrong cluster for a deleted node', async () => {
  const { driver } = await start({ provisioner: { kubeId: 'other' } });
  expect((await failureOf(driver.describe('some-id'))).message).toContain('Cluster other');
});

it.each([
  [{ pool: { bootstrap: { steps: [{ name: 'a', run: 'true' }] } } }, /can't run a `bootstrap`/],
  [{ pool: { bootstrap: { env: { A: 'b' } } } }, /can't run a `bootstrap`/],
  [{ provisioner: { sharedFs: { uri: 'a:/b', type: 'nfs', opts: 'hard' } } }, /can't mount a `sharedFs`/],
  [{ pool: { sharedFs: { uri: 'a:/b', type: 'nfs', opts: 'hard' } } }, /can't mount a `sharedFs`/],
  [{ pool: { os: 'windows' } }, /has no windows nodes/],
  [{ machine: { tags: { team: 'two words' } } }, /Kubernetes label/],
  [{ machine: { extra: { autoscale: true } } }, /extra\.autoscale/],
])('refuses %j', async (overrides, message) => {
  await expect(start(overrides)).rejects.toThrow(message);
});
