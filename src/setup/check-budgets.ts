import { describeBudget } from '../client/money.js';
import type { Check } from '../clouds/provider.js';
import type { Config } from '../config/types.js';
import { readBudgets } from '../fleet/budgets.js';
import { readLedger } from '../ledger/open.js';
import { formatTime } from '../model/period.js';
import { presentBudget } from '../service/handlers/teams.js';

/** A ledger that has yet to be made or migrated says nothing about spend. */
export async function checkBudgets(config: Config, database: string, now: number): Promise<Check[]> {
  if (!config.limits.budget && ![...config.teams.values()].some(({ budget }) => budget)) return [];
  const budgets = await readLedger(database, (db) => readBudgets(db, config, now));
  if (!budgets) return [{ name: 'budgets', ok: true, unchecked: true, detail: 'Spend is counted from the next start' }];
  return budgets.map((budget) => ({
    name: budget.path,
    ok: !budget.isSpent,
    detail: describeBudget(
      presentBudget(budget, now),
      (amount) => `$${amount.toFixed(2)}`,
      (time) => formatTime(Date.parse(time), config.timeZone),
    ),
    remedy: budget.isSpent ? 'Raise its amount and reload, or wait for the next period' : undefined,
  }));
}
