import type { Member, View } from '../../service/host.js';

const SCHEME = 'muster://';

/** Names a node before its launch, and is a kubelet's `--provider-id` where no cloud controller sets one. */
export function ownProviderId(node: Pick<Member, 'id'>): string {
  return SCHEME + node.id;
}

/**
 * One spelling of those that cloud controllers use. Azure's lowers the case of the resource group, OCI's may put a
 * scheme before the OCID, and OpenStack's may name the region.
 */
export function keyOf(providerId: string): string {
  return providerId
    .toLowerCase()
    .replace(/^oci:\/\//, '')
    .replace(/^openstack:\/\/[^/]*\//, 'openstack:///');
}

export function keysOf(node: Member): string[] {
  const providerId = node.instance?.providerId;
  return providerId ? [ownProviderId(node), keyOf(providerId)] : [ownProviderId(node)];
}

/** The newest ended node for each of these keys. */
export async function endedNodes(view: View, keys: readonly string[]): Promise<Map<string, Member>> {
  const ids = keys.flatMap((key) => (key.startsWith(SCHEME) ? key.slice(SCHEME.length) : []));
  const found = [...(await view.nodesById(ids)), ...(await view.nodesByProviderId(keys))];
  return indexByKey(found.filter(({ phase }) => phase === 'terminated'));
}

/** Of nodes that share a key, the last wins. A terminating node never hides a newer one on the same host. */
export function indexByKey(nodes: readonly Member[]): Map<string, Member> {
  const ordered = nodes.toSorted((a, b) => Number(b.phase === 'terminating') - Number(a.phase === 'terminating'));
  return new Map(ordered.flatMap((node) => keysOf(node).map((key) => [key, node] as const)));
}
