import type { ApiContext } from '../api/context.js';
import type { HttpPlugin } from '../api/http/server.js';
import type { ConfigExtension } from '../config/extension.js';
import type { Config } from '../config/types.js';
import type { Reconciler } from '../runtime/loop.js';
import type { LeasedHost } from '../service/host.js';
import type { Operation } from '../service/operations/declare.js';

export interface Integration {
  /** Run by one replica at a time, under a lease of their own. They read the current configuration on each pass. */
  reconcilers?(host: LeasedHost): Reconciler[];
  /** Opens a port of its own on every replica, if it is in use when the service starts. */
  listen?(context: ApiContext): Promise<{ close(): Promise<void> } | undefined>;
}

/** What Muster knows about an outside caller without loading its code. */
export interface IntegrationDefinition extends ConfigExtension {
  /** HTTP routes. They exist whether or not it is in use, since a reload may change that. */
  routes?: HttpPlugin;
  /** Those of its routes that take an API token and JSON, by name, for the OpenAPI document. */
  operations?: Record<string, Operation>;
  load(): Promise<Integration>;
}

export function isInUse({ key }: IntegrationDefinition, config: Config): boolean {
  return config.integrations.has(key) || [...config.pools.values()].some((pool) => pool.integrations.has(key));
}
