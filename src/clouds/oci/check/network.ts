import type { models } from 'oci-core';
import { failedCheck, ifAllowed, unchecked } from '../../kit/probes.js';
import type { Call } from '../../provider.js';
import type { OciApi } from '../api.js';
import type { OciSettings } from '../definition.js';

async function getSubnet(api: OciApi, subnetId: string, call: Call): Promise<models.Subnet> {
  return (await api.send(call, 'read', ({ network }) => network.getSubnet({ subnetId }))).subnet;
}

export async function checkSubnet(api: OciApi, settings: OciSettings, call: Call): Promise<string> {
  const subnet = await getSubnet(api, settings.subnet, call);
  await api.send(call, 'read', ({ network }) => network.listPrivateIps({ subnetId: settings.subnet, limit: 1 }));
  if (settings.publicAddress && subnet.prohibitPublicIpOnVnic) {
    throw failedCheck('The subnet is private', 'Remove publicAddress, or use a public subnet');
  }
  if (subnet.availabilityDomain && settings.availabilityDomains.some((each) => each !== subnet.availabilityDomain)) {
    throw failedCheck(`The subnet is only in ${subnet.availabilityDomain}`, 'Use a regional subnet');
  }
  return `has the range ${subnet.cidrBlock}`;
}

export async function checkWayOut(api: OciApi, { subnet, publicAddress }: OciSettings, call: Call): Promise<string> {
  const { routeTableId: rtId } = await getSubnet(api, subnet, call).catch(() => {
    throw unchecked("The subnet can't be read");
  });
  const answer = api.send(call, 'read', ({ network }) => network.getRouteTable({ rtId }));
  const { routeRules } = (await ifAllowed(answer, 'inspect route-tables')).routeTable;
  const rule = routeRules.find(({ destination, cidrBlock }) => (destination ?? cidrBlock) === '0.0.0.0/0');
  const target = rule?.networkEntityId.split('.')[1];
  if (target === 'natgateway') return 'through a NAT gateway';
  if (target === 'internetgateway' && publicAddress) return 'through an internet gateway';
  if (target && target !== 'internetgateway') {
    throw unchecked(`Muster can't see where the default route leads after ${rule?.networkEntityId}`);
  }
  throw failedCheck(
    target ? 'The default route is an internet gateway, and nodes get no public address' : 'There is no default route',
    'Route 0.0.0.0/0 to a NAT gateway. Ignore this if Muster and all that nodes download are within reach',
  );
}
