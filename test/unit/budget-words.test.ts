import { expect, it } from 'vitest';
import { describeBudget } from '../../src/client/money.js';
import type { BudgetView } from '../../src/service/operations/money.js';

it.each<[Partial<BudgetView>, string]>([
  [{ left: 40 }, '$40 left of $100 a week. At this rate it lasts until it is renewed at MONDAY'],
  [{ left: 40, runsOutAt: 'friday' }, '$40 left of $100 a week. At this rate it runs out at FRIDAY'],
  [{ left: 2, isSpent: true }, '$100 a week, spent until MONDAY'],
  [{ left: 0, isSpent: true }, '$100 a week, spent until MONDAY'],
  [{ left: -7, isSpent: true }, '$100 a week, spent until MONDAY, and passed by $7'],
])('describes a budget with %j', (state, words) => {
  const budget = { amount: 100, per: 'week', isSpent: false, periodEnd: 'monday', ...state } as BudgetView;
  expect(
    describeBudget(
      budget,
      (amount) => `$${amount}`,
      (time) => time.toUpperCase(),
    ),
  ).toBe(words);
});
