import { type BudgetState, readBudget, spentAt } from '../../fleet/budgets.js';
import { capsOfTeam } from '../../fleet/gate.js';
import { readUsage } from '../../ledger/usage.js';
import { sumOf } from '../../model/lists.js';
import { fromMicros } from '../../model/units.js';
import { type Handlers, reading } from '../context.js';
import type { BudgetView, TeamView } from '../operations/money.js';
import { timestamp } from '../present.js';
import { presentCaps } from '../present-pool.js';

export function presentBudget(budget: BudgetState, now: number): BudgetView {
  const { path, amount, per, whenSpent, spent, isSpent, period } = budget;
  const runsOutAt = spentAt(budget, now);
  return {
    path,
    amount: fromMicros(amount),
    per,
    whenSpent,
    spent: fromMicros(spent),
    left: fromMicros(amount - spent),
    isSpent,
    periodStart: timestamp(period.start),
    periodEnd: timestamp(period.end),
    runsOutAt: !isSpent && runsOutAt < period.end ? timestamp(runsOutAt) : undefined,
  };
}

export const teamHandlers = {
  listTeams: (context) =>
    reading(context, async (db, config) => {
      const { caller, core } = context;
      const now = core.clock.now();
      const budgetOf = async (team: string): Promise<BudgetView | undefined> => {
        const budget = await readBudget(db, config, team, now);
        return budget && presentBudget(budget, now);
      };
      // These sums are over all pools, so a token for some of them sees only its own team's.
      const seesAll = !caller.team && !caller.pools;
      const usage = await readUsage(db);
      const teams: TeamView[] = [];
      for (const name of [...config.teams.keys()].filter((team) => seesAll || team === caller.team)) {
        const own = usage.filter(({ team }) => team === name);
        teams.push({
          name,
          nodes: sumOf(own, ({ nodes }) => nodes),
          costPerHour: fromMicros(sumOf(own, ({ cost }) => cost)),
          caps: presentCaps(capsOfTeam(config, name), own),
          budget: await budgetOf(name),
        });
      }
      return { teams, budget: seesAll ? await budgetOf('') : undefined };
    }),
} satisfies Partial<Handlers>;
