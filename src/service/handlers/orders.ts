import { type Caller, isInTeam, poolFor, requireAccess, requireOwner } from '../../access/scope.js';
import type { Config } from '../../config/types.js';
import { appendEvent } from '../../ledger/events.js';
import type { Tx } from '../../ledger/ledger.js';
import { listOrders, type OrderQuery, openOrders, orderById } from '../../ledger/orders.js';
import { updatePool } from '../../ledger/pools.js';
import { EVERY_ROW } from '../../ledger/sql.js';
import { MusterError } from '../../model/errors.js';
import { type Order, stands } from '../../model/order.js';
import { replan } from '../../orders/demand/replan.js';
import { demands, nameOfSource, writeDemand } from '../../orders/demand/store.js';
import { cancelOrder } from '../../orders/set-size.js';
import { resize, writeInSteps } from '../../orders/size.js';
import { type Handlers, reading, writing } from '../context.js';
import { DEFAULT_PAGE_SIZE, readCursor, toPage } from '../paging.js';
import { presentKind, presentOrder } from '../present.js';

const NOT_CANCELLED = {
  floor: 'follows from the configuration. Lower minNodes, minIdle or warm instead',
  owner: "belongs to the pool's owner, which alone sizes it",
};

async function orderFor(caller: Caller, tx: Tx, { pools }: Config, id: string): Promise<Order> {
  const order = await orderById(tx, id);
  if (!order || !isInTeam(caller, order)) throw new MusterError('not_found', `There is no order ${JSON.stringify(id)}`);
  requireAccess(caller, order.pool);
  const pool = pools.get(order.pool);
  const kind = presentKind(order.kind, pool);
  if (kind === 'floor' || kind === 'owner')
    throw new MusterError('wrong_state', `The order ${id} ${NOT_CANCELLED[kind]}`);
  if (pool) requireOwner(caller, pool);
  return order;
}

/** Withdraws the source's whole list, and returns its orders in every pool. */
async function withdrawDemand(caller: Caller, tx: Tx, { pools }: Config, source: string): Promise<Order[]> {
  const demand = (await demands.get(tx, source))?.value;
  if (demand && caller.pools && !demand.pools?.every((pool) => caller.pools?.includes(pool))) {
    throw new MusterError(
      'forbidden',
      `The demand of ${nameOfSource(source)} is also for pools that this token may not change`,
    );
  }
  if (demand) await writeDemand(tx, source, undefined);
  const orders: Order[] = [];
  for (const pool of pools.keys()) {
    const open = await openOrders(tx, { pool, kind: 'demand', least: 0, limit: EVERY_ROW });
    const own = open.filter((order) => order.source === source);
    // The plan must not keep these nodes for the demand that is going.
    if (own.length && !open.some((order) => order.source !== source && stands(order)))
      await updatePool(tx, { name: pool, planned: 0 });
    orders.push(...own);
  }
  return orders;
}

export const orderHandlers = {
  listOrders: (context, { pool, pageSize = DEFAULT_PAGE_SIZE, pageToken }) =>
    reading(context, async (db, config) => {
      const pools = pool === undefined ? context.caller.pools : [poolFor(context.caller, config, pool).name];
      const cursor = readCursor(pageToken, 'orders');
      const [lastPool = '', kind = ''] = cursor?.value?.split(' ') ?? [];
      const after = cursor && ({ pool: lastPool, kind, seq: cursor.seq } as OrderQuery['after']);
      const rows = await listOrders(db, { pools, team: context.caller.team, after, limit: pageSize + 1 });
      const page = toPage(rows, pageSize, 'orders', (row) => ({ seq: row.seq, value: `${row.pool} ${row.kind}` }));
      return { orders: page.rows.map((order) => presentOrder(order, config)), nextPageToken: page.nextPageToken };
    }),

  async cancelOrder(context, { id, force = false }) {
    const { caller, core } = context;
    const { name: actor } = caller;
    let affected: string[] | undefined;
    await writeInSteps(core, async (tx, config) => {
      const order = await orderFor(caller, tx, config, id);
      const { kind, pool, team, source, requester } = order;
      if (!affected && (stands(order) || order.filled > 0 || force)) {
        const message = `${actor} cancelled the order ${id} of ${requester}, ${force ? 'with' : 'without'} force`;
        const details = { order: id, force: String(force) };
        await appendEvent(tx, {
          type: 'order.cancelled',
          actor,
          pool,
          team,
          requestId: kind === 'scale' ? id : undefined,
          message,
          details,
        });
      }
      const siblings =
        !affected && kind === 'demand' && stands(order) ? await withdrawDemand(caller, tx, config, source ?? '') : [];
      affected ??= [...new Set([id, ...siblings.map((sibling) => sibling.id)])];

      let done = true;
      for (const each of affected) {
        const current = await orderById(tx, each);
        const home = current && config.pools.get(current.pool);
        if (home)
          done =
            (await cancelOrder(tx, home, current, caller, force)) &&
            (await resize(tx, core.random, config, home)).done &&
            done;
      }
      return done || undefined;
    });
    const view = await reading(context, async (db, config) => presentOrder((await orderById(db, id)) as Order, config));
    if (view.kind === 'demand') await replan(core, (fn) => writing(context, fn));
    return view;
  },
} satisfies Partial<Handlers>;
