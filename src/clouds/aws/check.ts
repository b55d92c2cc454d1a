import {
  DescribeInstancesCommand,
  DescribeInstanceTypeOfferingsCommand,
  DescribeSubnetsCommand,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import type { Machine } from '../../config/types.js';
import { asCloudError } from '../errors.js';
import { type Probes, problem, runProbes } from '../kit/probes.js';
import { type Call, type Check, TAGS } from '../provider.js';
import type { Api } from './api.js';
import { identityKeys } from './attest.js';
import type { Images } from './images.js';
import { prepare } from './request.js';
import type { AwsSettings } from './settings.js';

async function credentials(api: Api, call: Call): Promise<string> {
  const Filters = [{ Name: `tag:${TAGS.cluster}`, Values: [api.context.cluster] }];
  await api.send(call, 'read', (to) => api.ec2.send(new DescribeInstancesCommand({ Filters, MaxResults: 5 }), to));
  return `may list instances in ${api.context.provisioner.settings.region}`;
}

/** One zone that sells the type is enough, since a launch falls back from the others. */
async function zones(api: Api, { type, settings }: Machine<AwsSettings>, call: Call): Promise<string> {
  const command = new DescribeSubnetsCommand({ SubnetIds: settings.subnets });
  const { Subnets = [] } = await api.send(call, 'read', (to) => api.ec2.send(command, to));
  const input = { LocationType: 'availability-zone' as const, Filters: [{ Name: 'instance-type', Values: [type] }] };
  const pages = api.pages(call, (NextToken, to) =>
    api.ec2.send(new DescribeInstanceTypeOfferingsCommand({ ...input, NextToken }), to),
  );
  const selling = new Set<string | undefined>();
  for await (const { InstanceTypeOfferings = [] } of pages) {
    for (const { Location } of InstanceTypeOfferings) selling.add(Location);
  }
  const usable = Subnets.filter((subnet) => selling.has(subnet.AvailabilityZone));
  if (!usable.length) {
    const remedy = selling.size
      ? `Add a subnet in ${[...selling].join(' or ')}`
      : 'Choose a type that the region sells';
    throw problem(`${type} is not sold in the zones of these subnets`, remedy);
  }
  const places = usable.map(
    (subnet) => `${subnet.AvailabilityZone} (${subnet.AvailableIpAddressCount} free addresses)`,
  );
  return `${type} is sold in ${places.join(', ')}`;
}

/** EC2 checks the very request that a launch would send, and the permission for it. */
async function dryRun(api: Api, images: Images, machine: Machine<AwsSettings>, call: Call): Promise<string> {
  const request = prepare({
    key: 'dry-run',
    owner: { cluster: api.context.cluster, ledger: 'dry-run', pool: 'dry-run', launch: 'dry-run' },
    nodes: [{ id: 'dry-run', name: 'dry-run' }],
    machine,
    os: 'linux',
    zone: machine.settings.subnets[0] ?? '',
    whole: true,
    userData: '#cloud-config\n',
  });
  const command = new RunInstancesCommand({ ...(await images.withDisks(request, call)), DryRun: true });
  await api
    .send(call, 'launch', (to) => api.ec2.send(command, to))
    .catch((error: unknown) => {
      if (asCloudError(error).code !== 'DryRunOperation') throw error;
    });
  return 'a dry run was accepted';
}

async function image(images: Images, id: string, call: Call): Promise<string> {
  const { Name = id, Architecture, State } = await images.read(id, call);
  if (State === 'available') return `${Name} (${Architecture})`;
  throw problem(`The image is ${State}`, 'Wait for it, or choose another image');
}

export function check(api: Api, images: Images, machines: Machine<AwsSettings>[], call: Call): Promise<Check[]> {
  const probes: Probes = new Map();
  probes.set('credentials', () => credentials(api, call));
  if (api.context.provisioner.settings.identityCertificates) {
    probes.set('identity certificates', async () => `${identityKeys(api.context).length} can be used`);
  }
  for (const { settings } of machines) {
    if (settings.image.startsWith('ami-'))
      probes.set(`image ${settings.image}`, () => image(images, settings.image, call));
  }
  for (const machine of machines) {
    probes.set(`zones of ${machine.key}`, () => zones(api, machine, call));
    probes.set(`launch of ${machine.key}`, () => dryRun(api, images, machine, call));
  }
  return runProbes(probes);
}
