import { describe, expect, it } from 'vitest';
import { aws } from '../../src/clouds/aws/definition.js';
import { classify } from '../../src/clouds/aws/errors.js';
import { connect, drive, failureOf } from '../contract/suite.js';
import { makeIdentitySigner } from '../fakes/ec2/identity.js';
import { openAws } from '../fakes/ec2/open.js';
import { AMI, startEc2 } from '../fakes/ec2.js';

const HOUR_MS = 3_600_000;

describe.each(['describe', 'remove'] as const)('%s, when it finds none of the instances', (method) => {
  const ref = 'i-0ffffffffffffffff';
  const open = async (subnets: string[]) => {
    const { driver, ec2 } = await openAws({ provisioner: { subnets } });
    return { ec2, ask: async () => (await driver.provider[method]([ref], driver.call)).get(ref) };
  };

  it("does not call them absent with another account's credentials", async () => {
    const { ask } = await open(['subnet-0e', 'subnet-0f']);
    await expect(ask()).rejects.toMatchObject({ kind: 'auth', code: 'OtherAccount' });
  });

  it('calls them absent while one subnet is left, or if it may not look at subnets', async () => {
    expect(await (await open(['subnet-0f', 'subnet-0a'])).ask()).toBe('absent');
    const { ec2, ask } = await open(['subnet-0f']);
    ec2.denied.add('DescribeSubnets');
    expect(await ask()).toBe('absent');
  });
});

describe('removal', () => {
  it('sets a protected instance aside, and removes its neighbours', async () => {
    const { driver, ec2, model } = await openAws();
    const refs = (await driver.launch(driver.spec(20))).map(({ ref }) => ref);
    const guarded = refs[7] as string;
    ec2.protectedIds.add(guarded);
    const answers = await driver.provider.remove([...refs, 'not-an-id'], driver.call);
    expect(answers.get(guarded)).toMatchObject({ code: 'OperationNotPermitted' });
    expect(answers.get('not-an-id')).toMatchObject({ kind: 'invalid' });
    expect(model.live().map(({ id }) => id)).toEqual([guarded]);
    expect(model.callCount('remove')).toBe(3);
  });

  it('terminates once, however long the wait, and even when it cannot look first', async () => {
    const { driver, model } = await openAws({}, { deleteMs: HOUR_MS });
    const [{ ref }] = await driver.launch();
    model.faults.add({ kind: 'fail', on: 'describe' });
    for (let round = 0; round < 3; round++) await driver.provider.remove([ref], driver.call);
    expect(model.get(ref)?.state).toBe('going');
    expect(model.callCount('remove')).toBe(1);
  });

  it('reports a denial for an instance that exists, but not for one that does not', async () => {
    const { driver, ec2 } = await openAws();
    const [{ ref }] = await driver.launch();
    ec2.denied.add('TerminateInstances');
    const answers = await driver.provider.remove([ref, 'i-0ffffffffffffffff'], driver.call);
    expect([...answers.values()]).toMatchObject([{ kind: 'auth' }, 'absent']);
  });

  it('asks about more ids than one filter holds', async () => {
    const { driver, model } = await openAws();
    await driver.removeAll((await driver.launch(driver.spec(250))).map(({ ref }) => ref));
    expect([model.liveCount(), model.callCount('remove')]).toEqual([0, 1]);
  });
});

describe('an instance that EC2 ended', () => {
  it.each([
    ['Client.UserInitiatedShutdown', { error: undefined, preempted: undefined }],
    ['Server.SpotInstanceTermination', { error: undefined, preempted: true }],
    ['Server.InsufficientInstanceCapacity', { error: { kind: 'capacity' } }],
    ['Client.VolumeLimitExceeded', { error: { kind: 'quota' } }],
    ['Client.InvalidKMSKey.InvalidState', { error: { kind: 'invalid' } }],
  ])('tells of %s', async (reason, expected) => {
    const { driver, model } = await openAws();
    const [{ ref }] = await driver.launch();
    model.remove(ref, reason);
    expect(await driver.describe(ref)).toMatchObject({ state: 'gone', ...expected });
  });
});

describe('the catalog', () => {
  it('gives sizes, and the price for each market and system', async () => {
    const { driver } = await openAws();
    const { machine } = driver.harness;
    const windows = { ...machine, settings: { ...machine.settings, image: AMI.windows } };
    const machines = [machine, { ...machine, market: 'spot' as const }, windows];
    const others = ['p4d.24xlarge', 'c7g.large'].map((type) => ({ ...machine, type }));
    expect(await driver.specs([...machines, ...others])).toMatchObject([
      { cpu: 2, memory: 4096, gpu: 0, disk: 8192, arch: 'amd64', costPerHour: 0.085 },
      { costPerHour: 0.034 },
      { costPerHour: 0.177, disk: 30_720 },
      { cpu: 96, gpu: 8 },
      { arch: 'arm64' },
    ]);
  });

  it('caches prices, does without them, and keeps the last through a failure', async () => {
    let now = 0;
    const { driver, model } = await openAws({ clock: { now: () => now, elapsed: () => now, after: () => () => {} } });
    const offerAt = async (hours: number) => {
      now = hours * HOUR_MS;
      return (await driver.specs())?.[0];
    };
    model.faults.add({ kind: 'auth', on: 'price' });
    expect(await offerAt(0)).toMatchObject({ cpu: 2, costPerHour: undefined });
    await offerAt(1);
    await offerAt(2);
    // The price list is asked again after its refusal, and spot prices each time.
    expect([model.callCount('price'), model.callCount('catalog')]).toEqual([2 + 3, 1]);
    model.faults.add({ kind: 'fail', on: 'price' });
    expect(await offerAt(26)).toMatchObject({ costPerHour: 0.085 });
    expect(model.faults.fired.fail).toBe(1);
  });
});

describe('attestation', () => {
  async function attester(certificates: string) {
    const ec2 = await startEc2();
    const target = { ...ec2, env: { ...ec2.env, CERTIFICATES: certificates } };
    const driver = await drive(
      await connect(aws, target, { provisioner: { identityCertificates: [{ env: 'CERTIFICATES' }] } }),
    );
    return (proof: string) => driver.provider.attest?.(proof, { id: 'i-01', ref: 'i-01', launch: 'l' }, driver.call);
  }

  it("takes only the instance's own document, signed by a listed certificate", async () => {
    const [old, signer, stranger] = await Promise.all([
      makeIdentitySigner(),
      makeIdentitySigner(),
      makeIdentitySigner(),
    ]);
    const attest = await attester(`${old.certificate}\n${signer.certificate}`);
    const own = signer.identify('i-01');
    await expect(attest(own.proof)).resolves.toBeUndefined();
    const sibling = signer.identify('i-02');
    for (const [proof, message] of [
      [sibling.proof, /not that of i-01/],
      [signer.identify('i-01', 'eu-west-1').proof, /another region/],
      [stranger.identify('i-01').proof, /signed/],
      [`${own.proof.split('.')[0]}.${sibling.signature}`, /signed/],
      [`${own.proof}.more`, /not an identity document/],
      ['', /not an identity document/],
    ] as const) {
      expect(await failureOf(attest(proof))).toMatchObject({ kind: 'auth', message: expect.stringMatching(message) });
    }
  });

  it('names a file that holds no certificate', async () => {
    const attest = await attester('-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----');
    expect((await failureOf(attest('e30=.AAAA'))).message).toMatch(/CERTIFICATES holds no RSA certificate/);
  });
});

describe('checks', () => {
  it.each<[object, RegExp, RegExp]>([
    [{ image: 'ami-0ffffffffffffffff' }, /^image/, /`image`/],
    [{ subnets: ['subnet-0a', 'subnet-0f'] }, /^zones/, /`subnets`/],
    [{ type: 'p4d.24xlarge', subnets: ['subnet-0a'] }, /^zones/, /us-east-1b/],
    [{ type: 'c7g.large' }, /^fit/, /architecture/],
    [{ image: 'resolve:ssm:/images/arm' }, /^fit/, /architecture/],
    [{ image: 'resolve:ssm:/images/none' }, /^image/, /parameter/],
    [{ rootDisk: { size: '4Gi' } }, /^fit/, /rootDisk.size/],
    [{ rootDisk: { type: 'io2' } }, /^fit/, /rootDisk.iops/],
    [{ rootDisk: { type: 'gp2', throughput: 250 } }, /^fit/, /gp3/],
    [{ rootDisk: { size: '20Gi', device: '/dev/sda1' } }, /^fit/, /rootDisk.device/],
  ])('find the fault in %j', async (machine, name, remedy) => {
    const { driver } = await openAws({ machine: { ...machine } });
    const checks = await driver.provider.check?.([driver.harness.machine], driver.call);
    expect(checks?.find(({ ok }) => !ok)).toMatchObject({
      name: expect.stringMatching(name),
      remedy: expect.stringMatching(remedy),
    });
  });

  it('find a wrong key', async () => {
    const ec2 = await startEc2();
    const driver = await drive(
      await connect(aws, { ...ec2, env: { ...ec2.env, FAKE_EC2_SECRET: 'a-mistyped-secret' } }),
    );
    expect(await driver.provider.check?.([], driver.call)).toMatchObject([{ name: 'credentials', ok: false }]);
  });
});

it('reads the console of a type that has no live output', async () => {
  const { driver } = await openAws({ machine: { type: 'm4.large' } });
  const [{ ref }] = await driver.launch();
  expect(await driver.provider.console?.(ref, driver.call)).toContain(`Booting ${ref}`);
});

it('keeps what AWS quotes of a request out of an error', () => {
  const quoting = new Error('Value (c2VjcmV0) is invalid.\n\nThe Canonical String was x-amz-security-token:abc');
  expect(classify(quoting, 0, ['c2VjcmV0']).message).toBe('Value (********) is invalid.');
});
