import { isInTeam, mayUse, poolFor, requireAccess, requireOwner } from '../../access/scope.js';
import type { Config, Pool } from '../../config/types.js';
import { type PoolState, readPoolState, shareOf } from '../../fleet/pool-state.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesOfRequest } from '../../ledger/nodes.js';
import { orderById } from '../../ledger/orders.js';
import type { Db } from '../../ledger/sql.js';
import { MusterError } from '../../model/errors.js';
import { clampSize, excessOver, nodesRemoved, Sizing } from '../../orders/set-size.js';
import { writeInSteps } from '../../orders/size.js';
import { type Context, type Handlers, reading } from '../context.js';
import { LIMITS } from '../operations/declare.js';
import type { Input } from '../operations/index.js';
import type { PoolView } from '../operations/views.js';
import { readCursor, toPage } from '../paging.js';
import { presentNodes, presentRequest } from '../present.js';
import { presentPool } from '../present-pool.js';
import { listOfferings } from './offerings.js';
import { scale } from './scale.js';

/** The steps of one call of `size`: each is a write, and the last has the answer. */
export function sizeSteps(
  { caller, core }: Pick<Context, 'caller' | 'core'>,
  input: Input<'setSize'>,
): (tx: Tx, config: Config) => Promise<PoolView | undefined> {
  const sizing = new Sizing(core, caller, input.desired);
  return async (tx, config) => {
    const pool = poolFor(caller, config, input.pool);
    requireOwner(caller, pool);
    const sized = await sizing.step(tx, config, pool);
    const view = sized && (await presentPool(tx, sized.state));
    return view && { ...view, limitedBy: sized?.limitedBy ?? view.limitedBy };
  };
}

async function readShare({ caller, core }: Context, db: Db, config: Config, pool: Pool): Promise<PoolState> {
  return shareOf(db, await readPoolState(db, config, pool, core.clock.now()), caller.team);
}

/** A request's answer has room for each first node, its replacement, and one that drains. */
const [SHOWN_PER_PLACE, SHOWN_BESIDES] = [3, 20];

export const poolHandlers = {
  scale,
  listOfferings,

  setSize(context, input) {
    const { caller, core } = context;
    if (!input.dryRun) return writeInSteps(core, sizeSteps(context, input));
    return reading(context, async (db, config) => {
      const pool = poolFor(caller, config, input.pool);
      requireOwner(caller, pool);
      const state = await readShare(context, db, config, pool);
      const { requested, limitedBy } = clampSize(state, input.desired);
      const { places, row } = state;
      const callers = places.scale + places.size - excessOver(state, requested);
      const scale = Math.min(places.scale, callers);
      // A demand takes over the nodes that it had borrowed.
      const demand = Math.max(
        places.demand,
        row.planned - Math.max(requested, state.pool.minNodes) - places.alert - places.runner,
      );
      const after = { ...state, places: { ...places, scale, size: callers - scale, demand } };
      const view = await presentPool(db, after);
      const heir = view.orders.find(({ kind }) => kind === 'demand');
      if (heir) heir.count += demand - places.demand;
      return { ...view, requested, limitedBy: limitedBy ?? view.limitedBy, removes: nodesRemoved(state, after) };
    });
  },

  listPools: (context, { pageSize = LIMITS.pageSize, pageToken }) =>
    reading(context, async (db, config) => {
      const start = readCursor(pageToken, 'pools')?.seq ?? 0;
      const visible = [...config.pools.values()].filter((pool) => mayUse(context.caller, pool.name));
      const page = toPage(visible.slice(start), pageSize, 'pools', () => ({ seq: start + pageSize }));
      const pools: PoolView[] = [];
      for (const pool of page.rows) pools.push(await presentPool(db, await readShare(context, db, config, pool)));
      return { pools, nextPageToken: page.nextPageToken };
    }),

  getPool: (context, input) =>
    reading(context, async (db, config) => {
      const pool = poolFor(context.caller, config, input.pool);
      return presentPool(db, await readShare(context, db, config, pool));
    }),

  getRequest: (context, { id }) =>
    reading(context, async (db, config) => {
      const order = await orderById(db, id);
      if (order?.kind !== 'scale' || !isInTeam(context.caller, order))
        throw new MusterError('not_found', `There is no request ${JSON.stringify(id)}`);
      requireAccess(context.caller, order.pool);
      const nodes = await nodesOfRequest(db, {
        orderId: id,
        limit: SHOWN_PER_PLACE * (order.granted ?? 0) + SHOWN_BESIDES,
      });
      return presentRequest(order, nodes, await presentNodes(context.core, db, config, nodes));
    }),
} satisfies Partial<Handlers>;
