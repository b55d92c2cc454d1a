import { DescribeRouteTablesCommand, type Route, type Subnet } from '@aws-sdk/client-ec2';
import { failedCheck, ifAllowed, unchecked } from '../kit/probes.js';
import type { Call } from '../provider.js';
import type { Api } from './api.js';

const REMEDY = 'Route 0.0.0.0/0 through a NAT gateway, or through an internet gateway with `publicAddress: true`';

/** A subnet without a table of its own uses its VPC's main one. */
async function routesOf(api: Api, { SubnetId = '', VpcId = '' }: Subnet, call: Call): Promise<Route[] | undefined> {
  const find = async (filters: Record<string, string>): Promise<Route[] | undefined> => {
    const Filters = Object.entries(filters).map(([Name, value]) => ({ Name, Values: [value] }));
    const answer = api.send(call, 'read', (to) => api.ec2.send(new DescribeRouteTablesCommand({ Filters }), to));
    return (await ifAllowed(answer, 'ec2:DescribeRouteTables')).RouteTables?.[0]?.Routes;
  };
  return (await find({ 'association.subnet-id': SubnetId })) ?? find({ 'vpc-id': VpcId, 'association.main': 'true' });
}

function targetOf(route: Route): string | undefined {
  return route.NatGatewayId ?? route.TransitGatewayId ?? route.GatewayId ?? route.NetworkInterfaceId;
}

export async function checkWayOut(api: Api, subnet: Subnet, isPublic: boolean, call: Call): Promise<string> {
  const routes = await routesOf(api, subnet, call);
  if (!routes) throw unchecked("Its route table can't be seen, as in a subnet that another account shares");
  const out = routes.find((route) => route.DestinationCidrBlock === '0.0.0.0/0');
  if (!out) {
    if (routes.every((route) => route.GatewayId === 'local'))
      throw failedCheck('It has no route out of its VPC', REMEDY);
    throw unchecked('It has no default route for IPv4. Nodes reach only what its other routes lead to');
  }
  if (out.State === 'blackhole') throw failedCheck('Its default route leads to a gateway that is gone', REMEDY);
  if (out.GatewayId?.startsWith('igw-') && !isPublic) {
    throw failedCheck('Its way out is an internet gateway, and nodes get no public address', REMEDY);
  }
  return `through ${targetOf(out) ?? 'its default route'}`;
}
