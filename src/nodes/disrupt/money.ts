import type { Config, Pool } from '../../config/types.js';
import type { BudgetState } from '../../fleet/budgets.js';
import { Pauses } from '../../fleet/pauses.js';
import { nodesToStop } from '../../ledger/nodes-due.js';
import type { Db } from '../../ledger/sql.js';
import { readUsage } from '../../ledger/usage.js';
import { covers } from '../../model/caps.js';
import { BATCH } from '../../model/states.js';
import type { Departure } from '../drain.js';

/** One batch of a pool's nodes that a spent budget pays for. Their orders stay, and get new nodes when it has money. */
export async function overBudget(db: Db, config: Config, pool: Pool, budget: BudgetState): Promise<Departure[]> {
  const { path, scope, team, whenSpent } = budget;
  if (!(await readUsage(db, pool.name)).some((row) => row.nodes > 0 && covers(scope, row))) return [];
  const force = whenSpent === 'terminate';
  const paused = force ? '' : (await Pauses.read(db)).provisionersOf(pool.name, config);
  const nodes = await nodesToStop(db, {
    pool: pool.name,
    team: team || null,
    paused,
    force: force ? 1 : 0,
    limit: BATCH,
  });
  const reason = force ? 'budget_terminate' : 'budget_drain';
  return nodes.map((node) => ({ node, reason, message: `${path} is spent`, place: 'keep', force }));
}
