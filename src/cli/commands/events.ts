import { Option } from 'commander';
import type { EventView } from '../../client/index.js';
import type { CommandGroup, Context } from '../context.js';
import { table } from '../format.js';
import { defaultList, type PageOptions, printList } from '../options.js';
import { safeLine, toYaml } from '../terminal.js';
import { EVENT_COLUMNS } from '../views.js';

const AUDIT_LIST = { operation: 'listAudit', field: 'events', columns: EVENT_COLUMNS, onePage: true } as const;
const RECENT_EVENTS = 50;

export const eventCommands: CommandGroup = (program, context) => {
  const audit = program.command('audit').description('see who asked for what, and what was granted or refused');
  defaultList(audit)
    .description('list the audit log, newest first')
    .option(
      '--filter <terms>',
      'such as "pool=cpu type=scale.* actor!=muster time>2030-01-01"; may be repeated',
      (terms: string, earlier?: string) => (earlier ? `${earlier} ${terms}` : terms),
    )
    .option('--order-by <order>', '"time desc" or "time asc"')
    .action((options: PageOptions) => printList(context, AUDIT_LIST, options));

  program
    .command('events')
    .description('show the latest events, or follow new ones')
    .option('-f, --follow', 'print events as they happen; with -o json, one on each line')
    .option('--pool <name>', 'only those of this pool')
    .addOption(new Option('--after <id>', 'follow from the event after this one').implies({ follow: true }))
    .action(async ({ follow, pool, after }: { follow?: boolean; pool?: string; after?: string }) => {
      const client = await context.client();
      if (pool !== undefined) await client.getPool({ pool });
      if (!follow) {
        const { events } = await client.listAudit({ filter: pool && `pool=${pool}`, pageSize: RECENT_EVENTS });
        return context.print({ events: events.reverse() }, () => table(events, EVENT_COLUMNS));
      }
      const onOpen = (): void => context.note('Following events. Stop with Ctrl-C.');
      for await (const event of client.watchEvents({ pool, after }, { signal: context.io.readerGone, onOpen })) {
        context.write(await streamed(context, event));
      }
    });
};

async function streamed({ format }: Context, event: EventView): Promise<string> {
  if (format === 'json') return JSON.stringify(event);
  if (format === 'yaml') return `---\n${await toYaml(event)}`;
  const { time, type, actor, pool = '-', message } = event;
  return safeLine([time, type.padEnd(20), actor.padEnd(10), pool.padEnd(10), message].join('  '));
}
