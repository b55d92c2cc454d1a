import type { Command } from 'commander';
import type { BudgetView, Output } from '../../client/index.js';
import { describeBudget } from '../../client/money.js';
import type { CommandGroup } from '../context.js';
import { counted, facts, money, paragraphs, section, table } from '../format.js';
import { commaList } from '../options.js';

interface CostOptions {
  since?: string;
  from?: string;
  to?: string;
  by?: string[];
}

export const moneyCommands: CommandGroup = (program, context) => {
  program
    .command('teams')
    .description('show each team with its nodes, its caps and what is left of its budget')
    .action(async () => {
      const answer = await (await context.client()).listTeams();
      await context.print(answer, describeTeams);
      if (context.format === 'table' && !answer.teams.length) context.note('No teams.');
    });

  program
    .command('cost')
    .description('add up spend at booked prices, by pool, cloud and requester or by what you choose')
    .option('--since <period>', 'today, month, or a duration', '24h')
    .option('--from <time>', 'a month, a date or a time, such as 2030-01 or 2030-01-31')
    .option('--to <time>', 'the first moment that is left out (default: now)')
    .option('--by <list>', 'some of team, requester, pool, cloud, provisioner and annotation:KEY', commaList)
    .action(async (options: CostOptions, command: Command) => {
      if (options.from && command.getOptionValueSource('since') === 'default') options.since = undefined;
      const by = options.by ?? (context.format === 'csv' ? ['team', 'requester', 'pool', 'cloud'] : undefined);
      const cost = await (await context.client()).getCost({ ...options, by: by?.join() });
      if (context.format === 'csv')
        context.write((await import('../../client/chargeback-csv.js')).chargebackCsv(cost, by ?? []).trimEnd());
      else await context.print(cost, () => describeCost(cost, options));
      if (cost.unpricedNodes) {
        context.note(
          `This leaves out ${counted(cost.unpricedNodes, 'node')} of unknown price: set the machine's costPerHour.`,
        );
      }
    });
};

function describeTeams({ teams, budget }: Output<'listTeams'>): string {
  const budgets = [budget, ...teams.map((team) => team.budget)].filter((each) => each !== undefined);
  const describe = (each: BudgetView): string => describeBudget(each, (amount) => `$${amount.toFixed(2)}`, String);
  const rows = table(teams, {
    NAME: (team) => team.name,
    NODES: (team) => team.nodes,
    'COST/H': (team) => money(team.costPerHour),
    CAPS: ({ caps }) => caps.map(({ path, used, limit }) => `${path.split('.').at(-1)} ${used}/${limit}`).join(', '),
  });
  return paragraphs(
    rows,
    section('Budgets', facts(Object.fromEntries(budgets.map((each) => [each.path, describe(each)])))),
  );
}

function describeCost(cost: Output<'getCost'>, { since = '24h', from }: CostOptions): string {
  const { rows } = cost;
  const period = from ? `from ${cost.from} to ${cost.to}` : /^\W*\d/.test(since) ? `in ${since}` : `since ${cost.from}`;
  const totals = facts({ 'Cost per hour': money(cost.costPerHour), [`Spent ${period}`]: money(cost.spent) });
  if (rows) {
    const columns = Object.keys(rows[0]?.key ?? {}).map((name) => [
      name.replace(/^\w+/, (word) => word.toUpperCase()),
      (row: (typeof rows)[number]) => row.key[name],
    ]);
    return paragraphs(
      totals,
      table(rows, {
        ...Object.fromEntries(columns),
        'NODE HOURS': (row) => row.nodeHours.toFixed(2),
        SPENT: (row) => money(row.spent),
      }),
    );
  }
  const groups = { POOL: cost.byPool, CLOUD: cost.byCloud, REQUESTER: cost.byRequester };
  const tables = Object.entries(groups).map(([heading, spenders]) =>
    table(spenders, {
      [heading]: (row) => row.name,
      NODES: (row) => row.nodes,
      'COST/H': (row) => money(row.costPerHour),
      SPENT: (row) => money(row.spent),
    }),
  );
  return paragraphs(totals, ...tables);
}
