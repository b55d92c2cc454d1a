import { asCloudError } from '../../clouds/errors.js';
import type { Pool } from '../../config/types.js';
import { addClaim, removeClaim } from '../../fleet/busy.js';
import { register, undrain } from '../../fleet/lifecycle.js';
import { Pauses } from '../../fleet/pauses.js';
import { adjustRequested, isReplaceable, markTerminated, retire, startDraining } from '../../fleet/retire.js';
import { resize } from '../../fleet/sizing.js';
import { claimsOf } from '../../ledger/claims.js';
import { mayBeRelaunched } from '../../ledger/gangs.js';
import type { Tx } from '../../ledger/ledger.js';
import { listNodes, type NodeQuery, nodeByName } from '../../ledger/nodes.js';
import type { Node } from '../../ledger/schema.js';
import { MusterError } from '../../model/errors.js';
import { parseDuration } from '../../model/units.js';
import { type Context, type Handlers, nodeFor, poolFor, reading, writing } from '../context.js';
import type { NodeView } from '../operations/views.js';
import { DEFAULT_PAGE_SIZE, readCursor, toPage } from '../paging.js';
import { presentNodes, presentOne } from '../present.js';
import { pageOfEvents } from './audit.js';

const MAX_CLAIMS = 1000;

function refuse(node: Node, rule: string): MusterError {
  return new MusterError('wrong_state', `${node.name} is ${node.state}, and ${rule}`, { state: node.state });
}

/** A node that has ended may be of a pool that no longer exists, so `change` gets the pool on demand. */
function changing(
  context: Context,
  id: string,
  change: (tx: Tx, node: Node, pool: () => Pool) => Promise<Node>,
): Promise<NodeView> {
  return writing(context, async (tx, config) => {
    const node = await nodeFor(context.caller, tx, id);
    return presentOne(tx, await change(tx, node, () => poolFor(context.caller, config, node.pool)));
  });
}

export const nodeHandlers = {
  listNodes: (context, { pool, state, search, orderBy = 'createdAt desc', pageSize = DEFAULT_PAGE_SIZE, pageToken }) =>
    reading(context, async (db, config) => {
      const [field, direction = 'asc'] = orderBy.split(' ') as [
        NodeQuery['orderBy'] | 'createdAt',
        NodeQuery['direction']?,
      ];
      const column = field === 'createdAt' ? undefined : field;
      const order = `nodes ${field} ${direction}`;
      const pools = pool === undefined ? context.caller.pools : [poolFor(context.caller, config, pool).name];
      const after = readCursor(pageToken, order);
      const rows = await listNodes(db, {
        pools,
        state,
        search,
        orderBy: column,
        direction,
        after,
        limit: pageSize + 1,
      });
      const page = toPage(rows, pageSize, order, (row) => ({ seq: row.seq, value: column && row[column] }));
      return { nodes: await presentNodes(db, page.rows), nextPageToken: page.nextPageToken };
    }),

  getNode: (context, { id }) => reading(context, async (db) => presentOne(db, await nodeFor(context.caller, db, id))),

  listNodeEvents: (context, { id, ...page }) =>
    reading(context, async (db) => {
      const node = await nodeFor(context.caller, db, id);
      return pageOfEvents(
        db,
        { conditions: [{ field: 'nodeId', operator: '=', value: node.id }], direction: 'desc' },
        page,
      );
    }),

  registerNode: (context, { id }) =>
    changing(context, id, async (tx, node) => {
      if (node.state === 'registered' || node.state === 'draining') return node;
      if (node.state !== 'pending') throw refuse(node, "can't register any more");
      if (node.launchId === null) throw refuse(node, 'has not been launched yet');
      if (node.instanceId === null || (await mayBeRelaunched(tx, node))) {
        throw new MusterError('retry_later', `The cloud has not yet confirmed the launch of ${node.name}`);
      }
      return register(context.core, tx, node, context.caller.name);
    }),

  deleteNode: (context, { id, force, replace }) =>
    writing(context, async (tx, config) => {
      const { caller, core } = context;
      const node = await nodeFor(caller, tx, id);
      if (node.state === 'terminated') return presentOne(tx, node);
      const pool = poolFor(caller, config, node.pool);
      if (replace && !isReplaceable(pool, node)) {
        throw new MusterError(
          'invalid_argument',
          `${node.name} can't be replaced: it is named, in a gang, or in a pool that has an owner`,
        );
      }
      // Only a caller's force gets a node that is already terminating past a pause.
      const held = node.state === 'terminating' && (await Pauses.read(tx)).holdsBack(node, node.reason);
      const size = replace ? (node.expiresAt === null ? 'keep' : 'replace') : 'lower';
      const [retired = node] = await retire(tx, pool, [node], {
        reason: 'deleted',
        actor: caller.name,
        force: force || held,
        size,
      });
      if (replace) await resize(tx, core.random, config, pool);
      return presentOne(tx, retired);
    }),

  drainNode: (context, { id }) =>
    changing(context, id, async (tx, node, pool) => {
      if (node.state === 'draining') return node;
      if (node.state !== 'registered') throw refuse(node, 'only a registered node can be drained');
      return startDraining(tx, pool(), node, { reason: 'drained', message: null }, context.caller.name);
    }),

  undrainNode: (context, { id }) =>
    changing(context, id, async (tx, node, pool) => {
      if (node.state === 'registered') return node;
      if (node.state !== 'draining') throw refuse(node, 'only a draining node can be undrained');
      if (node.reason === 'preempted') throw refuse(node, 'the cloud is taking it away');
      if ((await nodeByName(tx, node.name))?.id !== node.id)
        throw new MusterError('name_taken', `A newer node has the name ${node.name}`);
      if (node.released) await adjustRequested(tx, pool(), 1);
      return undrain(tx, node, context.caller.name);
    }),

  claimNode: (context, { id, claim, ttl }) =>
    changing(context, id, async (tx, node) => {
      // Work that was placed before the drain began must be able to keep its claim alive.
      const held = node.claims > 0 && (await claimsOf(tx, { nodeId: node.id })).some(({ name }) => name === claim);
      if (node.state !== 'registered' && !held) throw refuse(node, 'only a registered node takes new claims');
      if (!held && node.claims >= MAX_CLAIMS)
        throw new MusterError('too_large', `A node takes at most ${MAX_CLAIMS} claims`);
      return addClaim(tx, node, claim, ttl === undefined ? undefined : parseDuration(ttl), context.caller.name);
    }),

  releaseClaim: (context, { id, claim }) =>
    changing(context, id, (tx, node) => removeClaim(tx, node, claim, context.caller.name)),

  forgetNode: (context, { id }) =>
    changing(context, id, async (tx, node) => {
      if (node.state === 'terminated') return node;
      if (node.state !== 'terminating') throw refuse(node, 'only a terminating node can be forgotten. Delete it first');
      const { name: actor } = context.caller;
      const message = `${actor} freed the slot of ${node.name} without the cloud's word`;
      const forgotten = { reason: 'forgotten', message } as const;
      return (await markTerminated(tx, [node], { type: 'node.forgotten', actor, message }, forgotten))[0] ?? node;
    }),

  async getConsole(context, { id }) {
    const { core } = context;
    const { name, ref, provisioner: at, endedAt } = await reading(context, (db) => nodeFor(context.caller, db, id));
    const active = core.configs.latest;
    const provisioner = active.config.provisioners.get(at);
    if (ref === null || !provisioner)
      throw new MusterError('wrong_state', `${name} has no instance${endedAt ? '' : ' yet'}`);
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
    return { output: core.configs.scrub(output) };
  },
} satisfies Partial<Handlers>;
