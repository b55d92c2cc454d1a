import type { JSX } from 'preact';
import { describeBudget } from '../../client/money.js';
import type { BudgetView, TeamView } from '../../service/operations/money.js';
import { cents, money, number, shortMoment } from '../format.js';
import { Card } from '../parts/layout.js';
import { type Column, Table } from '../parts/table.js';
import { useQuery } from '../service/session.js';

function Budget({ budget }: { budget: BudgetView }): JSX.Element {
  const text = describeBudget(budget, cents, (time) => shortMoment(time, true));
  const share = budget.isSpent ? 1 : budget.spent / budget.amount;
  return (
    <div>
      <meter aria-label={budget.path} aria-valuetext={text} value={share} class={share >= 0.8 ? 'high' : undefined} />
      <p>{text}.</p>
    </div>
  );
}

const UNITS: Record<string, string> = { nodes: 'nodes', cpus: 'CPUs', gpus: 'GPUs', cost: 'an hour' };

function describeCap({ unit, used, limit }: TeamView['caps'][number]): string {
  const show = unit === 'cost' ? money : number;
  return `${show(used)} of ${show(limit)} ${UNITS[unit]}`;
}

const COLUMNS: Column<TeamView>[] = [
  { title: 'Team', cell: ({ name }) => name },
  { title: 'Budget', kind: 'prose', cell: ({ budget }) => (budget ? <Budget budget={budget} /> : 'None') },
  { title: 'Nodes', kind: 'number', cell: ({ nodes }) => number(nodes) },
  { title: 'Per hour', kind: 'number', cell: ({ costPerHour }) => money(costPerHour) },
  { title: 'Caps', kind: 'prose', cell: ({ caps }) => caps.map(describeCap).join(', ') || 'None' },
];

export function Teams(): JSX.Element | null {
  const { teams = [], budget } = useQuery('listTeams', {}).data ?? {};
  if (!teams.length && !budget) return null;
  return (
    <Card title={teams.length ? 'Teams and budgets' : 'Budget'}>
      {budget && <Budget budget={budget} />}
      {teams.length > 0 && <Table label="Teams" columns={COLUMNS} rows={teams} keyOf={({ name }) => name} />}
    </Card>
  );
}
