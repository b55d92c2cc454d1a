// A demand's node may carry the tasks of several sources, though only one has it in its order.
import type { Tx } from '../../ledger/ledger.js';
import { cheapestOfOrders } from '../../ledger/nodes.js';
import { amendOrders, openOrders } from '../../ledger/orders.js';
import { EVERY_ROW } from '../../ledger/sql.js';
import { groupBy } from '../../model/lists.js';
import { type Order, stands } from '../../model/order.js';
import { BATCH } from '../../model/states.js';
import { type Match, pass } from '../fill.js';
import { carriedBy } from './tasks.js';

/** Passes a batch of the order's nodes to other sources whose tasks they carry. Says whether there was any. */
export async function passToOtherSources(tx: Tx, { id, pool, team }: Order): Promise<boolean> {
  const orders = await openOrders(tx, { pool, kind: 'demand', team, least: 0, limit: EVERY_ROW });
  // One source's key may begin with another's.
  const longestFirst = orders.filter(stands).sort((a, b) => (b.source?.length ?? 0) - (a.source?.length ?? 0));
  const matches: Match[] = [];
  for (const node of await cheapestOfOrders(tx, [id], EVERY_ROW)) {
    const owners = carriedBy(node).map(([key]) => longestFirst.find(({ source }) => key.startsWith(`${source}\n`)));
    const order = owners.find((owner) => owner && owner.id !== id);
    if (order && matches.length < BATCH) matches.push({ node, order });
  }
  const heirs = [...groupBy(matches, ({ order }) => order)];
  await amendOrders(
    tx,
    heirs.map(([order, { length }]) => [order, { count: order.count + length }]),
  );
  await pass(tx, matches);
  return matches.length > 0;
}
