import type { Output } from '../../client/index.js';
import { MusterError } from '../../model/errors.js';
import type { CommandGroup } from '../context.js';
import { facts, money, paragraphs, section, table } from '../format.js';
import { duration } from '../options.js';
import { explanationTable } from '../views.js';

export const planningCommands: CommandGroup = (program, context) => {
  program
    .command('plan')
    .description('show what a list of tasks would launch, where and at what cost; it changes nothing')
    .argument('<file>', 'tasks in YAML or JSON, or - for stdin')
    .option('--source <name>', "plan as if they replaced this source's demand", 'muster-plan')
    .action(async (file: string, { source }: { source: string }) => {
      const { readTasks } = await import('../tasks-file.js');
      const tasks = await readTasks(context.io, file, { dryRun: true });
      await context.print(await (await context.client()).putDemand({ source, tasks, dryRun: true }), describePlan);
    });

  program
    .command('demand')
    .description("replace a source's list of waiting tasks, and buy the nodes that run them")
    .argument('<source>', 'a name for whoever has these tasks')
    .argument('[file]', 'tasks in YAML or JSON, or - for stdin')
    .option('--ttl <duration>', 'the list expires unless it is sent again within this (default: 5m)', duration)
    .option('--clear', 'withdraw the list')
    .action(async (source: string, file: string | undefined, { ttl, clear }: { ttl?: string; clear?: boolean }) => {
      if ((file === undefined) !== (clear === true))
        throw new MusterError('invalid_argument', 'Give either a file or --clear');
      const { readTasks } = await import('../tasks-file.js');
      const tasks = file === undefined ? [] : await readTasks(context.io, file, { dryRun: false });
      await context.print(await (await context.client()).putDemand({ source, tasks, ttl }), describePlan);
    });
};

function describePlan({ plan, costPerHour, unplaced, explanation, assignments = [] }: Output<'putDemand'>): string {
  const unplacedRows = table(unplaced, {
    TASK: ({ task }) => `tasks[${task}]`,
    COUNT: ({ count }) => count,
    WHY: ({ reason }) => reason,
  });
  return paragraphs(
    table(plan, { POOL: ({ pool }) => pool, NODES: ({ nodes }) => nodes }) || 'The plan has no nodes.',
    facts({ 'Cost per hour': money(costPerHour) }),
    section('Choices', explanationTable(explanation)),
    section('Assignments', table(assignments, { TASK: ({ task }) => task, NODE: ({ node }) => node })),
    section('Not placed', unplacedRows),
  );
}
