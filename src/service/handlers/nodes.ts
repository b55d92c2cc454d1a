import { poolFor, requireNoTeam } from '../../access/scope.js';
import { asCloudError } from '../../clouds/errors.js';
import type { Config, Pool } from '../../config/types.js';
import { isOverBudget } from '../../fleet/budgets.js';
import { readDestruction } from '../../fleet/destruction.js';
import { poolInForce } from '../../fleet/timetables.js';
import { claimsOf } from '../../ledger/claims.js';
import { changeInstances, instancesOfNodes } from '../../ledger/instances.js';
import type { Tx } from '../../ledger/ledger.js';
import { fromRow } from '../../ledger/node-rows.js';
import { listNodeRows, type NodeQuery, nodeByName } from '../../ledger/nodes.js';
import { annotationSizes } from '../../ledger/requests.js';
import type { Row } from '../../ledger/schema.js';
import type { Db } from '../../ledger/sql.js';
import { MusterError } from '../../model/errors.js';
import { isServing, isSpare, type Node, reasonOf, stateOf } from '../../model/node.js';
import { parseDuration, parseSize } from '../../model/units.js';
import { mayBeRelaunched, register } from '../../nodes/boot.js';
import { changeNode } from '../../nodes/change.js';
import { addClaim, removeClaim, watcherOf } from '../../nodes/claims.js';
import { maskerOf } from '../../nodes/credentials.js';
import { deleteNodes, hasPassedFrom } from '../../nodes/delete.js';
import { cordon, isReplaceable, registerInDrain, undrain } from '../../nodes/drain.js';
import { resize } from '../../orders/size.js';
import { type Context, type Handlers, nodeFor, reading, writing } from '../context.js';
import { LIMITS } from '../operations/declare.js';
import type { Input, Output } from '../operations/index.js';
import type { NodeView } from '../operations/views.js';
import { DEFAULT_PAGE_SIZE, readCursor, toPage } from '../paging.js';
import { presentNodes, presentOne } from '../present.js';
import { pageOfEvents } from './audit.js';

const MAX_CLAIMS = 1000;

function refuse(node: Node, rule: string): MusterError {
  const state = stateOf(node);
  return new MusterError('wrong_state', `${node.name} is ${state}, and ${rule}`, { state });
}

/** A node that has ended may be of a pool that no longer exists, so `change` gets the pool on demand. */
function changing(
  context: Context,
  id: string,
  change: (tx: Tx, node: Node, pool: () => Pool) => Promise<Node>,
): Promise<NodeView> {
  return writing(context, async (tx, config) => {
    const node = await nodeFor(context.caller, tx, id);
    return presentOne(
      context.core,
      tx,
      config,
      await change(tx, node, () => poolFor(context.caller, config, node.pool)),
    );
  });
}

/** Why a caller that tidies up after its request must leave this node alone, if it must. */
async function whyNotTheirs({ caller }: Context, tx: Tx, node: Node): Promise<string | undefined> {
  if (caller.role === 'admin' || !(await hasPassedFrom(tx, node, caller.name))) return undefined;
  return `has passed from a request of ${caller.name} to an order of ${node.requester}`;
}

/** An integration that has minted a node's credentials keeps its claim until it has revoked them. */
function requireCallersClaim(node: Node, pool: () => Pool, claim: string): void {
  if (node.phase === 'terminated' || !pool().minted || claim !== watcherOf(pool())) return;
  const message = `Only Muster sets and releases the claim ${claim}. To end ${node.name} without waiting for it, delete it with --force`;
  throw new MusterError('invalid_argument', message);
}

/** Each node in an answer has a copy of its order's annotations, so a page ends early where those are large. */
async function fittingRows(db: Db, rows: readonly Row<'nodes'>[], pageSize: number): Promise<number> {
  const orders = [...new Set(rows.filter(({ orderKind }) => orderKind === 'scale').map(({ orderId }) => orderId))];
  const sizes = new Map((await annotationSizes(db, orders)).map(({ id, size }) => [id, size ?? 0]));
  let total = 0;
  const over = rows.findIndex(({ orderId }) => {
    total += sizes.get(orderId) ?? 0;
    return total > LIMITS.pageAnnotationText;
  });
  return over < 0 ? pageSize : Math.min(pageSize, Math.max(1, over));
}

/** An index gives the live nodes by age. Any other list may have to go through every node that there has been. */
function needsScan({ state, search, lostWithin, orderBy = 'createdAt' }: Input<'listNodes'>): boolean {
  return !!(state || search || lostWithin) || !orderBy.startsWith('createdAt');
}

async function pageOfNodes(
  context: Context,
  db: Db,
  config: Config,
  input: Input<'listNodes'>,
): Promise<Output<'listNodes'>> {
  const { pool, state, search, lostWithin, pageSize = DEFAULT_PAGE_SIZE, pageToken } = input;
  const { orderBy = lostWithin ? 'endedAt desc' : 'createdAt desc' } = input;
  const [field, direction = 'asc'] = orderBy.split(' ') as [
    NodeQuery['orderBy'] | 'createdAt',
    NodeQuery['direction']?,
  ];
  const column = field === 'createdAt' ? undefined : field;
  const order = `nodes ${field} ${direction}`;
  const pools = pool === undefined ? context.caller.pools : [poolFor(context.caller, config, pool).name];
  const after = readCursor(pageToken, order);
  const rows = await listNodeRows(db, {
    pools,
    team: context.caller.team,
    state,
    search,
    lostSince: lostWithin ? context.core.clock.now() - (parseDuration(lostWithin) ?? 0) : undefined,
    orderBy: column,
    direction,
    after,
    limit: pageSize + 1,
  });
  const page = toPage(rows, await fittingRows(db, rows, pageSize), order, (row) => ({
    seq: row.seq,
    value: column && String(row[column]),
  }));
  return {
    nodes: await presentNodes(context.core, db, config, page.rows.map(fromRow)),
    nextPageToken: page.nextPageToken,
  };
}

export const nodeHandlers = {
  listNodes: (context, input) =>
    reading(context, (db, config) => pageOfNodes(context, db, config, input), { isScan: needsScan(input) }),

  getNode: (context, { id }) =>
    reading(context, async (db, config) => presentOne(context.core, db, config, await nodeFor(context.caller, db, id))),

  listNodeEvents: (context, { id, ...page }) =>
    reading(context, async (db) => {
      const node = await nodeFor(context.caller, db, id);
      return pageOfEvents(
        db,
        {
          conditions: [{ field: 'nodeId', operator: '=', value: node.id }],
          team: context.caller.team,
          direction: 'desc',
        },
        page,
      );
    }),

  registerNode: (context, { id }) =>
    changing(context, id, async (tx, node) => {
      if (node.phase === 'leaving') return registerInDrain(tx, node);
      if (stateOf(node) === 'registered' || stateOf(node) === 'draining') return node;
      if (isServing(node) && isSpare(node))
        throw refuse(node, 'is a spare, which registers once an order has taken it');
      if (stateOf(node) !== 'pending') throw refuse(node, "can't register any more");
      if (node.phase === 'waiting') throw refuse(node, 'has not been launched yet');
      if (node.phase !== 'booting' || (await mayBeRelaunched(tx, node))) {
        throw new MusterError('retry_later', `The cloud has not yet confirmed the launch of ${node.name}`);
      }
      return (await register(context.core, tx, [node], context.caller.name))[0] ?? node;
    }),

  deleteNode: (context, { id, force, replace }) =>
    writing(context, async (tx, config) => {
      const { caller, core } = context;
      const node = await nodeFor(caller, tx, id);
      const pool = config.pools.get(node.pool);
      if (!pool || (replace && node.phase === 'terminated')) return presentOne(core, tx, config, node);
      // As for a node that has ended, this is no error: the caller is rid of it either way.
      const passed = replace ? undefined : await whyNotTheirs(context, tx, node);
      if (passed)
        return { ...(await presentOne(core, tx, config, node)), message: `It ${passed}, so nothing was deleted` };
      if (replace && !isReplaceable(pool, node)) {
        throw new MusterError(
          'invalid_argument',
          `${node.name} can't be replaced: it is named, is in a gang, has begun its job, or is in a pool that has an owner`,
        );
      }
      const [deleted = node] = await deleteNodes(tx, await poolInForce(tx, config, pool), [node], {
        actor: caller.name,
        force,
        replace,
      });
      if (replace) await resize(tx, core.random, config, pool);
      return presentOne(core, tx, config, deleted);
    }),

  drainNode: (context, { id }) =>
    changing(context, id, async (tx, node, pool) => {
      if (stateOf(node) === 'draining') return node;
      if (stateOf(node) !== 'registered') throw refuse(node, 'only a registered node can be drained');
      const passed = await whyNotTheirs(context, tx, node);
      if (passed) throw refuse(node, passed);
      return cordon(tx, pool(), node, context.caller.name);
    }),

  undrainNode: (context, { id }) =>
    changing(context, id, async (tx, node) => {
      const { config } = await context.core.configs.current(tx);
      if (stateOf(node) === 'registered') return node;
      if (stateOf(node) !== 'draining') throw refuse(node, 'only a draining node can be undrained');
      if (node.phase === 'kept' || node.run?.agent.boot === 'failed') throw refuse(node, 'its boot failed');
      if (node.run?.agent.job === 'ended') throw refuse(node, 'its job has ended');
      if (reasonOf(node) === 'preempted') throw refuse(node, 'the cloud is taking it away');
      if (await isOverBudget(tx, config, node.team, tx.now)) throw refuse(node, 'its budget is spent');
      if (await readDestruction(tx)) throw refuse(node, 'no node stays until `muster resume`');
      const newest = await nodeByName(tx, node.name);
      if (newest?.id !== node.id) throw new MusterError('name_taken', `A newer node has the name ${node.name}`);
      return undrain(tx, node, context.caller.name);
    }),

  claimNode: (context, { id, claim, ttl = '', cpu, memory = '', gpu, duration = '', movable }) =>
    changing(context, id, async (tx, node, pool) => {
      requireCallersClaim(node, pool, claim);
      const claims = node.run?.claims ?? 0;
      // Work that was placed before the drain began must be able to keep its claim alive.
      const held = claims > 0 && (await claimsOf(tx, { nodeId: node.id })).some(({ name }) => name === claim);
      if (stateOf(node) !== 'registered' && !held) throw refuse(node, 'only a registered node takes new claims');
      if (!held && claims >= MAX_CLAIMS)
        throw new MusterError('too_large', `A node takes at most ${MAX_CLAIMS} claims`);
      const terms = {
        ttl: parseDuration(ttl),
        cpu,
        memory: parseSize(memory),
        gpu,
        duration: parseDuration(duration),
        movable,
      };
      return addClaim(tx, node, claim, terms, context.caller.name);
    }),

  releaseClaim: (context, { id, claim }) =>
    changing(context, id, (tx, node, pool) => {
      requireCallersClaim(node, pool, claim);
      return removeClaim(tx, node, claim, context.caller.name);
    }),

  forgetNode: (context, { id }) =>
    changing(context, id, async (tx, node) => {
      // A team may not do this: it could stop its own charges, and free its slot, while the instance still runs.
      requireNoTeam(context.caller);
      if (node.phase === 'terminated') return node;
      if (node.phase !== 'terminating') throw refuse(node, 'only a terminating node can be forgotten. Delete it first');
      const { name: actor } = context.caller;
      const message = `${actor} freed the slot of ${node.name} without the cloud's word`;
      const instances = [...(await instancesOfNodes(tx, [node.id])).values()];
      await changeInstances(
        tx,
        instances.map((instance) => ({ instance, event: { type: 'gone' } })),
      );
      return changeNode(
        tx,
        node,
        { type: 'end', reason: 'forgotten', message },
        { type: 'node.forgotten', actor, message },
      );
    }),

  async getConsole(context, { id }) {
    const { core } = context;
    const {
      name,
      provisioner: at,
      phase,
      ref,
      mask,
    } = await reading(context, async (db) => {
      const node = await nodeFor(context.caller, db, id);
      const mask = await maskerOf(db, await core.configs.current(db), node);
      return { ...node, mask, ref: (await instancesOfNodes(db, [node.id])).get(node.id)?.ref };
    });
    const active = core.configs.latest;
    const provisioner = active.config.provisioners.get(at);
    if (ref === undefined || !provisioner)
      throw new MusterError('wrong_state', `${name} has no instance${phase === 'terminated' ? '' : ' yet'}`);
    const output = await core.clouds
      .get(active, provisioner)
      .call('console', async (provider, call) => provider.console?.(ref, call))
      .catch((error: unknown) => {
        throw new MusterError(
          'cloud_error',
          core.configs.scrub(`The console of ${name} can't be read: ${asCloudError(error).message}`),
        );
      });
    if (output === undefined)
      throw new MusterError('unsupported', `The cloud ${provisioner.cloud.name} offers no console to read`);
    return { output: core.configs.scrub(mask(output)) };
  },
} satisfies Partial<Handlers>;
