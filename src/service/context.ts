import type { ConfigSource } from '../config/faults.js';
import type { Config, Pool } from '../config/types.js';
import type { Core } from '../fleet/core.js';
import type { Tx } from '../ledger/ledger.js';
import { findNode } from '../ledger/nodes.js';
import type { Node } from '../ledger/schema.js';
import type { Db } from '../ledger/sql.js';
import { MusterError } from '../model/errors.js';
import type { Caller } from './muster.js';
import type { Input, OperationName, Output } from './operations/index.js';

export interface Context {
  core: Core;
  caller: Caller;
  /** Reads the configuration file again. */
  readConfig(): Promise<ConfigSource>;
  recentLogs(): string[];
}

export type Handler<N extends OperationName> = (context: Context, input: Input<N>) => Promise<Output<N>>;
export type Handlers = { [N in OperationName]: Handler<N> };

export function reading<T>({ core }: Context, fn: (db: Db, config: Config) => Promise<T>): Promise<T> {
  return core.ledger.read(async (db) => fn(db, (await core.configs.current(db)).config));
}

/** The configuration is the newest in the ledger, as of this write. */
export function writing<T>({ core }: Context, fn: (tx: Tx, config: Config) => Promise<T>): Promise<T> {
  return core.ledger.write(async (tx) => fn(tx, (await core.configs.current(tx)).config));
}

export function mayUse(caller: Caller, pool: string): boolean {
  return caller.pools?.includes(pool) ?? true;
}

export function requireAccess(caller: Caller, pool: string): void {
  if (!mayUse(caller, pool))
    throw new MusterError('forbidden', `The token ${caller.name} may not use the pool ${pool}`);
}

export function requireEveryPool(caller: Caller): void {
  if (caller.pools)
    throw new MusterError('forbidden', `The token ${caller.name} is limited to some pools, and this concerns all`);
}

export function poolFor(caller: Caller, config: Config, name: string): Pool {
  const pool = config.pools.get(name);
  if (pool) {
    requireAccess(caller, name);
    return pool;
  }
  const known = [...config.pools.keys()].filter((other) => mayUse(caller, other));
  const hint = known.length ? ` The pools are: ${known.slice(0, 20).join(', ')}${known.length > 20 ? ', …' : ''}` : '';
  throw new MusterError('pool_not_found', `There is no pool ${JSON.stringify(name)}.${hint}`);
}

export function refusalToSize(caller: Caller, { name, owner }: Pool): MusterError | undefined {
  if (!owner || owner === caller.integration) return undefined;
  return new MusterError('pool_owned', `The pool ${name} is sized by ${owner} alone`);
}

export function requireOwner(caller: Caller, pool: Pool): void {
  const refusal = refusalToSize(caller, pool);
  if (refusal) throw refusal;
}

export async function nodeFor(caller: Caller, db: Db, id: string): Promise<Node> {
  const node = await findNode(db, id);
  if (!node) throw new MusterError('node_not_found', `No node has the id, name or instance id ${JSON.stringify(id)}`);
  requireAccess(caller, node.pool);
  return node;
}
