import { describe, expect, it } from 'vitest';
import { azure } from '../../src/clouds/azure/definition.js';
import { classify } from '../../src/clouds/azure/errors.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, type Overrides } from '../contract/suite.js';
import { ON_SUBSCRIPTION } from '../fakes/azure/role.js';
import { IMAGES } from '../fakes/azure/shapes.js';
import { startAzure } from '../fakes/azure.js';

const RESERVED_MS = 180_000;

async function start(overrides: Overrides = {}) {
  const time = { ahead: 0 };
  const clock = { ...systemClock, now: () => Date.now() + time.ahead, elapsed: () => time.ahead };
  const fake = await startAzure({ clock });
  const driver = await drive(await connect(azure, fake, { clock, ...overrides }));
  return {
    fake,
    driver,
    time,
    launch: async (count: number) => (await driver.launchMany(count)).map(({ ref }) => ref),
    remove: (refs: string[]) => driver.provider.remove(refs, driver.call),
    vms: () => [...fake.machines.vms.values()],
    checks: () => driver.provider.check([driver.harness.machine], driver.call),
  };
}

describe('a launch', () => {
  it.each([
    [{ size: '8Gi' }, 'OperationNotAllowed'],
    [{ ephemeral: true }, 'NotSupported'],
  ])('with the root disk %j is refused for good', async (rootDisk, code) => {
    const { driver } = await start({ provisioner: { rootDisk } });
    const outcome = await driver.send(driver.prepare(driver.spec()));
    expect(outcome).toMatchObject({ kind: 'done', instances: [], shortfall: { kind: 'invalid', code } });
  });

  const accelerated = ({ body }) =>
    body.properties.networkProfile.networkInterfaceConfigurations.map(
      (nic) => nic.properties.enableAcceleratedNetworking,
    );

  it.each([
    [{}, [true]],
    [{ networkInterfaces: [{}, {}] }, [true, undefined]],
    [{ networkInterfaces: [{ accelerated: false }] }, [false]],
    [{ type: 'Standard_B1ls' }, [undefined]],
  ])('of %j accelerates its interfaces thus: %j', async (machine, expected) => {
    const { launch, vms } = await start({ machine });
    await launch(1);
    expect(accelerated(vms()[0])).toEqual(expected);
  });

  it('that was stored without a word on acceleration is sent as it was', async () => {
    const { driver, vms } = await start();
    const { group, name, vm } = driver.prepare(driver.spec());
    await driver.attempt({ group, name, vm });
    expect(accelerated(vms()[0])).toEqual([undefined]);
  });

  it('shows its public address in listings', async () => {
    const { driver, launch } = await start({ provisioner: { publicAddress: true } });
    await launch(2);
    expect(await driver.list()).toMatchObject([{ publicAddress: '198.51.100.1' }, { publicAddress: '198.51.100.2' }]);
  });
});

describe('removal', () => {
  it('pays the same network limit as a launch, for each interface and address', async () => {
    const { driver, launch } = await start({ provisioner: { publicAddress: true, networkInterfaces: [{}, {}] } });
    await driver.removeAll(await launch(1));
    expect(driver.permits.filter(({ bucket }) => bucket === 'network').map(({ cost }) => cost)).toEqual([3, 3]);
  });

  it("keeps within Azure's 1,000 network changes in five minutes", () => {
    const { burst, perSecond } = azure.rateLimits.network;
    expect(burst + 300 * perSecond).toBeLessThanOrEqual(1000);
  });

  it('searches for parts once, however many VMs have gone', async () => {
    const { fake, driver, launch } = await start();
    await driver.removeAll(await launch(12));
    expect(fake.requests.filter(({ url }) => url.pathname.endsWith('/resources'))).toHaveLength(1);
  });

  it('frees the first slots while other VMs still wait for the rate limit', async () => {
    const { fake, driver, time, launch, remove } = await start();
    const refs = await launch(30);
    const { permit } = driver.call;
    driver.call.permit = (bucket, cost) => {
      if (bucket === 'remove') time.ahead += 5000;
      return permit(bucket, cost);
    };
    await remove(refs);
    expect([...(await remove(refs)).values()]).toContain('gone');
    expect(fake.model.liveCount()).toBeGreaterThan(0);
  });

  it('reports a deletion that failed after it was accepted, and holds up no other', async () => {
    const { fake, launch, remove, vms } = await start();
    const refs = await launch(3);
    fake.model.undeletable.add(vms()[0].vmId);
    await remove(refs);
    const answers = await remove(refs);
    expect(refs.map((ref) => answers.get(ref))).toMatchObject([
      { code: 'InternalDiskManagementError' },
      'gone',
      'gone',
    ]);
  });

  it("reports a failed deletion whose operation can't be read", async () => {
    const { fake, launch, remove, vms } = await start();
    const refs = await launch(1);
    fake.model.undeletable.add(vms()[0].vmId);
    fake.role.withheld.add('Microsoft.Compute/locations/operations/read');
    await remove(refs);
    expect((await remove(refs)).get(refs[0])).toMatchObject({ message: expect.stringContaining('deletion failed') });
  });
});

describe('an interface that Azure has reserved after a stockout', () => {
  async function stockedOut() {
    const started = await start({ provisioner: { publicAddress: true } });
    const { fake, driver, launch } = started;
    await launch(1);
    fake.machines.reservedMs = RESERVED_MS;
    fake.model.setStock(1);
    await driver.removeAll(await launch(1));
    return started;
  }

  it('does not hold the slot', async () => {
    const { fake } = await stockedOut();
    expect(fake.leftovers()).toEqual([expect.stringContaining('-nic0'), expect.stringContaining('-ip')]);
  });

  it.each([false, true])('is deleted later with its address, and no other is (restart: %s)', async (restart) => {
    const { fake, driver, time } = await stockedOut();
    if (restart) await driver.restart();
    time.ahead = RESERVED_MS + 60_000;
    const before = fake.requests.length;
    await driver.list();
    await driver.list();
    expect(fake.leftovers()).toEqual([]);
    expect(fake.requests.slice(before).filter(({ method }) => method === 'DELETE')).toHaveLength(2);
  });

  it("is left alone if it is another cluster's", async () => {
    const { fake, driver, time } = await stockedOut();
    for (const part of fake.machines.parts()) part.tags = { ...part.tags, 'muster-cluster': 'other' };
    time.ahead = RESERVED_MS + 60_000;
    await driver.list();
    expect(fake.leftovers()).toHaveLength(2);
  });
});

describe('the documented role', () => {
  it('launches, lists and deletes with no row of the table', async () => {
    const { fake, driver, launch } = await start();
    fake.role.extras.clear();
    const refs = await launch(1);
    expect(await driver.list()).toHaveLength(1);
    await driver.removeAll(refs);
    expect(fake.model.liveCount()).toBe(0);
  });

  it('needs only the row on the subscription for every check', async () => {
    const { fake, checks } = await start();
    fake.role.extras.clear();
    fake.role.extras.add(ON_SUBSCRIPTION);
    expect((await checks()).filter(({ ok, unchecked }) => !ok || unchecked)).toEqual([]);
  });

  it.each(['publicAddress', 'identity'])('needs the row for %s', async (key) => {
    const { fake, driver } = await start({ provisioner: { [key]: key === 'identity' ? 'workers' : true } });
    fake.role.extras.delete(`\`${key}\``);
    const { shortfall } = await driver.send(driver.prepare(driver.spec()));
    expect(shortfall).toMatchObject({ kind: 'auth', code: 'LinkedAuthorizationFailed' });
  });
});

describe('doctor', () => {
  it.each([
    [{ image: `${IMAGES[2]}:latest` }, /for Arm64/],
    [{ rootDisk: { ephemeral: true } }, /ephemeral/],
    [{ type: 'Standard_A2_v2', rootDisk: { type: 'Premium_LRS' } }, /no Premium_LRS/],
    [{ type: 'Standard_A2_v2' }, /generation V2/],
    [{ type: 'Standard_B1ls', networkInterfaces: [{ accelerated: true }] }, /accelerated/],
    [{ networkInterfaces: [{}, {}, {}] }, /at most 2/],
  ])('finds the fault in %j', async (machine, detail) => {
    const { checks } = await start({ machine });
    expect((await checks()).filter(({ ok }) => !ok)).toMatchObject([{ detail: expect.stringMatching(detail) }]);
  });

  it.each([
    ['on-demand', 'standardDSv5Family', false],
    ['on-demand', 'cores', false],
    ['spot', 'lowPriorityCores', false],
    ['spot', 'standardDSv5Family', true],
  ])('on %s, with one vCPU of %s, passes the quota: %s', async (market, quota, ok) => {
    const { fake, checks } = await start({ machine: { market } });
    fake.quirks.quotas[quota] = 1;
    expect((await checks()).find(({ name }) => name.startsWith('quota'))).toMatchObject({ ok });
  });

  it.each([
    [{ defaultOutboundAccess: false }, { ok: false }],
    [
      { defaultOutboundAccess: false, routeTable: { id: 'table' } },
      { ok: true, unchecked: true },
    ],
    [{}, { ok: true, detail: expect.stringContaining('default outbound') }],
  ])('says of the subnet %j: %j', async (subnet, expected) => {
    const { fake, checks } = await start();
    fake.quirks.subnet = subnet;
    expect((await checks()).find(({ name }) => name.startsWith('way out'))).toMatchObject(expected);
  });

  it('takes a public address as a way out', async () => {
    const { fake, checks } = await start({ provisioner: { publicAddress: true } });
    fake.quirks.subnet = { defaultOutboundAccess: false };
    expect((await checks()).filter(({ ok }) => !ok)).toEqual([]);
  });

  it.each([
    'Microsoft.Network/networkInterfaces/read',
    'Microsoft.Resources/subscriptions/resourceGroups/resources/read',
    'Microsoft.Compute/skus/read',
  ])('names a missing %s, though there is no VM yet', async (action) => {
    const { fake, checks } = await start();
    fake.role.withheld.add(action);
    expect((await checks()).filter(({ ok }) => !ok)).toMatchObject([{ detail: expect.stringContaining(action) }]);
  });

  it('says that a price leaves a licence out', async () => {
    const { checks } = await start({ machine: { image: `${IMAGES[3]}:latest` } });
    expect((await checks()).filter(({ unchecked }) => unchecked)).toMatchObject([
      { name: `licence of ${IMAGES[3]}:latest` },
    ]);
  });
});

it.each([
  [IMAGES[0], 4.775],
  [IMAGES[1], 5.879],
])('prices %s at %d where the Windows row ends in Win', async (image, costPerHour) => {
  const { driver } = await start({ machine: { type: 'Standard_NC24ads_A100_v4', image: `${image}:latest` } });
  expect(await driver.specs()).toMatchObject([{ costPerHour }]);
});

describe('the price', () => {
  const type = 'Standard_NC24ads_A100_v4';

  it("is Windows' for a Windows pool, whatever its image is called", async () => {
    const image = '/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/images/render';
    const { driver } = await start({ machine: { type, image }, pool: { os: 'windows' } });
    expect(await driver.specs()).toMatchObject([{ costPerHour: 5.879 }]);
  });

  it.each([
    'RedHat:RHEL:9-lvm-gen2',
    'SUSE:sles-15-sp6:gen2',
    'Canonical:ubuntu-24_04-lts:ubuntu-pro',
    'Canonical:0001-com-ubuntu-pro-jammy:pro-22_04-lts-gen2',
  ])('is unknown for %s, whose licence comes on top, and no earlier one stands in', async (image) => {
    const { driver } = await start({ machine: { type, image: `${image}:latest` } });
    expect((await driver.specs()).map(({ costPerHour }) => costPerHour)).toEqual([undefined]);
    const query = { settings: driver.harness.machine.settings, os: 'linux', named: [type], searches: false };
    expect((await driver.provider.catalog(query, driver.call)).hasNoPrices).toBe(true);
  });

  it.each(['RedHat:rhel-byos:rhel-lvm94-gen2', 'SUSE:sles-15-sp6-byos:gen2', 'SUSE:opensuse-leap-15-6:gen2'])(
    "is Linux's for %s, for which Azure bills no licence",
    async (image) => {
      const { driver } = await start({ machine: { type, image: `${image}:latest` } });
      expect(await driver.specs()).toMatchObject([{ costPerHour: 4.775 }]);
    },
  );
});

it.each([
  [403, 'DenyAssignmentAuthorizationFailed', /deny assignment/],
  [403, 'RequestDisallowedByPolicy', /organisation's policy/],
  [400, 'KeyVaultAccessForbidden', /key is enabled/],
])('gives %i %s a remedy of its own', (status, code, remedy) => {
  expect(classify({ code }, status).advice.remedy).toMatch(remedy);
});
