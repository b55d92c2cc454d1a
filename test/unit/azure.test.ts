import { describe, expect, it } from 'vitest';
import { azure } from '../../src/clouds/azure/definition.js';
import { classify } from '../../src/clouds/azure/errors.js';
import { systemClock } from '../../src/runtime/clock.js';
import { connect, drive, failureOf, type Overrides } from '../contract/suite.js';
import { armError, GROUP_ID, IMAGES, SUBSCRIPTION } from '../fakes/azure/shapes.js';
import { SERVICE_PRINCIPAL, startAzure } from '../fakes/azure.js';

const HOUR = 3_600_000;
const WINDOWS = { provisioner: { image: `${IMAGES[1]}:latest` }, pool: { os: 'windows' } };

async function start(overrides: Overrides = {}) {
  const time = { ahead: 0 };
  const clock = { ...systemClock, now: () => Date.now() + time.ahead };
  const fake = await startAzure({ clock });
  const driver = await drive(await connect(azure, fake, { clock, ...overrides }));
  const onlyVm = () => [...fake.machines.vms.values()][0];
  return { fake, driver, time, onlyVm, machine: driver.harness.machine };
}

describe('launching', () => {
  it('resumes an operation from its handle, at the pace that Azure asks for', async () => {
    const { fake, driver, time } = await start();
    fake.model.behaviour.bootMs = HOUR;
    const request = driver.prepare(driver.spec());
    const first = await driver.send(request);
    await driver.restart();
    expect(await driver.provider.follow(request, first.handle, driver.call)).toEqual({
      ...first,
      retryAfterMs: 10_000,
    });
    expect(fake.model.callCount('poll')).toBe(1);
    time.ahead = HOUR;
    const [{ id, address, name }] = fake.model.all;
    const providerId = `azure:///subscriptions/${SUBSCRIPTION}/resourceGroups/muster-nodes/providers/Microsoft.Compute/virtualMachines/${name}`;
    expect((await driver.follow(request, first)).instances).toMatchObject([{ id, address, providerId }]);
    expect(await driver.list()).toMatchObject([{ id, address, providerId, state: 'running' }]);
  });

  it('asks the VM when Azure has forgotten the operation', async () => {
    const { fake, driver } = await start();
    fake.quirks.forgetsOperations = true;
    expect(await driver.launch()).toMatchObject([{ state: 'running' }]);
  });

  it('does not call a repeat refused when only its look-up is', async () => {
    const { fake, driver } = await start();
    const request = driver.prepare(driver.spec());
    await driver.attempt(request);
    fake.model.faults.add({ kind: 'throttle', on: 'describe' });
    expect((await driver.send(request)).kind).toBe('unknown');
  });

  it('sweeps the parts of a failed VM that has vanished', async () => {
    const { fake, driver, onlyVm } = await start({
      provisioner: { publicAddress: true, zones: [2] },
      machine: { extra: { storageProfile: { dataDisks: [{ lun: 0, createOption: 'Empty', diskSizeGB: 64 }] } } },
    });
    fake.model.setStock(0);
    const request = driver.prepare(driver.spec());
    const first = await driver.send(request);
    const error = { kind: 'capacity', code: 'ZonalAllocationFailed' };
    expect(await driver.list()).toMatchObject([{ state: 'failed', zone: '2', error }]);
    fake.machines.delete(onlyVm());
    const { instances } = await driver.follow(request, first);
    expect(instances).toMatchObject([{ id: onlyVm().vmId, state: 'failed', error }]);
    expect(fake.leftovers()).toHaveLength(4);
    await driver.removeAll([instances[0].ref]);
    expect(fake.leftovers()).toEqual([]);
  });

  it('sends VM settings, HPC keys and extra, and every part goes with the VM by itself', async () => {
    const { fake, driver, onlyVm } = await start({
      provisioner: {
        identity: 'workers',
        securityGroups: ['nodes'],
        publicAddress: true,
        rootDisk: { size: '100G', type: 'Premium_LRS' },
      },
      machine: {
        placement: 'close',
        reservation: 'booked',
        networkInterfaces: [{ accelerated: true }, { subnet: 'hpc/storage' }],
        extra: { storageProfile: { dataDisks: [{ lun: 0, createOption: 'Empty', diskSizeGB: 64 }] } },
      },
    });
    const [{ id }] = await driver.launch();
    const named = (path: string) => ({ id: `${GROUP_ID}/providers/Microsoft.${path}` });
    const networkSecurityGroup = named('Network/networkSecurityGroups/nodes');
    const subnet = named('Network/virtualNetworks/hpc/subnets/storage');
    expect(onlyVm().body).toMatchObject({
      identity: { userAssignedIdentities: { [named('ManagedIdentity/userAssignedIdentities/workers').id]: {} } },
      properties: {
        proximityPlacementGroup: named('Compute/proximityPlacementGroups/close'),
        capacityReservation: { capacityReservationGroup: named('Compute/capacityReservationGroups/booked') },
        storageProfile: { osDisk: { diskSizeGB: 94, managedDisk: { storageAccountType: 'Premium_LRS' } } },
        networkProfile: {
          networkInterfaceConfigurations: [
            { properties: { enableAcceleratedNetworking: true, networkSecurityGroup } },
            { properties: { ipConfigurations: [{ properties: { subnet } }] } },
          ],
        },
      },
    });
    expect(fake.machines.parts()).toHaveLength(5);
    fake.model.remove(id);
    expect(fake.leftovers()).toEqual([]);
  });

  it('has a spot VM deleted on eviction, not deallocated', async () => {
    const { fake, driver, onlyVm } = await start({ machine: { market: 'spot' } });
    const [{ id, ref }] = await driver.launch();
    expect(onlyVm().body.properties).toMatchObject({ evictionPolicy: 'Delete', billingProfile: { maxPrice: -1 } });
    fake.model.behaviour.deleteMs = HOUR;
    fake.model.preempt(id);
    expect(await driver.describe(ref)).toMatchObject({ state: 'going', preempted: true });
  });
});

describe('observing', () => {
  it('keeps a VM running that Azure marks as Failed after an update, or that has lost its tags', async () => {
    const { driver, onlyVm } = await start();
    const [{ id, ref }] = await driver.launch();
    onlyVm().updateFailed = true;
    expect(await driver.list()).toMatchObject([{ state: 'running' }]);
    onlyVm().body.tags = {};
    expect(await driver.describe(ref)).toMatchObject({ id, state: 'running' });
  });

  it('leaves out the VMs of another region in the same group', async () => {
    const { driver, onlyVm } = await start();
    await driver.launch();
    onlyVm().body.location = 'northeurope';
    expect(await driver.list()).toEqual([]);
  });

  it('does not take a wrong subscription for a deleted VM', async () => {
    const { driver } = await start({ provisioner: { subscription: 'other' } });
    expect(await failureOf(driver.describe('group/vm'))).toMatchObject({ code: 'SubscriptionNotFound' });
  });

  it('calls no other address than its endpoint, whatever links say', async () => {
    const [{ fake, driver }, other] = [await start(), await start()];
    fake.quirks.linkOrigin = other.fake.provisioner.endpoint;
    fake.model.behaviour.pageSize = 1;
    const [{ ref }] = await driver.launchMany(2);
    expect(await driver.list()).toHaveLength(2);
    expect(await failureOf(driver.provider.console(ref, driver.call))).toMatchObject({ code: 'OtherAddress' });
    expect(other.fake.requests).toEqual([]);
  });
});

describe('Windows', () => {
  it('adds the extension that runs custom data once the VM is up, after a crash too, and only once', async () => {
    const { fake, driver, time, onlyVm } = await start(WINDOWS);
    fake.model.behaviour.bootMs = HOUR;
    fake.model.faults.add({ kind: 'lost-reply', on: 'launch' });
    const request = driver.prepare(driver.spec());
    await driver.send(request);
    await driver.restart();
    expect((await driver.provider.follow(request, undefined, driver.call)).kind).toBe('working');
    time.ahead = HOUR;
    fake.quirks.extensionReply = armError(429, 'TooManyRequests', 'Later.');
    expect((await driver.provider.follow(request, {}, driver.call)).kind).toBe('working');
    expect(await driver.list()).toMatchObject([{ state: 'running', nodeId: 'none' }]);
    fake.quirks.extensionReply = undefined;
    expect((await driver.lookUp(request)).instances).toMatchObject([{ state: 'running' }]);
    expect((await driver.list())[0].nodeId).toBeUndefined();
    const [extension] = onlyVm().extensions.values();
    expect(extension.properties.protectedSettings.commandToExecute).toContain('CustomData.bin');
    fake.quirks.extensionReply = armError(403, 'AuthorizationFailed', 'It was sent again.');
    expect((await driver.lookUp(request)).instances).toMatchObject([{ state: 'running' }]);
    expect(fake.model.all[0].userData.toString()).toBe(driver.userData);
  });

  it('adds the extension though the operation may not be read', async () => {
    const { fake, driver, onlyVm } = await start(WINDOWS);
    fake.model.faults.add({ kind: 'auth', on: 'poll', probability: 1 });
    expect(await driver.launch()).toMatchObject([{ state: 'running' }]);
    expect(onlyVm().extensions.size).toBe(1);
  });

  it('lets a listing settle a VM that will never get its extension', async () => {
    const { fake, driver } = await start(WINDOWS);
    fake.model.setStock(0);
    await driver.send(driver.prepare(driver.spec()));
    expect((await driver.list()).map(({ state, nodeId }) => [state, nodeId])).toEqual([['failed', undefined]]);
  });

  it('reports a VM as failed, not as refused, when its extension is forbidden', async () => {
    const { fake, driver } = await start(WINDOWS);
    fake.quirks.extensionReply = armError(403, 'AuthorizationFailed', 'No extensions/write.');
    expect(await driver.launch()).toMatchObject([{ state: 'failed', error: { kind: 'auth' } }]);
  });

  it('makes a password that the launch alone does not give away', async () => {
    const { driver } = await start(WINDOWS);
    const spec = driver.spec();
    const password = (of = spec) => driver.prepare(of).vm.osProfile.adminPassword;
    const first = password();
    expect(password(driver.spec())).not.toBe(first);
    await driver.restart();
    expect(password()).not.toBe(first);
  });
});

describe('signing in', () => {
  it('gets one token from the endpoint, and another when Azure refuses it', async () => {
    const { fake, driver } = await start({ provisioner: { auth: SERVICE_PRINCIPAL } });
    await Promise.all([driver.launch(), driver.list()]);
    expect(fake.signIn.issued).toBe(1);
    fake.signIn.tokens.clear();
    expect((await failureOf(driver.list())).kind).toBe('auth');
    expect(await driver.list()).toHaveLength(1);
  });

  it('names a wrong secret as the cause', async () => {
    const auth = { ...SERVICE_PRINCIPAL, clientSecret: { env: 'AZURE_FAKE_TOKEN' } };
    const { driver } = await start({ provisioner: { auth } });
    const { shortfall } = await driver.send(driver.prepare(driver.spec()));
    expect(shortfall).toMatchObject({ kind: 'auth', message: expect.stringContaining('AADSTS7000215') });
  });

  it("does not try the SDK's usual chain behind an endpoint", async () => {
    const { driver } = await start({ provisioner: { auth: undefined } });
    expect(await failureOf(driver.list())).toMatchObject({ kind: 'auth', code: 'NoCredentials' });
  });
});

describe('the catalog', () => {
  it('gives usable CPUs, MiB, GPUs and the price of the right row', async () => {
    const { driver, machine } = await start();
    const windows = { ...machine.settings, ...WINDOWS.provisioner };
    const types = ['Standard_E8-2s_v5', 'Standard_B1ls', 'Standard_D4ps_v5', 'Standard_NC24ads_A100_v4'];
    const changes = [{}, { market: 'spot' }, { settings: windows }, ...types.map((type) => ({ type }))];
    const machines = changes.map((change) => ({ ...machine, ...change }));
    expect(await driver.specs(machines)).toMatchObject([
      { cpu: 2, memory: 8192, gpu: 0, arch: 'amd64', costPerHour: 0.115 },
      { costPerHour: 0.018 },
      { costPerHour: 0.207 },
      { cpu: 2 },
      { memory: 512 },
      { arch: 'arm64' },
      { gpu: 1 },
    ]);
  });

  it('does without a price that fails, and keeps one for an hour', async () => {
    const { fake, driver, machine, time } = await start();
    const offer = async () => (await driver.specs([machine]))[0];
    fake.model.faults.add({ kind: 'fail', on: 'price' });
    expect(await offer()).toEqual({ cpu: 2, memory: 8192, gpu: 0, arch: 'amd64' });
    expect((await offer()).costPerHour).toBe(0.115);
    const calls = fake.model.calls.length;
    await offer();
    expect(fake.model.calls).toHaveLength(calls);
    time.ahead = HOUR;
    await offer();
    expect(fake.model.calls.length).toBeGreaterThan(calls);
  });
});

it('checks image, subnet, key and zone, each with a remedy', async () => {
  const provisioner = { image: 'No:such:image:latest', subnet: 'hpc/none', sshPublicKey: 'ssh-dss AA', zones: [1, 3] };
  const { driver, machine } = await start({ provisioner, machine: { type: 'Standard_NC24ads_A100_v4' } });
  const rest = (await driver.provider.check([machine], driver.call)).filter(({ ok }) => !ok);
  const failed = (detail: RegExp) => ({ ok: false, detail: expect.stringMatching(detail), remedy: expect.any(String) });
  expect(rest).toMatchObject([/no image/, /no subnet/, /public key/, /in zone 3$/].map(failed));
});

it.each([
  [409, { code: 'SkuNotAvailable' }, 'capacity'],
  [undefined, { code: 'OverconstrainedZonalAllocationRequest' }, 'capacity'],
  [undefined, { code: 'DeploymentFailed', details: [{ code: 'SubnetIsFull' }] }, 'capacity'],
  [409, { code: 'OperationNotAllowed', message: 'exceeding approved LowPriorityCores quota' }, 'quota'],
  [400, { code: 'PublicIPCountLimitReached' }, 'quota'],
  [429, { code: 'OperationNotAllowed', message: 'quota' }, 'throttled'],
  [403, { code: 'RequestDisallowedByPolicy' }, 'auth'],
  [404, { code: 'PlatformImageNotFound' }, 'invalid'],
  [409, { code: 'OperationNotAllowed', message: 'The VM is being deleted' }, 'unknown'],
  [409, { code: 'OperationNotAllowed', message: 'The specified disk size 8 GB is smaller' }, 'invalid'],
  [undefined, { code: 'NotSupported' }, 'invalid'],
  [409, { code: 'SomethingNew' }, 'invalid'],
  [422, { code: 'SomethingNew' }, 'invalid'],
  [409, { code: 'Conflict' }, 'unknown'],
  [408, {}, 'unknown'],
  [503, { code: 'AllocationFailed' }, 'unknown'],
  [undefined, { code: 'OSProvisioningTimedOut' }, 'unknown'],
  [502, {}, 'unknown'],
])('classifies %s %j as %s', (status, body, kind) => {
  expect(classify(body, status).kind).toBe(kind);
});

it.each([
  [{ accelerators: [{ type: 'a100' }] }, /accelerators.*N series/],
  [{ market: 'spot', reservation: 'booked' }, /reservation.*spot machine/],
  [{ tags: { 'a/b': 'c' } }, /tags.*512 characters/],
  [{ tags: { 'Muster-Cluster': 'other' } }, /Muster-Cluster/],
  [{ image: 'ubuntu' }, /image.*PUBLISHER/],
  [{ adminUsername: 'admin' }, /adminUsername.*reserves/],
  [{ extra: { osProfile: { customData: 'x' } } }, /customData/],
  [{ extra: { evictionPolicy: 'Deallocate' } }, /evictionPolicy/],
])('refuses the machine %j', async (machine, message) => {
  await expect(start({ machine })).rejects.toThrow(message);
});
