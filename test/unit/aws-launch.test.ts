import { describe, expect, it } from 'vitest';
import { aws } from '../../src/clouds/aws/definition.js';
import { connect } from '../contract/harness.js';
import { openAws } from '../fakes/ec2/open.js';
import { AMI, startEc2 } from '../fakes/ec2.js';

describe('what RunInstances is sent', () => {
  it('has the key, IMDSv2, and tags on all that a spot launch makes', async () => {
    const { driver, sent } = await openAws({ machine: { market: 'spot' } });
    const spec = driver.spec(3, { zone: 'subnet-0b' });
    const [first] = await driver.launch(spec);
    expect(sent()).toMatchObject({
      ClientToken: spec.key,
      MinCount: '1',
      MaxCount: '3',
      SubnetId: 'subnet-0b',
      'MetadataOptions.HttpTokens': 'required',
      InstanceInitiatedShutdownBehavior: 'terminate',
      'InstanceMarketOptions.SpotOptions.SpotInstanceType': 'one-time',
    });
    for (const [index, resource] of ['instance', 'volume', 'network-interface', 'spot-instances-request'].entries()) {
      expect(sent()[`TagSpecification.${index + 1}.ResourceType`]).toBe(resource);
      expect(sent()[`TagSpecification.${index + 1}.Tag.5.Value`]).toBe(spec.owner.launch);
    }
    expect(first).toMatchObject({
      zone: 'us-east-1b',
      address: '10.0.0.4',
      providerId: `aws:///us-east-1b/${first.id}`,
    });
  });

  const efa = [{ type: 'efa' }, { type: 'efa-only', card: 1 }];
  it.each<[object, object]>([
    [{ securityGroups: ['sg-01', 'sg-02'] }, { 'SecurityGroupId.2': 'sg-02' }],
    [
      { identity: 'worker', sshKey: 'ops' },
      { 'IamInstanceProfile.Name': 'worker', KeyName: 'ops' },
    ],
    [
      { identity: 'arn:aws:iam::1:instance-profile/w' },
      { 'IamInstanceProfile.Arn': 'arn:aws:iam::1:instance-profile/w' },
    ],
    [{ placement: 'mpi' }, { 'Placement.GroupName': 'mpi' }],
    [{ placement: 'pg-0123456789abcdef0' }, { 'Placement.GroupId': 'pg-0123456789abcdef0' }],
    [
      { reservation: 'cr-01' },
      { 'CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId': 'cr-01' },
    ],
    [{ reservation: 'none' }, { 'CapacityReservationSpecification.CapacityReservationPreference': 'none' }],
    [
      { publicAddress: false, securityGroups: ['sg-01'] },
      { 'NetworkInterface.1.AssociatePublicIpAddress': 'false', 'NetworkInterface.1.SecurityGroupId.1': 'sg-01' },
    ],
    [
      { type: 'p4d.24xlarge', subnets: ['subnet-0b'], networkInterfaces: efa },
      { 'NetworkInterface.1.InterfaceType': 'efa', 'NetworkInterface.2.NetworkCardIndex': '1' },
    ],
    [
      { image: AMI.keepsVolume, rootDisk: { size: '100Gi', kmsKey: 'alias/nodes' } },
      { 'BlockDeviceMapping.1.DeviceName': '/dev/sda1', 'BlockDeviceMapping.1.Ebs.VolumeSize': '100' },
    ],
    [
      {
        rootDisk: { size: '20Gi' },
        extra: { BlockDeviceMappings: [{ DeviceName: '/dev/sdf', Ebs: { VolumeSize: 500 } }] },
      },
      { 'BlockDeviceMapping.1.Ebs.VolumeSize': '20', 'BlockDeviceMapping.2.Ebs.DeleteOnTermination': 'true' },
    ],
    [
      { extra: { MetadataOptions: { HttpPutResponseHopLimit: 2 } } },
      { 'MetadataOptions.HttpPutResponseHopLimit': '2', 'MetadataOptions.HttpTokens': 'required' },
    ],
  ])('carries %j', async (machine, expected) => {
    const { driver, sent } = await openAws({ machine: { ...machine } });
    await driver.launch();
    expect(sent()).toMatchObject(expected);
  });

  it('overrules an image that would keep its volume, and reads the image once', async () => {
    const { driver, ec2, model } = await openAws({ machine: { image: AMI.keepsVolume } });
    const instances = [...(await driver.launch()), ...(await driver.launch())];
    await driver.removeAll(instances.map(({ ref }) => ref));
    expect(ec2.leftovers?.()).toEqual([]);
    expect(model.callCount('other')).toBe(1);
  });

  it('needs to read the image only for a root disk', async () => {
    const { driver, ec2 } = await openAws({ machine: { rootDisk: { size: '20Gi' } } });
    ec2.denied.add('DescribeImages');
    expect(await driver.send(driver.prepare(driver.spec()))).toMatchObject({ shortfall: { kind: 'auth' } });
    await driver.launch(
      driver.spec(1, {
        machine: { ...driver.harness.machine, settings: { image: AMI.linux, subnets: ['subnet-0a'] } },
      }),
    );
  });

  it('passes Windows user data on as it is', async () => {
    const { driver, model } = await openAws({ machine: { image: AMI.windows } });
    const userData = '<powershell>\r\nWrite-Output "é"\r\n</powershell>';
    await driver.launch(driver.spec(1, { os: 'windows', userData }));
    expect(model.all[0]?.userData.toString()).toBe(userData);
  });
});

describe('a launch that goes wrong', () => {
  it.each<[object, string, string, RegExp]>([
    [{ image: 'ami-0ffffffffffffffff' }, 'invalid', 'InvalidAMIID.NotFound', /`image`/],
    [{ subnets: ['subnet-0f'] }, 'invalid', 'InvalidSubnetID.NotFound', /`subnets`/],
    [{ type: 'c7g.large' }, 'invalid', 'InvalidParameterValue', /muster doctor/],
    [{ type: 'p4d.24xlarge' }, 'capacity', 'Unsupported', /zone/],
  ])('is refused with a remedy for %j', async (machine, kind, code, remedy) => {
    const { driver } = await openAws({ machine: { ...machine } });
    const shortfall = { kind, code, advice: { remedy: expect.stringMatching(remedy) } };
    expect(await driver.send(driver.prepare(driver.spec()))).toMatchObject({ instances: [], shortfall });
  });

  it('is unknown when its key was used for another request', async () => {
    const { driver, model } = await openAws();
    const spec = driver.spec();
    await driver.launch(spec);
    const outcome = await driver.send(driver.prepare({ ...spec, userData: 'changed' }));
    expect(outcome).toMatchObject({ kind: 'unknown', error: { code: 'IdempotentParameterMismatch' } });
    expect(model.liveCount()).toBe(1);
  });

  it('is settled by a repeat when it was partial and its reply was lost', async () => {
    const { driver, model } = await openAws();
    const request = driver.prepare(driver.spec(5));
    model.setStock(2);
    model.faults.add({ kind: 'lost-reply', on: 'launch' });
    await driver.send(request);
    model.setStock(10);
    expect(await driver.lookUp(request)).toMatchObject({ kind: 'unknown', instances: { length: 2 } });
    expect(await driver.send(request)).toMatchObject({ instances: { length: 2 }, shortfall: { kind: 'capacity' } });
    expect(model.peak()).toBe(2);
  });

  it("is throttled beyond EC2's documented buckets, which are the adapter's own", async () => {
    const clock = { now: () => 0, elapsed: () => 0, after: () => () => {} };
    const { driver, model } = await openAws({}, { clock, rateLimits: true });
    const { launch, instances } = driver.harness.machine.provisioner.rateLimits;
    const throttled = { shortfall: { kind: 'throttled' } };
    await driver.launch(driver.spec((instances?.burst ?? 0) - 2));
    expect(await driver.send(driver.prepare(driver.spec(3)))).toMatchObject(throttled);
    await driver.launch(driver.spec(1));
    model.setStock(0);
    for (let sent = 3; sent < (launch?.burst ?? 0); sent++) await driver.send(driver.prepare(driver.spec(5)));
    expect(await driver.send(driver.prepare(driver.spec(1)))).toMatchObject(throttled);
  });
});

describe('the configuration', () => {
  it.each<[object, RegExp]>([
    [{ pool: { bootstrap: { attestation: 'required' } } }, /identityCertificates/],
    [{ machine: { accelerators: [{ type: 't4', count: 1 }] } }, /come with the instance type/],
    [{ machine: { market: 'spot', reservation: 'cr-01' } }, /reservation.*spot machine/],
    [{ machine: { publicAddress: true, networkInterfaces: [{}, {}] } }, /several interfaces/],
    [{ machine: { networkInterfaces: [{ type: 'efa-only' }] } }, /primary/],
    [{ machine: { tags: { 'aws:team': 'x' } } }, /does not start with aws:/],
    [{ machine: { extra: { MaxCount: 9 } } }, /MaxCount/],
    [{ machine: { extra: { cpuOptions: {} } } }, /CpuOptions/],
    [{ machine: { image: 'resolve:ssm:/nodes/image', rootDisk: { size: '20Gi' } } }, /rootDisk\.device/],
    [{ provisioner: { subnets: ['us-east-1a'] } }, /starts with subnet-/],
  ])('refuses %j', async (overrides, message) => {
    await expect(connect(aws, await startEc2(), overrides)).rejects.toThrow(message);
  });
});
