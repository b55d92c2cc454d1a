import type { OrderView } from '../../client/index.js';
import type { CommandGroup } from '../context.js';
import { actOnEach } from '../each.js';
import type { Columns } from '../format.js';
import { defaultList, type PageOptions, printList } from '../options.js';

const ORDER_COLUMNS: Columns<OrderView> = {
  ID: (order) => order.id,
  POOL: (order) => order.pool,
  KIND: (order) => order.kind,
  COUNT: (order) => order.count,
  REQUESTER: (order) => order.requester,
  TEAM: (order) => order.team,
  SOURCE: (order) => order.source,
  EXPIRES: (order) => order.expiresAt,
};
const ORDER_LIST = { operation: 'listOrders', field: 'orders', columns: ORDER_COLUMNS } as const;

export const orderCommands: CommandGroup = (program, context) => {
  const orders = program.command('orders').description('list and cancel the orders that hold nodes');

  defaultList(orders)
    .description('list the orders: who wants how many nodes, and until when')
    .option('--pool <name>', 'only those of this pool')
    .action((options: PageOptions) => printList(context, ORDER_LIST, options));

  orders
    .command('cancel')
    .description("cancel an order, and drain its nodes; a demand's order takes its source's whole list with it")
    .argument('<order...>', "an order's id; for a scale request, the request's id")
    .option('--force', 'delete its nodes now, even busy ones')
    .action(async (ids: string[], { force }: { force?: boolean }) => {
      const client = await context.client();
      await actOnEach(context, ids, ORDER_LIST, (id) => client.cancelOrder({ id, force }));
    });
};
