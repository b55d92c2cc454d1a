import { z } from 'zod';
import { identifier, nextPage, type Operation, page } from './declare.js';
import { orderView } from './views.js';

export const orderOperations = {
  listOrders: {
    route: 'GET /v1/orders',
    role: 'viewer',
    summary: 'List the orders that hold nodes',
    input: z.strictObject({ pool: identifier.optional(), ...page }),
    output: z.object({ orders: z.array(orderView), ...nextPage }),
  },
  cancelOrder: {
    route: 'DELETE /v1/orders/{id}',
    role: 'scheduler',
    summary: 'Cancel an order; its nodes drain first unless forced',
    status: 202,
    input: z.strictObject({
      id: identifier,
      force: z.boolean().optional().describe('Delete its nodes at once, even busy ones'),
    }),
    output: orderView,
  },
} as const satisfies Record<string, Operation>;
