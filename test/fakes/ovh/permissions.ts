import { Grants, quoted, readPermissions } from '../model/grants.js';

const ACTIONS: Record<string, string> = { GET: 'get', POST: 'create', DELETE: 'delete' };

/** A row's calls, for a consumer key, and its IAM actions, for a service account. */
function grantsIn([, calls, actions]: string[]) {
  return [...quoted(calls), ...quoted(actions)];
}

export function documentedGrants(cloud: 'ovh' | 'ovh-mks') {
  const { rows } = readPermissions(cloud);
  const base = rows.filter(([label]) => label === 'Always').flatMap(grantsIn);
  return new Grants(base, Object.fromEntries(rows.map((row) => [row[0], grantsIn(row)])));
}

/** For a route such as `GET /kube/ID/nodepool/*`. An action is named after the route, without its ids. */
export function neededFor(route: string, serviceAccount: boolean) {
  const [method = '', path = ''] = route.replace(/\/kube\/[^/]+/, '/kube/KUBE').split(' ');
  if (serviceAccount) return `${path.replace(/\/(\*|KUBE)/g, '').slice(1)}/${ACTIONS[method]}`;
  return `${method} ${path}`;
}
