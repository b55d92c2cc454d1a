import { describe, expect, it } from 'vitest';
import type { Overrides } from '../contract/suite.js';
import { SERVICE_ACCOUNT } from '../fakes/ovh/api.js';
import { type AdapterName, startAdapter } from '../support/adapters.js';

const oauth = { auth: SERVICE_ACCOUNT };
const ACCOUNTS: [AdapterName, Overrides['provisioner']][] = [
  ['gcp', {}],
  ['gcp', { flexStart: { maxRunDuration: '1h' } }],
  ['oci', {}],
  ['ovh', {}],
  ['ovh', { ...oauth, image: 'worker-v3' }],
  ['ovh-mks', {}],
  ['ovh-mks', oauth],
];

describe.each(ACCOUNTS)("the permissions on %s's page, with %j,", (cloud, provisioner) => {
  it("cover a node's whole life without any optional row", async () => {
    const { fake, driver } = await startAdapter(cloud, { provisioner });
    fake.grants.only();
    const spec = driver.spec();
    const [{ ref }] = await driver.launch(spec);
    await driver.lookUp(driver.prepare(spec));
    await driver.list();
    await driver.specs();
    await driver.removeAll([ref]);
    await driver.describe(ref);
    expect([...fake.grants.denied]).toEqual([]);
  });

  it('cover doctor with its row', async () => {
    const { fake, checks } = await startAdapter(cloud, { provisioner });
    fake.grants.only('doctor');
    await checks();
    expect([...fake.grants.denied]).toEqual([]);
  });

  it('fail no check without that row', async () => {
    const { fake, checks } = await startAdapter(cloud, { provisioner });
    fake.grants.only();
    expect((await checks()).filter(({ ok }) => !ok)).toEqual([]);
  });
});

const volume = {
  type: 'paravirtualized',
  launchCreateVolumeDetails: { volumeCreationType: 'ATTRIBUTES', sizeInGBs: 50 },
};

it.each<[AdapterName, string, Overrides['machine']]>([
  ['gcp', 'publicAddress', { publicAddress: true }],
  ['gcp', 'networkTags', { networkTags: ['hpc'] }],
  ['gcp', 'identity', { identity: 'default' }],
  ['gcp', 'placement', { placement: 'close' }],
  ['gcp', 'Existing disks', { extra: { instanceProperties: { disks: [{ source: 'data', mode: 'READ_ONLY' }] } } }],
  ['oci', 'securityGroups', { securityGroups: ['ocid1.networksecuritygroup.oc1..a'] }],
  ['oci', 'placement', { placement: 'ocid1.computecluster.oc1..a' }],
  ['oci', 'placement', { placement: 'ocid1.clusterplacementgroup.oc1..a' }],
  ['oci', 'placement', { placement: 'ocid1.dedicatedvmhost.oc1..a' }],
  ['oci', 'reservation', { reservation: 'ocid1.capacityreservation.oc1..a' }],
  ['oci', 'Volumes', { extra: { launchVolumeAttachments: [volume] } }],
  ['oci', 'definedTags', { extra: { definedTags: { cost: { centre: '7' } } } }],
  ['ovh', 'sshKey', { sshKey: 'ops' }],
  ['ovh', 'networkInterfaces', { networkInterfaces: [{ network: 'backend' }] }],
  ['ovh', 'placement', { placement: 'spread' }],
])('on %s, the row for %s is needed and enough for %j', async (cloud, row, machine) => {
  const { fake, driver } = await startAdapter(cloud, { machine });
  fake.grants.only();
  expect(await driver.attempt(driver.prepare(driver.spec()))).toMatchObject({ shortfall: { kind: 'auth' } });
  fake.grants.only(row);
  await driver.removeAll((await driver.launch()).map(({ ref }) => ref));
});

it.each(['gcp', 'oci'] as const)('on %s, the row for the console is needed and enough', async (cloud) => {
  const { fake, driver } = await startAdapter(cloud);
  const [{ ref }] = await driver.launch();
  fake.grants.only();
  await expect(driver.provider.console(ref, driver.call)).rejects.toMatchObject({ kind: 'auth' });
  fake.grants.only('console');
  expect(await driver.provider.console(ref, driver.call)).toContain('Booting');
});

describe('an OCI instance to which a volume was attached later', () => {
  async function start() {
    const { fake, driver } = await startAdapter('oci');
    fake.grants.only();
    const [{ ref }] = await driver.launch();
    fake.tenancy.withVolume.add(ref);
    return { fake, remove: async () => (await driver.provider.remove([ref], driver.call)).get(ref) };
  }

  it('can be deleted', async () => {
    expect(await (await start()).remove()).toBe('going');
  });

  it('names the lines that an older policy lacks', async () => {
    const { fake, remove } = await start();
    fake.grants.revoke('VOLUME_WRITE');
    expect(await remove()).toMatchObject({ advice: { remedy: expect.stringContaining('volumes') } });
  });
});
