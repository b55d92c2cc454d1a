import type { BudgetView } from '../service/operations/money.js';

/** What is left of a budget, and for how long, with money and times as the caller writes them. */
export function describeBudget(
  { amount, per, left, isSpent, periodEnd, runsOutAt }: BudgetView,
  money: (amount: number) => string,
  time: (time: string) => string,
): string {
  const whole = `${money(amount)} a ${per}`;
  if (isSpent) return `${whole}, spent until ${time(periodEnd)}${left < 0 ? `, and passed by ${money(-left)}` : ''}`;
  const outlook = runsOutAt ? `runs out at ${time(runsOutAt)}` : `lasts until it is renewed at ${time(periodEnd)}`;
  return `${money(left)} left of ${whole}. At this rate it ${outlook}`;
}
