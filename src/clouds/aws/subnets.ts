import { DescribeSubnetsCommand, type Filter, type Subnet } from '@aws-sdk/client-ec2';
import { CloudError } from '../errors.js';
import { collect } from '../kit/calls.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';
import type { AwsSettings } from './settings.js';

type Subnets = AwsSettings['subnets'];

function filtersOf(subnets: Subnets): Filter[] {
  if (subnets === 'default') return [{ Name: 'default-for-az', Values: ['true'] }];
  if (Array.isArray(subnets)) return [{ Name: 'subnet-id', Values: subnets }];
  return Object.entries(subnets.tags).map(([key, value]) => ({ Name: `tag:${key}`, Values: [value] }));
}

/** In the order of their zones. Asking through filters, a subnet that is missing fails no other. */
export async function findSubnets(api: Api, subnets: Subnets, call: Call): Promise<Subnet[]> {
  const Filters = filtersOf(subnets);
  const pages = api.pages(call, (NextToken, to) =>
    api.ec2.send(new DescribeSubnetsCommand({ Filters, NextToken }), to),
  );
  const place = ({ AvailabilityZone, SubnetId }: Subnet): string => `${AvailabilityZone} ${SubnetId}`;
  return (await collect(pages)).flatMap(({ Subnets = [] }) => Subnets).sort((a, b) => (place(a) < place(b) ? -1 : 1));
}

/** For `default` and tags, which must find some subnets, and of one VPC. */
export async function resolveSubnets(api: Api, subnets: Subnets, call: Call): Promise<Subnet[]> {
  const found = await findSubnets(api, subnets, call);
  const vpcs = new Set(found.map(({ VpcId }) => VpcId));
  if (vpcs.size === 1) return found;
  const remedy = 'Correct `subnets`, or list their ids';
  if (vpcs.size) {
    const message = `The subnets with these tags are in several VPCs: ${[...vpcs].join(', ')}`;
    throw new CloudError('invalid', 'SeveralVpcs', message, { remedy });
  }
  const message =
    subnets === 'default' ? 'The region has no default subnets' : 'No subnet has all the tags in `subnets`';
  throw new CloudError('invalid', 'NoSubnets', message, { remedy });
}
