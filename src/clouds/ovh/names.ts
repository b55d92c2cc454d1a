import type { Ownership } from '../provider.js';

/** The launch comes first, so that the 63 characters that become the host name are unique. No part holds a `_`. */
export function instanceName({ launch, ledger, cluster, pool }: Ownership): string {
  return ['muster', launch, ledger, cluster, pool].join('_');
}

/** Undefined unless the name is that of an instance of this cluster. */
export function readName(name: string, cluster: string): Ownership | undefined {
  const [, launch = '', ledger = '', named, pool = ''] =
    /^muster_([a-z0-9-]+)_([a-z0-9-]+)_([a-z0-9-]+)_([a-z0-9-]+)$/.exec(name) ?? [];
  return named === cluster ? { cluster, ledger, pool, launch } : undefined;
}
