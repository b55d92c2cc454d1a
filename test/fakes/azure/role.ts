import { quoted, readPermissions } from '../model/grants.js';
import { reject, type VmBody } from './shapes.js';

const { code, rows: table } = readPermissions('azure');
const document: { Actions: string[] } = JSON.parse(code);
const rows = new Map(table.map(([label = '', cell]) => [label, quoted(cell)]));

/** The row of the page's table that is assigned on the whole subscription. */
export const ON_SUBSCRIPTION = 'Sizes, `require`, `image: { os }` and `muster doctor`';

/** In a row, a name that ends in `/` is the start of the short names after it. */
function actionsOf(row: string) {
  let prefix = '';
  return (rows.get(row) ?? []).flatMap((name) => {
    if (!name.endsWith('/')) return name.startsWith('Microsoft.') ? name : prefix + name;
    prefix = name;
    return [];
  });
}

/** Resource Manager names an action by the types in a path, without the names between them. */
function actionOf(method: string, path: string) {
  if (path === 'resources') return 'Microsoft.Resources/subscriptions/resourceGroups/resources/read';
  const [, namespace, ...rest] = path.split('/');
  const verb = { GET: 'read', PUT: 'write', DELETE: 'delete', POST: 'action' }[method];
  return [namespace, ...rest.filter((_, index) => index % 2 === 0), verb].join('/');
}

/** What making a VM needs besides: its parts are written, and what it refers to is joined. */
function linkedActions({ identity, properties }: VmBody) {
  const interfaces = (properties.networkProfile?.networkInterfaceConfigurations ?? []).map((nic) => nic.properties);
  const isPublic = interfaces.some((nic) =>
    nic.ipConfigurations.some((ip) => ip.properties.publicIPAddressConfiguration),
  );
  return Object.entries({
    'Compute/disks/write': true,
    'Network/networkInterfaces/write': true,
    'Network/networkInterfaces/join/action': true,
    'Network/virtualNetworks/subnets/join/action': true,
    'Network/publicIPAddresses/write': isPublic,
    'Network/publicIPAddresses/join/action': isPublic,
    'Network/networkSecurityGroups/join/action': interfaces.some((nic) => nic.networkSecurityGroup),
    'ManagedIdentity/userAssignedIdentities/assign/action': identity?.userAssignedIdentities,
    'Compute/proximityPlacementGroups/write': properties.proximityPlacementGroup,
    'Compute/capacityReservationGroups/deploy/action': properties.capacityReservation,
  }).flatMap(([action, needed]) => (needed ? `Microsoft.${action}` : []));
}

/** Access control, for a caller who has what docs/clouds/azure.md says to assign. */
export class Role {
  /** The rows of the page's table that have been granted too. */
  readonly extras = new Set(rows.keys());
  /** Actions that have been left out. */
  readonly withheld = new Set<string>();

  /** `path` starts after the resource group, or without one after the subscription. */
  authorize(method: string, path: string, inGroup: boolean, body: Buffer) {
    const action = actionOf(method, path);
    const linked =
      action === 'Microsoft.Compute/virtualMachines/write' ? linkedActions(JSON.parse(body.toString())) : [];
    // A listing of the subscription shows what the caller may read, and an operation belongs to its resource.
    const byGroup = inGroup || /\/(virtualMachines|operations)\/read$/.test(action);
    const extras = [...this.extras].filter((row) => byGroup || row === ON_SUBSCRIPTION).flatMap(actionsOf);
    const granted = [...(byGroup ? document.Actions : []), ...extras].filter((each) => !this.withheld.has(each));
    const lacking = [action, ...linked].find((needed) => !granted.includes(needed));
    if (lacking) {
      const code = lacking === action ? 'AuthorizationFailed' : 'LinkedAuthorizationFailed';
      reject(403, code, `The client does not have authorization to perform action '${lacking}'.`);
    }
  }
}
