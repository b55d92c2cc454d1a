// All that an integration may see and do: orders, nodes, events, problems, and small records of its own.
import type { Caller } from '../access/scope.js';
import type { Secret } from '../config/secret.js';
import type { Config, Pool } from '../config/types.js';
import type { Active, Configs } from '../fleet/configs.js';
import { type Core, storable } from '../fleet/core.js';
import { type Lease, report } from '../fleet/lease.js';
import { Pauses } from '../fleet/pauses.js';
import { type PoolState, readPoolState } from '../fleet/pool-state.js';
import { strikeFor } from '../fleet/setbacks.js';
import { poolInForce } from '../fleet/timetables.js';
import { claimNames } from '../ledger/claims.js';
import { credentialNames, dropCredential } from '../ledger/credentials.js';
import { appendEvent, type EventQuery, listEvents, type NewEvent } from '../ledger/events.js';
import { instancesByProviderId, instancesOfNodes } from '../ledger/instances.js';
import type { Tx } from '../ledger/ledger.js';
import { getMeta } from '../ledger/meta.js';
import { liveNodesOfPool, nodeByName, nodesById } from '../ledger/nodes.js';
import { openOrders } from '../ledger/orders.js';
import { allProblems, type Problem, type ProblemText, setProblem } from '../ledger/problems.js';
import { records, type StoredRecord } from '../ledger/records.js';
import { revisionSource } from '../ledger/revisions.js';
import { type Db, EVERY_ROW } from '../ledger/sql.js';
import type { Scope } from '../model/caps.js';
import { MusterError } from '../model/errors.js';
import type { Instance } from '../model/instance.js';
import { groupBy } from '../model/lists.js';
import { isSpare, type Node } from '../model/node.js';
import type { HoldKind, Order } from '../model/order.js';
import { mayBeRelaunched, register } from '../nodes/boot.js';
import { changeNodes } from '../nodes/change.js';
import { addClaim, removeClaim } from '../nodes/claims.js';
import { type Credentials, giveCredentials, ownCredential } from '../nodes/credentials.js';
import { deleteNodes } from '../nodes/delete.js';
import { retire, undraining } from '../nodes/drain.js';
import type { Scale } from '../orders/admit.js';
import { type Demand, demands, nameOfSource, writeDemand } from '../orders/demand/store.js';
import { type Hold, setHold } from '../orders/standing.js';
import type { Cancel, Clock } from '../runtime/clock.js';
import type { Log } from '../runtime/log.js';
import { type DemandRequest, setDemand } from './handlers/demand.js';
import { sizeSteps } from './handlers/pools.js';
import { answerAll } from './handlers/scale.js';
import type { Output } from './operations/index.js';
import type { EventView, NodeView, PoolView, RequestView } from './operations/views.js';
import { presentEvent, presentNodes } from './present.js';

export type { Active } from '../fleet/configs.js';
export { admit, describeLimit, headroomOf } from '../fleet/gate.js';
export { poolObstacle } from '../fleet/obstacles.js';
export type { Pauses } from '../fleet/pauses.js';
export type { Option, PoolState } from '../fleet/pool-state.js';
export type { ProblemText } from '../ledger/problems.js';
export type { DemandTask } from '../orders/demand/store.js';

/** A node with its instance, if it has one. */
export type Member = Node & { instance?: Instance };

/** JSON values by key, which only their integration uses. One that has expired is still read until it is pruned. */
export interface Notes<T> {
  get(view: View, key: string): Promise<StoredRecord<T> | undefined>;
  list(view: View): Promise<StoredRecord<T>[]>;
  put(edit: Edit, key: string, value: T, expiresAt?: number): Promise<void>;
  delete(edit: Edit, key: string): Promise<void>;
}

const databases = new WeakMap<View, Db>();

export function notes<T>(kind: string): Notes<T> {
  const stored = records<T>(kind);
  const dbOf = (view: View): Db => databases.get(view) as Db;
  return {
    get: (view, key) => stored.get(dbOf(view), key),
    list: (view) => stored.list(dbOf(view)),
    put: (edit, key, value, expiresAt) => stored.put(dbOf(edit), key, value, expiresAt),
    delete: (edit, key) => stored.delete(dbOf(edit), key),
  };
}

/** The fleet as of one moment. */
export class View {
  readonly config: Config;

  constructor(
    protected readonly core: Core,
    private readonly db: Db,
    readonly active: Active,
    readonly now: number,
  ) {
    this.config = active.config;
    databases.set(this, db);
  }

  pool(pool: Pool): Promise<PoolState> {
    return readPoolState(this.db, this.config, pool, this.now);
  }

  pauses(): Promise<Pauses> {
    return Pauses.read(this.db);
  }

  problems(): Promise<Problem[]> {
    return allProblems(this.db);
  }

  /** Newest first within each pool. */
  async liveNodes(pools: Iterable<string> = this.config.pools.keys()): Promise<Member[]> {
    const lists: Node[][] = [];
    for (const pool of pools) lists.push(await liveNodesOfPool(this.db, { pool }));
    return this.#withInstances(lists.flat());
  }

  /** These two find ended nodes too, oldest first. */
  async nodesById(ids: readonly string[]): Promise<Member[]> {
    return this.#withInstances(await nodesById(this.db, ids));
  }

  async nodesByProviderId(lowercase: readonly string[]): Promise<Member[]> {
    return this.nodesById((await instancesByProviderId(this.db, lowercase)).flatMap(({ nodeId }) => nodeId ?? []));
  }

  /** The newest of that name, in one pool or in all. */
  nodeByName(name: string, pool?: string): Promise<Node | undefined> {
    return nodeByName(this.db, name, pool === undefined ? {} : { pools: [pool] });
  }

  claimsOn(nodes: readonly Node[]): Promise<Map<string, string[]>> {
    return claimNames(this.db, nodes);
  }

  /** The names of the credentials that these nodes have of their own, by id. A node with none is left out. */
  async credentialsOn(nodes: readonly Pick<Node, 'id'>[]): Promise<Map<string, string[]>> {
    const rows = await credentialNames(
      this.db,
      nodes.map(({ id }) => id),
    );
    return new Map([...groupBy(rows, ({ owner }) => owner)].map(([id, own]) => [id, own.map(({ name }) => name)]));
  }

  credential({ id }: Pick<Node, 'id'>, name: string): Promise<Secret | undefined> {
    return ownCredential(this.db, this.active, id, name);
  }

  /** Its instance may yet be deleted for a fallback, so it must not start work. */
  mayBeRelaunched(node: Node): Promise<boolean> {
    return mayBeRelaunched(this.db, node);
  }

  /** A pool's orders of this kind that have places, whatever their team. */
  holds(kind: HoldKind, pool: string): Promise<Order[]> {
    return openOrders(this.db, { pool, kind, least: 1, limit: EVERY_ROW });
  }

  present(nodes: readonly Node[]): Promise<NodeView[]> {
    return presentNodes(this.core, this.db, this.config, nodes);
  }

  async events(query: EventQuery): Promise<EventView[]> {
    return (await listEvents(this.db, query)).map(presentEvent);
  }

  /** A configuration as it was written. */
  async revision(revision: number): Promise<Record<string, unknown>> {
    return JSON.parse((await revisionSource(this.db, { revision }))[0]?.source ?? '{}');
  }

  ledgerId(): Promise<string | undefined> {
    return getMeta(this.db, 'ledgerId');
  }

  async #withInstances(nodes: readonly Node[]): Promise<Member[]> {
    const instances = await instancesOfNodes(
      this.db,
      nodes.flatMap(({ id, run }) => (run?.hasInstance ? id : [])),
    );
    return nodes.map((node) => Object.assign(node, { instance: instances.get(node.id) }));
  }
}

/** One write: all of it is committed, or none. A node that it changes must have been read in it. */
export class Edit extends View {
  constructor(
    core: Core,
    private readonly tx: Tx,
    active: Active,
  ) {
    super(core, tx, active, tx.now);
  }

  /** Only the gate's refusals are returned. The rest are thrown, and undo the write. */
  async scale(caller: Caller, input: Scale): Promise<RequestView | MusterError> {
    const [answer] = (await answerAll({ core: this.core, caller }, this.tx, this.config, [input])) as [
      RequestView | MusterError,
    ];
    if (answer instanceof MusterError && answer.details.limitedBy === undefined) throw answer;
    return answer;
  }

  /** A large change takes several writes. Call what this gives in one after another, until it has a result. */
  sizer(caller: Caller, pool: string, desired: number): (edit: Edit) => Promise<PoolView | undefined> {
    const step = sizeSteps({ core: this.core, caller }, { pool, desired });
    return (edit) => step(edit.tx, edit.config);
  }

  setHold(hold: Hold, actor?: string): Promise<void> {
    return setHold(this.tx, this.core.random, hold, actor);
  }

  /** An integration's demands, whatever their team. Its source is also its name as a caller. */
  private async demandsOf(name: string): Promise<Demand[]> {
    const all = (await demands.list(this.tx)).map(({ value }) => value);
    return all.filter(({ source, actor }) => nameOfSource(source) === name && actor === name);
  }

  /** Moves a demand's deadline toward `latest`, by at most its ttl, and leaves its list as it is. */
  async extendDemand(name: string, latest: number): Promise<void> {
    for (const demand of await this.demandsOf(name)) {
      const expiresAt = Math.min(this.now + demand.ttl, latest);
      if (expiresAt > demand.expiresAt) await writeDemand(this.tx, demand.source, { ...demand, expiresAt });
    }
    this.tx.wake('demand');
  }

  async endDemand(name: string): Promise<void> {
    for (const { source } of await this.demandsOf(name)) await writeDemand(this.tx, source, undefined);
    this.tx.wake('demand');
  }

  /** With `force`, they don't drain. */
  async deleteNodes(pool: Pool, nodes: readonly Node[], actor: string, force = false): Promise<void> {
    await deleteNodes(this.tx, await poolInForce(this.tx, this.config, pool), nodes, { actor, force });
  }

  /** Gives back the places of nodes that are no longer wanted. */
  async shrinkBy(pool: Pool, nodes: readonly Node[], actor: string): Promise<void> {
    await retire(
      this.tx,
      pool,
      nodes.map((node) => ({ node, reason: 'resized', actor, place: 'give back' })),
    );
  }

  /** Drains a node that is of no more use. Its order keeps the place, where another node can fill it. */
  async replace(pool: Pool, node: Node, actor: string, message: string): Promise<void> {
    await retire(this.tx, pool, [{ node, reason: 'deleted', message, actor, place: 'keep' }]);
  }

  /** Counts a node as lost soon after its launch, so that a pool which keeps losing them brakes. */
  bench(node: Node, why: string): Promise<void> {
    return strikeFor(this.tx, this.config, [node], 'loss', why);
  }

  async register(node: Node, actor: string): Promise<Node> {
    if (isSpare(node)) return node;
    return (await register(this.core, this.tx, [node], actor))[0] ?? node;
  }

  claim(node: Node, name: string): Promise<Node> {
    return addClaim(this.tx, node, name, {}, name);
  }

  release(node: Node, name: string): Promise<Node> {
    return removeClaim(this.tx, node, name, name);
  }

  /** Ends a drain, and gives the node no place: it is a surplus, and goes once it is idle again. */
  async endDrain(node: Node, actor: string): Promise<Node> {
    return (await changeNodes(this.tx, [undraining(node, actor)]))[0] ?? node;
  }

  /**
   * Stores credentials for this node alone, under names that the integration `mints` for its pool. They are given at
   * its join, and erased when it ends. False if it is already being deleted: revoke them where they were minted.
   */
  giveCredentials({ id }: Pick<Node, 'id'>, credentials: Credentials): Promise<boolean> {
    return giveCredentials(this.core, this.tx, this.active, id, credentials);
  }

  /** A node that has joined keeps its copy. One that has not waits until they are minted again. */
  async revokeCredentials({ id }: Pick<Node, 'id'>, names: readonly string[]): Promise<void> {
    for (const name of names) await dropCredential(this.tx, { owner: id, name });
  }

  log(event: NewEvent): Promise<void> {
    return appendEvent(this.tx, event);
  }

  setProblem(scope: Scope, code: string, text: ProblemText | undefined): Promise<void> {
    return setProblem(this.tx, scope, code, text);
  }

  /** Once this is committed, runs the loops that have the topic `integration:KEY`, on whichever replica. */
  wake(key: string): void {
    this.tx.wake(`integration:${key}`);
  }

  afterCommit(task: () => void): void {
    this.tx.afterCommit(task);
  }
}

export interface Host {
  clock: Clock;
  log: Log;
  configs: Pick<Configs, 'latest' | 'lastGood' | 'scrub' | 'remember'>;
  /** Makes text from outside fit to store. */
  storable(text: string): string;
  read<T>(fn: (view: View) => T | Promise<T>): Promise<T>;
  write<T>(fn: (edit: Edit) => Promise<T>): Promise<T>;
  setDemand(caller: Caller, request: DemandRequest): Promise<Output<'putDemand'>>;
  /** Called after each commit that has events. */
  onEvents(listener: () => void): Cancel;
}

/** For an integration's loops, which one replica runs at a time. `write` fails if another has taken the lease. */
export interface LeasedHost extends Host, Pick<Lease, 'signal' | 'wake'> {
  /** Raises or clears a problem, and writes only if that changes something. */
  report(scope: Scope, code: string, text: ProblemText | undefined): Promise<void>;
  /** For tidying up after the integration has left the configuration, and so has no lease. */
  withoutLease(): LeasedHost;
}

export function createHost(core: Core, write: Lease['write'] = (fn) => core.ledger.write(fn)): Host {
  const { ledger, configs, clock, log } = core;
  return {
    clock,
    log,
    configs,
    storable: (text) => storable(core, text),
    read: (fn) => ledger.read(async (db) => fn(new View(core, db, await configs.current(db), clock.now()))),
    write: (fn) => write(async (tx) => fn(new Edit(core, tx, await configs.current(tx)))),
    setDemand: (caller, request) => setDemand(core, caller, request),
    onEvents: (listener) => ledger.onWake((topics) => topics.has('events') && listener()),
  };
}

export function hostUnder(lease: Lease): LeasedHost {
  const { core, signal, wake } = lease;
  return {
    ...createHost(core, lease.write),
    signal,
    wake,
    report: (scope, code, text) => report(lease, scope, code, text),
    withoutLease: () => hostUnder({ ...lease, write: (fn) => core.ledger.write(fn) }),
  };
}
