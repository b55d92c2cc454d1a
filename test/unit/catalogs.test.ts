import { describe, expect, it } from 'vitest';
import { aws } from '../../src/clouds/aws/definition.js';
import { azure } from '../../src/clouds/azure/definition.js';
import { gcp } from '../../src/clouds/gcp/definition.js';
import { oci } from '../../src/clouds/oci/definition.js';
import { ovh } from '../../src/clouds/ovh/definition.js';
import type { Overrides } from '../contract/suite.js';
import { connect, drive } from '../contract/suite.js';
import { startAzure } from '../fakes/azure.js';
import { AMI, PUBLIC_IMAGES } from '../fakes/ec2/account.js';
import { startEc2 } from '../fakes/ec2.js';
import { startGcp } from '../fakes/gcp.js';
import { ARM_IMAGE, IMAGE } from '../fakes/oci/wire.js';
import { startOci } from '../fakes/oci.js';
import { startOvh } from '../fakes/ovh.js';

const CLOUDS = {
  aws: [aws, startEc2],
  azure: [azure, startAzure],
  gcp: [gcp, startGcp],
  oci: [oci, startOci],
  ovh: [ovh, startOvh],
} as const;
type Name = keyof typeof CLOUDS;
type Keys = Record<string, unknown>;

async function start(name: Name, machine: Keys, provisioner: Overrides['provisioner'] = {}) {
  const [definition, startFake] = CLOUDS[name];
  const fake = await startFake();
  const driver = await drive(
    await connect(definition, fake, { provisioner, machine: { type: undefined, ...machine } }),
  );
  return { fake, driver };
}

const pricedBy = async (...args: Parameters<typeof start>) => (await start(...args)).driver.priced();
const UBUNTU = { os: 'ubuntu-24.04' };

it.each<[Name, Keys, Keys, string[]]>([
  ['aws', {}, {}, ['c6i.large', 'm6i.large', 'r6i.large', 'c6i.xlarge', 'c6i.4xlarge', 'c5n.18xlarge']],
  ['aws', { types: ['t3.*', 'm4.*', '*metal'] }, {}, ['t3.small', 'm4.large', 'c6i.metal']],
  ['aws', {}, { image: AMI.arm }, ['c7g.large']],
  ['aws', { gpuModel: 'a10g' }, {}, ['g5.xlarge']],
  ['aws', { gpu: { min: 1 } }, { subnets: ['subnet-0a'] }, ['g5.xlarge']],
  ['aws', {}, { networkInterfaces: [{ type: 'efa' }] }, ['c5n.18xlarge']],
  ['azure', {}, {}, ['Standard_D2s_v5', 'Standard_E8-2s_v5']],
  ['azure', { types: 'Standard_B*' }, {}, ['Standard_B1ls']],
  ['azure', { gpuModel: 'A100' }, {}, ['Standard_NC24ads_A100_v4']],
  ['azure', {}, { rootDisk: { ephemeral: true } }, ['Standard_E8-2s_v5']],
  ['azure', {}, { image: 'Canonical:ubuntu-24_04-lts:server-arm64:latest' }, ['Standard_D4ps_v5']],
  ['gcp', {}, {}, ['n2-standard-4', 'c2-standard-60', 'n4-standard-4']],
  ['gcp', {}, { rootDisk: { type: 'hyperdisk-balanced' } }, ['n4-standard-4']],
  ['gcp', { gpuModel: 'A100' }, {}, ['a2-highgpu-2g']],
  ['gcp', { gpu: 1 }, { accelerators: [{ type: 'nvidia-tesla-t4' }] }, ['n1-standard-8']],
  ['oci', { cpu: 2, memory: '8Gi' }, {}, ['VM.Standard.E4.Flex']],
  ['oci', { cpu: 2, memory: '8Gi' }, { image: ARM_IMAGE }, ['VM.Standard.A1.Flex', 'VM.Standard.A2.Flex']],
  ['oci', { gpuModel: 'A10' }, {}, ['VM.GPU.A10.1']],
  ['oci', { types: 'BM.*' }, {}, ['BM.Optimized3.36']],
  ['ovh', {}, {}, ['b3-8']],
  ['ovh', { types: ['b2-*', 'b3-*'] }, {}, ['b3-8', 'b2-7']],
  ['ovh', { gpuModel: 'L4' }, {}, ['l4-180']],
])('on %s, %j with %j is met by %j', async (name, require, keys, expected) => {
  expect((await pricedBy(name, { require, ...keys })).map(({ type }) => type)).toEqual(expected);
});

// A list may take a call for each zone or page, but none for each type. Each fake sells at least four.
it.each(Object.keys(CLOUDS) as Name[])(
  'on %s, all types and all prices each take at most three calls',
  async (name) => {
    const { fake, driver } = await start(name, { require: {} });
    await driver.priced();
    for (const operation of ['catalog', 'price'] as const) expect([1, 2, 3]).toContain(fake.model.callCount(operation));
  },
);

describe('a price', () => {
  const T4 = { accelerators: [{ type: 'nvidia-tesla-t4', count: 2 }] };

  it.each<[Name, Keys, number]>([
    ['gcp', { type: 'n2-standard-4' }, 0.194236],
    ['gcp', { type: 'n2-standard-4', market: 'spot' }, 0.048],
    ['gcp', { type: 'c2-standard-60' }, 3.1308],
    ['gcp', { type: 'a2-highgpu-2g' }, 7.34677],
    ['gcp', { type: 'n1-standard-8', ...T4 }, 1.079998],
    ['oci', { type: 'VM.Standard.E4.Flex', cpu: 8, memory: '32Gi' }, 0.148],
    ['oci', { type: 'VM.Standard.E4.Flex', cpu: 8, memory: '32Gi', market: 'spot' }, 0.074],
    ['oci', { type: 'VM.Standard.A1.Flex', cpu: 4 }, 0.076],
    ['oci', { type: 'VM.GPU.A10.1' }, 2],
    ['azure', { type: 'standard_d2s_v5' }, 0.115],
  ])('on %s of %j is %d', async (name, machine, price) => {
    expect((await pricedBy(name, machine))[0].spec.costPerHour).toBeCloseTo(price, 6);
  });

  it.each<[Name, Keys, string]>([
    ['gcp', { type: 'n4-standard-4' }, 'one part has no rate'],
    ['gcp', { type: 'n2-custom-6-8192' }, 'it is a custom type'],
    [
      'gcp',
      { type: 'n2-standard-4', image: 'projects/rhel-cloud/global/images/family/rhel-9' },
      'a licence comes on top',
    ],
    ['oci', { type: 'VM.Standard.A2.Flex' }, 'the list lacks it'],
    ['ovh', { type: 'b3-8' }, 'it is in euros'],
  ])('on %s of %j is unknown, though its size is not, since %s', async (name, machine) => {
    expect(await pricedBy(name, machine)).toMatchObject([{ cost: null, cpus: expect.any(Number) }]);
  });

  it('on OVHcloud is known where the account is billed in dollars', async () => {
    expect(await pricedBy('ovh', { type: 'b3-8' }, { api: 'us' })).toMatchObject([{ spec: { costPerHour: 0.0508 } }]);
  });

  it("on AWS is each subnet's own for a spot requirement", async () => {
    const [{ offerings }] = await pricedBy(
      'aws',
      { market: 'spot', require: { types: 'c6i.large' } },
      { subnets: ['subnet-0b', 'subnet-0c'] },
    );
    expect(offerings).toMatchObject([
      { zone: 'subnet-0c', cost: 25_500 },
      { zone: 'subnet-0b', cost: 34_000 },
    ]);
  });

  it.each(Object.keys(CLOUDS) as Name[])('that %s does not give leaves a requirement its types', async (name) => {
    const { fake, driver } = await start(name, { require: {} }, name === 'ovh' ? { api: 'us' } : {});
    fake.model.faults.add({ kind: 'auth', on: 'price', probability: 1 });
    expect((await driver.priced())[0]).toMatchObject({ cost: null, cpus: expect.any(Number), lack: undefined });
  });
});

describe('on GCP, an account from before prices and lists of types', () => {
  async function older(machine: Keys) {
    const { fake, driver } = await start('gcp', machine);
    fake.grants.revoke('compute.machineTypes.list');
    fake.knobs.billingDisabled = true;
    return driver;
  }

  it('still has the size of a named type, and its own price', async () => {
    const driver = await older({ type: 'n2-standard-4', costPerHour: 0.2 });
    expect(await driver.specs()).toMatchObject([{ cpu: 4, memory: 16_384, costPerHour: 0.2 }]);
  });

  it('is told which permission a requirement needs', async () => {
    await expect((await older({ require: {} })).priced()).rejects.toThrow('compute.machineTypes.list');
  });
});

describe("OCI's flexible shapes", () => {
  it.each([
    [
      { cpu: { min: 5 }, memory: { min: '20Gi' } },
      { ocpus: 3, memoryInGBs: 20 },
    ],
    [{ memory: { min: '200Gi' } }, { ocpus: 4, memoryInGBs: 200 }],
    [{}, { ocpus: 1, memoryInGBs: 1 }],
  ])('are launched at the least that meets %j', async (require, shapeConfig) => {
    const { fake, driver } = await start('oci', { require });
    const [{ machine }] = await driver.priced();
    await driver.launch(driver.spec(1, { machine }));
    expect(fake.model.all[0].data.shapeConfig).toEqual(shapeConfig);
  });

  it('come in larger sizes too, all within the requirement', async () => {
    const priced = await pricedBy('oci', { require: { cpu: { min: 4, max: 17 }, memory: { max: '64Gi' } } });
    expect([...new Set(priced.map(({ spec }) => spec.cpu))].sort((a, b) => a - b)).toEqual([4, 6, 8, 12, 16]);
    expect(Math.max(...priced.map(({ spec }) => spec.memory))).toBe(65_536);
  });
});

describe('an image by its system', () => {
  const [DEBIAN, ROCKY, AMAZON] = [{ os: 'debian-12' }, { os: 'rocky-9' }, { os: 'amazon-linux-2023' }];
  const ami = (name: string) => PUBLIC_IMAGES.find((image) => image.name === name)?.imageId ?? name;

  it.each<[Name, Keys, string, string]>([
    ['aws', UBUNTU, 'amd64', AMI.linux],
    ['aws', UBUNTU, 'arm64', AMI.arm],
    ['aws', DEBIAN, 'amd64', ami('debian-12-amd64-20231013-1532')],
    ['aws', DEBIAN, 'arm64', ami('debian-12-arm64-20231013-1532')],
    ['aws', ROCKY, 'amd64', ami('Rocky-9-EC2-Base-9.3-20231113.0.x86_64')],
    ['aws', ROCKY, 'arm64', ami('Rocky-9-EC2-Base-9.3-20231113.0.aarch64')],
    ['aws', AMAZON, 'amd64', ami('al2023-ami-2023.11.20260526.0-kernel-6.1-x86_64')],
    ['aws', AMAZON, 'arm64', ami('al2023-ami-2023.11.20260526.0-kernel-6.1-arm64')],
    ['azure', UBUNTU, 'amd64', 'Canonical:ubuntu-24_04-lts:server:1.0.0'],
    ['azure', UBUNTU, 'arm64', 'Canonical:ubuntu-24_04-lts:server-arm64:1.0.0'],
    ['azure', DEBIAN, 'amd64', 'Debian:debian-12:12-gen2:1.0.0'],
    ['azure', DEBIAN, 'arm64', 'Debian:debian-12:12-arm64:1.0.0'],
    ['azure', ROCKY, 'amd64', 'resf:rockylinux-x86_64:9-base:1.0.0'],
    ['azure', ROCKY, 'arm64', 'resf:rockylinux-aarch64:rockylinux-aarch64-9:1.0.0'],
    ['gcp', UBUNTU, 'amd64', 'projects/ubuntu-os-cloud/global/images/ubuntu-2404-lts-amd64-v20250610'],
    ['gcp', UBUNTU, 'arm64', 'projects/ubuntu-os-cloud/global/images/ubuntu-2404-lts-arm64-v20250610'],
    ['gcp', ROCKY, 'amd64', 'projects/rocky-linux-cloud/global/images/rocky-linux-9-v20250610'],
    ['gcp', ROCKY, 'arm64', 'projects/rocky-linux-cloud/global/images/rocky-linux-9-arm64-v20250610'],
    ['gcp', { os: 'debian-12' }, 'amd64', 'projects/debian-cloud/global/images/debian-12-v20250610'],
    ['gcp', { os: 'debian-12' }, 'arm64', 'projects/debian-cloud/global/images/debian-12-arm64-v20250610'],
    ['oci', UBUNTU, 'amd64', IMAGE],
    ['oci', UBUNTU, 'arm64', ARM_IMAGE],
    ['ovh', UBUNTU, 'amd64', 'image-1'],
    ['ovh', DEBIAN, 'amd64', 'image-debian'],
    ['ovh', ROCKY, 'amd64', 'image-rocky'],
  ])("on %s, %j for %s is its publisher's newest, and launches", async (name, image, arch, id) => {
    const { driver } = await start(name, { image, require: { arch } });
    const [{ machine, offerings }] = await driver.priced();
    expect(offerings[0].image).toBe(id);
    expect(await driver.launch(driver.spec(1, { machine }))).toHaveLength(1);
  });

  it.each(['aws', 'azure', 'gcp', 'ovh'] as const)('on %s names the system that it cannot find', async (name) => {
    const { fake, driver } = await start(name, { image: ROCKY, require: {} });
    if ('withdrawn' in fake) fake.withdrawn.push('rocky');
    else fake.lists.image.pop();
    await expect(driver.priced()).rejects.toThrow('no image of rocky-9');
  });
});

describe("AWS's subnets", () => {
  it.each([
    ['default', ['subnet-0a', 'subnet-0b']],
    [{ tags: { tier: 'compute' } }, ['subnet-0b', 'subnet-0c']],
    [{ tags: { tier: 'compute', team: 'hpc' } }, ['subnet-0b']],
  ])('of %j are %j', async (subnets, expected) => {
    const [{ offerings }] = await pricedBy('aws', { type: 'c6i.large' }, { subnets });
    expect(offerings.map(({ zone }) => zone)).toEqual(expected);
  });

  it('must have the tags', async () => {
    await expect(pricedBy('aws', { type: 'c6i.large' }, { subnets: { tags: { tier: 'x' } } })).rejects.toThrow(
      'No subnet has',
    );
  });
});

it.each<[Name, Keys, RegExp]>([
  ['aws', {}, /type: is required/],
  ['aws', { type: 'c6i.large', require: {} }, /require: can't be set beside type/],
  ['aws', { require: {}, cpu: 4 }, /require\.cpu/],
  ['aws', { require: { cpu: { min: 8, max: 4 } } }, /require\.cpu: has a min above its max/],
  ['aws', { require: { cpus: 8 } }, /require\.cpus: is not a known key/],
  ['aws', { require: { memory: { min: 16 } } }, /memory\.min: is not a size/],
  ['aws', { require: { types: ['c[56].*'] } }, /is not a pattern/],
  ['aws', { require: { arch: 'x86' } }, /amd64/],
  ['aws', { require: {}, market: [] }, /market/],
  ['aws', { require: {}, subnets: { tags: {} } }, /tags: is empty/],
  ['gcp', { require: {}, image: { os: 'amazon-linux-2023' } }, /image\.os.*ubuntu-24\.04/s],
  ['ovh', { require: {}, market: ['on-demand', 'spot'] }, /no spot market/],
])('on %s, the machine %j is refused', async (name, machine, message) => {
  await expect(start(name, machine)).rejects.toThrow(message);
});
