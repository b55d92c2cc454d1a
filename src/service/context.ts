import { type Caller, maySee, requireAccess } from '../access/scope.js';
import type { ConfigSource } from '../config/faults.js';
import type { Config } from '../config/types.js';
import type { Core } from '../fleet/core.js';
import { instancesById } from '../ledger/instances.js';
import type { Tx } from '../ledger/ledger.js';
import { nodeById, nodeByName, nodesById } from '../ledger/nodes.js';
import type { Db } from '../ledger/sql.js';
import { MusterError } from '../model/errors.js';
import type { Node } from '../model/node.js';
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

export function reading<T>(
  { core }: Context,
  fn: (db: Db, config: Config) => Promise<T>,
  { isScan = false } = {},
): Promise<T> {
  return core.ledger[isScan ? 'scan' : 'read'](async (db) => fn(db, (await core.configs.current(db)).config));
}

/** The configuration is the newest in the ledger, as of this write. */
export function writing<T>({ core }: Context, fn: (tx: Tx, config: Config) => Promise<T>): Promise<T> {
  return core.ledger.write(async (tx) => fn(tx, (await core.configs.current(tx)).config));
}

async function findNode(db: Db, key: string, caller: Caller): Promise<Node | undefined> {
  const byId = await nodeById(db, key);
  if (byId && maySee(caller, byId)) return byId;
  const instances = await instancesById(db, [key]);
  const holders = await nodesById(
    db,
    instances.flatMap(({ nodeId }) => nodeId ?? []),
  );
  return holders.findLast((node) => maySee(caller, node)) ?? nodeByName(db, key, caller);
}

/** By id, instance id or name. The caller's own pools come first, so that no name in another can hide its node. */
export async function nodeFor(caller: Caller, db: Db, id: string): Promise<Node> {
  const node =
    (await findNode(db, id, caller)) ?? (caller.pools && (await findNode(db, id, { ...caller, pools: undefined })));
  if (!node) throw new MusterError('node_not_found', `No node has the id, name or instance id ${JSON.stringify(id)}`);
  requireAccess(caller, node.pool);
  return node;
}
