import { describe, expect, it } from 'vitest';
import type { Overrides } from '../contract/suite.js';
import { NETWORK } from '../fakes/gcp/project.js';
import { ARM_IMAGE } from '../fakes/gcp/wire.js';
import { ARM_IMAGE as OCI_ARM_IMAGE, PUBLIC_SUBNET } from '../fakes/oci/wire.js';
import { type AdapterName, type FakeOf, startAdapter } from '../support/adapters.js';

type Verdict = 'passes' | 'fails' | 'is unchecked';
type Case<N extends AdapterName> = [
  what: string,
  check: string,
  verdict: Verdict,
  machine: Overrides['machine'],
  change?: (fake: FakeOf<N>) => unknown,
];

function describeDoctor<N extends AdapterName>(cloud: N, cases: Case<N>[]) {
  describe(`doctor on ${cloud}`, () => {
    it('leaves nothing but the launch itself unchecked in a sound account', async () => {
      const { checks } = await startAdapter(cloud);
      expect((await checks()).filter(({ ok, unchecked }) => !ok || unchecked)).toMatchObject([{ name: 'launching' }]);
    });

    it.for(cases)('with %s, "%s" %s', async ([, name, verdict, machine, change]) => {
      const { fake, checks } = await startAdapter(cloud, { machine });
      await change?.(fake);
      const all = await checks();
      const found = all.find((check) => check.name.startsWith(name));
      expect(found && (found.unchecked ? 'is unchecked' : found.ok ? 'passes' : 'fails')).toBe(verdict);
      expect(all.filter((check) => !check.ok && !(check.name.startsWith(name) && check.remedy))).toEqual([]);
    });
  });
}

const quota = (metric: string, figures: object) => (fake: FakeOf<'gcp'>) =>
  Object.assign(
    fake.project.quotas.find((each) => each.metric === metric),
    figures,
  );
const router = (fields: object) => (fake: FakeOf<'gcp'>) =>
  fake.project.routers.splice(0, 1, { network: NETWORK, ...fields });
const natFor = (subnet: string) => {
  const name = `https://www.googleapis.com/compute/v1/projects/muster-test/regions/us-central1/subnetworks/${subnet}`;
  return router({ nats: [{ sourceSubnetworkIpRangesToNat: 'LIST_OF_SUBNETWORKS', subnetworks: [{ name }] }] });
};
const t4 = (count: number) => ({ type: 'n1-standard-8', accelerators: [{ type: 'nvidia-tesla-t4', count }] });

describeDoctor('gcp', [
  ['an Arm image on x86', 'architecture', 'fails', { image: ARM_IMAGE }],
  ['an x86 image on Arm', 'architecture', 'fails', { type: 't2a-standard-2' }],
  ['an Arm image on Arm', 'architecture', 'passes', { type: 't2a-standard-2', image: ARM_IMAGE }],
  ['pd-balanced on N4', 'root disk', 'fails', { type: 'n4-standard-4', rootDisk: { type: 'pd-balanced' } }],
  ['Hyperdisk on N4', 'root disk', 'passes', { type: 'n4-standard-4', rootDisk: { type: 'hyperdisk-balanced' } }],
  ['Hyperdisk on N2', 'root disk', 'fails', { rootDisk: { type: 'hyperdisk-balanced' } }],
  ['a misspelt disk type', 'root disk', 'fails', { rootDisk: { type: 'pd-sdd' } }],
  ['a rare disk type', 'root disk', 'is unchecked', { rootDisk: { type: 'pd-extreme' } }],
  ['a disk smaller than the image', 'root disk', 'fails', { rootDisk: { size: '8Gi' } }],
  ['too many GPUs', 'accelerator', 'fails', t4(8)],
  ['a used-up CPU quota', 'quota', 'fails', {}, quota('N2_CPUS', { usage: 2998 })],
  ['no GPU quota', 'quota', 'fails', t4(1), quota('NVIDIA_T4_GPUS', { limit: 0 })],
  ['no quota for built-in GPUs', 'quota', 'fails', { type: 'a2-highgpu-2g' }, quota('NVIDIA_A100_GPUS', { limit: 1 })],
  ['spot under the standard quota', 'quota', 'passes', { market: 'spot' }],
  ['a small spot quota', 'quota', 'fails', { market: 'spot' }, quota('PREEMPTIBLE_CPUS', { limit: 2 })],
  ['a quota that is not reported', 'quota', 'is unchecked', { type: 'n4-standard-4' }],
  ['quotas that may not be read', 'quota', 'is unchecked', {}, ({ grants }) => grants.revoke('compute.regions.get')],
  ['no Cloud NAT', 'way out', 'fails', {}, router({})],
  ['Cloud NAT for another subnet', 'way out', 'fails', {}, natFor('rdma')],
  ['Cloud NAT for this subnet', 'way out', 'passes', {}, natFor('default')],
  ['routes by BGP', 'way out', 'is unchecked', {}, router({ bgpPeers: [{ name: 'office' }] })],
  ['a public address and no Cloud NAT', 'subnet', 'passes', { publicAddress: true }, router({})],
  ['no listing of operations', 'operations', 'fails', {}, ({ grants }) => grants.revoke('compute.zoneOperations.list')],
  ['no reading of operations', 'operations', 'fails', {}, ({ grants }) => grants.revoke('compute.zoneOperations.get')],
]);

const routeTo = (kind: string) => (fake: FakeOf<'oci'>) =>
  Object.assign(fake.tenancy.routeRules[0], { networkEntityId: `ocid1.${kind}.oc1.phx.a` });
const left = (available: object) => (fake: FakeOf<'oci'>) => Object.assign(fake.tenancy.available, available);

describeDoctor('oci', [
  ['an Arm image on x86', 'type', 'fails', { image: OCI_ARM_IMAGE }],
  ['a disk smaller than the image', 'root disk', 'fails', { rootDisk: { size: '50Gi' } }],
  ['too few cores left', 'quota', 'fails', { ocpus: 4 }, left({ 'standard-e4-core-count': 3 })],
  ['just enough cores left', 'quota', 'passes', { ocpus: 4 }, left({ 'standard-e4-core-count': 4 })],
  ['too little memory left', 'quota', 'fails', {}, left({ 'standard-e4-memory-count': 15 })],
  ['a shape without named limits', 'quota', 'is unchecked', { type: 'VM.GPU.A10.1' }],
  ['limits that may not be read', 'quota', 'is unchecked', {}, ({ grants }) => grants.only()],
  ['no default route', 'way out', 'fails', {}, ({ tenancy }) => tenancy.routeRules.pop()],
  ['an internet gateway and no public address', 'way out', 'fails', {}, routeTo('internetgateway')],
  ['both', 'way out', 'passes', { subnet: PUBLIC_SUBNET, publicAddress: true }, routeTo('internetgateway')],
  ['a route to another network', 'way out', 'is unchecked', {}, routeTo('drg')],
  ['no listing of work requests', 'work-requests', 'fails', {}, ({ grants }) => grants.revoke('WORKREQUEST_INSPECT')],
  ['no listing of interfaces', 'vnic-attachments', 'fails', {}, ({ grants }) => grants.revoke('VNIC_ATTACHMENT_READ')],
]);

const inside = { publicAddress: false, networkInterfaces: [{ network: 'backend' }] };

describeDoctor('ovh', [
  ['a Windows flavor', 'Ubuntu 24.04 on', 'fails', { type: 'win-b3-8' }],
  [
    'a disk smaller than the image',
    'Ubuntu 24.04 on',
    'fails',
    {},
    ({ lists }) => Object.assign(lists.image[0], { minDisk: 100 }),
  ],
  ['a used-up quota', 'quota', 'fails', {}, ({ lists }) => Object.assign(lists.flavor[0], { quota: 0 })],
  ['a gateway', 'way out', 'passes', inside],
  ['no gateway', 'way out', 'fails', inside, ({ lists }) => lists['region/*/gateway'].pop()],
  [
    'gateways that may not be read',
    'way out',
    'is unchecked',
    inside,
    ({ grants }) => grants.only('networkInterfaces'),
  ],
]);

describeDoctor('ovh-mks', [
  ['a used-up quota', 'quota', 'fails', {}, ({ quirks }) => Object.assign(quirks, { quota: 0 })],
  ['no listing of nodes', 'nodes', 'fails', {}, ({ grants }) => grants.revoke('GET /kube/KUBE/node')],
]);

it.each(['gcp', 'oci'] as const)('doctor on %s checks each of two machines that share a key', async (cloud) => {
  const { driver } = await startAdapter(cloud, { machine: { rootDisk: { size: '100Gi' } } });
  const { machine } = driver.harness;
  const tooSmall = { ...machine, settings: { ...machine.settings, rootDisk: { size: 1024 } } };
  const checks = await driver.provider.check([tooSmall, machine], driver.call);
  expect(checks.filter(({ ok }) => !ok)).toMatchObject([{ name: expect.stringContaining('root disk') }]);
});
