import type { PoolView } from '../service/operations/views.js';

const MOST_NAMED = 5;

/** A pool's orders in a line, the largest first: `3 for scale, 1 for demand nightly`. */
export function describeOrders(orders: PoolView['orders'] = []): string {
  const holding = orders.filter(({ count }) => count > 0).sort((a, b) => b.count - a.count);
  const parts = holding
    .slice(0, MOST_NAMED)
    .map(({ count, kind, source }) => `${count} for ${kind}${source ? ` ${source}` : ''}`);
  const rest = holding.slice(MOST_NAMED).reduce((sum, { count }) => sum + count, 0);
  return [...parts, ...(rest ? [`${rest} for others`] : [])].join(', ');
}
