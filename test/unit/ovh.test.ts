import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { ovh } from '../../src/clouds/ovh/definition.js';
import { classify } from '../../src/clouds/ovh/errors.js';
import { gpusOf, memoryOf } from '../../src/clouds/ovh/flavors.js';
import { instanceName, readName } from '../../src/clouds/ovh/names.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, failureOf, type Overrides } from '../contract/suite.js';
import { SERVICE_ACCOUNT, SIGNING_KEYS } from '../fakes/ovh/api.js';
import { startOvh } from '../fakes/ovh.js';

const HOUR = 3_600_000;

async function start(overrides: Overrides = {}) {
  const time = { ahead: 0 };
  const clock = { ...systemClock, now: () => Date.now() + time.ahead };
  const fake = await startOvh({ clock });
  const driver = await drive(await connect(ovh, fake, { clock, ...overrides }));
  return { fake, driver, time, send: () => driver.send(driver.prepare(driver.spec())) };
}

describe('signing in', () => {
  it("signs with OVHcloud's time, and asks again when the clock jumps", async () => {
    const { fake, driver, send } = await start();
    fake.account.clockAheadMs = HOUR;
    await driver.launch();
    fake.account.clockAheadMs = -HOUR;
    expect(await send()).toMatchObject({ instances: [], shortfall: { kind: 'throttled' } });
    await driver.launch();
    expect(fake.model.liveCount()).toBe(2);
  });

  it('keeps an OAuth2 token until it expires on the wall clock, or is refused', async () => {
    const { fake, driver, time } = await start({ provisioner: { auth: SERVICE_ACCOUNT } });
    await Promise.all([driver.launch(), driver.list()]);
    expect(fake.account.issued).toBe(1);
    time.ahead = HOUR;
    expect(await driver.list()).toHaveLength(1);
    fake.account.tokens.clear();
    expect((await failureOf(driver.list())).kind).toBe('auth');
    expect(await driver.list()).toHaveLength(1);
  });

  it.each([
    { ...SIGNING_KEYS, applicationSecret: { env: 'OVH_FAKE_CLIENT_SECRET' } },
    { ...SIGNING_KEYS, applicationKey: 'two\nlines' },
    { ...SERVICE_ACCOUNT, clientSecret: { env: 'OVH_FAKE_CONSUMER_KEY' } },
  ])('calls %j a fault of auth', async (auth) => {
    const { send } = await start({ provisioner: { auth } });
    expect(await send()).toMatchObject({
      shortfall: { kind: 'auth', advice: { remedy: expect.stringContaining('auth') } },
    });
  });

  it("reads the variables of OVHcloud's own clients when there is no auth", async () => {
    const { fake, driver } = await start({ provisioner: { auth: undefined } });
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv('OVH_CLIENT_ID', SERVICE_ACCOUNT.clientId);
    vi.stubEnv('OVH_CLIENT_SECRET', fake.env.OVH_FAKE_CLIENT_SECRET);
    expect(await driver.list()).toEqual([]);
    expect(fake.account.issued).toBe(1);
  });
});

describe('launching', () => {
  it('turns names into the ids of its region, and keeps the public network', async () => {
    const { fake, driver } = await start({
      provisioner: { image: 'worker-v3', sshKey: 'ops', networkInterfaces: [{ network: 'backend' }], zones: ['gra-a'] },
      machine: { placement: 'spread', extra: { monthlyBilling: true } },
    });
    const [{ id }] = await driver.launch();
    expect(fake.created.get(id)).toMatchObject({
      flavorId: 'flavor-1',
      imageId: 'snapshot-1',
      sshKeyId: 'key-1',
      groupId: 'group-1',
      monthlyBilling: true,
      networks: [{ networkId: 'public-here' }, { networkId: 'private-here' }],
    });
    const { address } = fake.model.get(id);
    expect(await driver.list()).toMatchObject([
      { type: 'b3-8', zone: 'gra-a', address, providerId: `openstack:///${id}` },
    ]);
  });

  it('sends nothing for a flavor that is out of stock, and notices when it is back', async () => {
    const { fake, driver, send } = await start();
    fake.lists.flavor[0].available = false;
    expect(await send()).toMatchObject({ shortfall: { kind: 'capacity' } });
    expect(fake.model.callCount('launch')).toBe(0);
    fake.lists.flavor[0].available = true;
    await driver.launch();
  });

  it('holds no slot when only a look-up failed', async () => {
    const { fake, send } = await start();
    fake.model.faults.add({ kind: 'fail', on: 'catalog' });
    expect(await send()).toMatchObject({ kind: 'done', instances: [], shortfall: { kind: 'capacity' } });
  });

  it('follows an image to its new id', async () => {
    const { fake, driver, send } = await start();
    await driver.launch();
    fake.lists.image[0].id = 'image-2';
    expect(await send()).toMatchObject({ shortfall: { kind: 'invalid' } });
    await driver.launch();
  });

  it('reports both instances of a launch that arrived twice', async () => {
    const { driver } = await start();
    const request = driver.prepare(driver.spec());
    await Promise.all([driver.send(request), driver.send(request), driver.launch()]);
    expect((await driver.lookUp(request)).instances).toHaveLength(2);
  });

  it('suggests names when one is wrong', async () => {
    const { driver } = await start({ provisioner: { image: 'ubuntu' } });
    const checks = await driver.provider.check([driver.harness.machine], driver.call);
    expect(checks.filter(({ ok }) => !ok)).toMatchObject([{ remedy: expect.stringContaining('Ubuntu 24.04') }]);
  });
});

describe('observing', () => {
  it('lists without the catalog, and still counts a renamed instance', async () => {
    const { fake, driver } = await start();
    const [{ id, ref }] = await driver.launch();
    await driver.restart();
    fake.model.faults.add({ kind: 'fail', on: 'catalog' });
    expect(await driver.list()).toMatchObject([{ id }]);
    fake.created.get(id).name = 'mine-now';
    expect(await driver.stateOf(ref)).toBe('running');
  });

  it.each(['UNKNOWN', 'RESCUE', 'HARD_REBOOT'])('does not call an instance in %s running', async (status) => {
    const { fake, driver } = await start();
    const [{ id, ref }] = await driver.launch();
    fake.statuses.set(id, status);
    expect(await driver.stateOf(ref)).toBe('starting');
  });

  it('gives the public address', async () => {
    const { driver } = await start();
    await driver.launch();
    expect(await driver.list()).toMatchObject([{ publicAddress: '192.0.2.10' }]);
  });

  it('does not take a wrong project for a deleted instance', async () => {
    const { driver } = await start({ provisioner: { project: 'other' } });
    expect((await failureOf(driver.describe('some-id'))).advice.remedy).toContain('project');
  });
});

it('reads back the longest owner, and no name that only looks like ours', () => {
  const owner = {
    cluster: 'a--b'.padEnd(32, 'c'),
    ledger: 'l'.repeat(12),
    pool: 'p-'.padEnd(32, 'q'),
    launch: 'x'.repeat(16),
  };
  const name = instanceName(owner);
  expect(readName(name, owner.cluster)).toEqual(owner);
  expect(name.slice(0, 63)).toContain(owner.launch);
  for (const other of [`${name}_copy`, `old-${name}`, `${name} (1)`])
    expect(readName(other, owner.cluster)).toBeUndefined();
});

it.each([
  ['b3-8', 8, 8000, 0],
  ['b2-7-flex', 7000, 7000, 0],
  ['d2-2', 2000, 2000, 0],
  ['l4-180', 180, 180_000, 2],
  ['t2-le-45', 45_000, 45_000, 1],
  ['h100-1520', 1520, 1_520_000, 4],
])('reads %s with ram %i as %i MiB and %i GPUs', (name, ram, memory, gpus) => {
  expect([memoryOf(name, ram), gpusOf(name)]).toEqual([memory, gpus]);
});

it.each([
  [400, { message: 'No valid host was found.' }, 'capacity'],
  [403, { message: 'Quota exceeded for ram' }, 'quota'],
  [400, { errorCode: 'INVALID_SIGNATURE' }, 'auth'],
  [460, { message: 'This service is expired' }, 'auth'],
  [500, { message: 'Quota exceeded' }, 'unknown'],
  [302, {}, 'unknown'],
  [409, { message: 'Multiple possible networks found' }, 'invalid'],
  [409, {}, 'unknown'],
])('classifies %i %j as %s', (status, body, kind) => {
  expect(classify(status, body).kind).toBe(kind);
});

it.each([
  ['No more IP addresses available on network a', 'subnet'],
  ['The maximum number of node pools is reached', 'another cluster'],
  ['Instance a is locked', 'Unlock'],
])('gives "%s" a remedy of its own', (message, remedy) => {
  expect(classify(409, { message }).advice.remedy).toContain(remedy);
});

it.each([
  [{ machine: { market: 'spot' } }, /spot/],
  [{ machine: { tags: { team: 'a' } } }, /have no tags/],
  [{ machine: { reservation: 'x' } }, /no capacity reservations/],
  [{ provisioner: { rootDisk: { size: '100Gi' } } }, /flavor sets the disk/],
  [{ provisioner: { publicAddress: false } }, /without any network/],
  [{ machine: { extra: { name: 'x' } } }, /extra\.name/],
  [{ pool: { os: 'windows' } }, /windows/],
])('refuses %j', async (overrides, message) => {
  await expect(start(overrides)).rejects.toThrow(message);
});
