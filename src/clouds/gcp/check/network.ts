import { collect } from '../../kit/calls.js';
import { failedCheck, ifAllowed, unchecked } from '../../kit/probes.js';
import type { Call } from '../../provider.js';
import type { GcpApi } from '../api.js';
import { regionOf } from '../request.js';
import type { Subnet } from '../sdk.js';
import { ifFound } from './machine.js';

async function getSubnet(api: GcpApi, path: string, call: Call): Promise<Subnet> {
  const [, project, , region, , subnetwork] = path.split('/');
  const answer = api.send(call, 'read', (options) => api.subnets.get({ project, region, subnetwork }, options));
  return (await ifAllowed(answer, 'compute.subnetworks.get'))[0];
}

export async function checkSubnet(api: GcpApi, path: string, zone: string, call: Call): Promise<string> {
  const region = path.split('/')[3];
  if (region !== regionOf(zone)) {
    throw failedCheck(`The subnet is in ${region}, and ${zone} is not`, "List only zones of the subnet's region");
  }
  return `has the range ${(await getSubnet(api, path, call)).ipCidrRange}`;
}

/** For VMs without a public address. */
export async function checkWayOut(api: GcpApi, path: string, call: Call): Promise<string> {
  const [, project, , region] = path.split('/');
  const { network } = await ifFound(getSubnet(api, path, call), 'subnet');
  const ours = <T extends { network?: string | null }>(all: T[]): T[] => all.filter((each) => each.network === network);

  const routerPages = api.pages(call, (pageToken, to) => api.routers.list({ project, region, pageToken }, to));
  const routers = ours(await ifAllowed(collect(routerPages), 'compute.routers.list'));
  const nat = routers
    .flatMap(({ nats }) => nats ?? [])
    .filter(({ type }) => type !== 'PRIVATE')
    .find(
      ({ sourceSubnetworkIpRangesToNat: ranges, subnetworks }) =>
        String(ranges).startsWith('ALL_SUBNETWORKS') || subnetworks?.some(({ name }) => name?.endsWith(path)),
    );
  if (nat) return `through the Cloud NAT gateway ${nat.name}`;

  const routePages = api.pages(call, (pageToken, to) => api.routes.list({ project, pageToken }, to));
  const routes = ours(await ifAllowed(collect(routePages), 'compute.routes.list'));
  const own = routes.find(({ destRange, nextHopGateway }) => destRange === '0.0.0.0/0' && !nextHopGateway);
  if (own) throw unchecked(`There is no Cloud NAT, and Muster can't see where the route ${own.name} leads`);
  if (routers.some(({ bgpPeers }) => bgpPeers?.length)) {
    throw unchecked("There is no Cloud NAT, and Muster can't see the routes that come by BGP");
  }
  throw failedCheck(
    'Nodes get no public address, and the subnet has no Cloud NAT, so they reach only their own network',
    'Add Cloud NAT or set publicAddress. Ignore this if Muster and all that nodes download are within reach',
  );
}
