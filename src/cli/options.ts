import { type Command, InvalidArgumentError } from 'commander';
import type { Item, ListName } from '../client/index.js';
import { parseDuration } from '../model/units.js';
import type { Context } from './context.js';
import { type Columns, table } from './format.js';

export function wholeNumber(least: number): (text: string) => number {
  return (text) => {
    if (/^\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number, ${least} or more.`);
  };
}

/** Keeps the text, which is what the service takes. */
export function duration(text: string): string {
  if (parseDuration(text)) return text;
  throw new InvalidArgumentError('It must be a duration such as 30s, 15m or 2h.');
}

export function commaList(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((item) => item.trim())];
}

export function keyValue(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const split = text.indexOf('=');
  if (split < 1) throw new InvalidArgumentError('It must look like KEY=VALUE.');
  return { ...earlier, [text.slice(0, split)]: text.slice(split + 1) };
}

export interface PageOptions {
  pageSize?: number;
  pageToken?: string;
  all?: boolean;
}

/** What a group such as `nodes` runs when no command is named. A mistyped command ends up here too, as an argument. */
export function defaultList(group: Command): Command {
  return withPaging(group.command('list', { isDefault: true }))
    .allowExcessArguments()
    .hook('preAction', (list) => {
      const [word] = list.args;
      if (word === undefined) return;
      if (group.args[0] === 'list') list.error("error: 'list' takes no arguments, only the flags that --help shows");
      const known = group.commands.map((command) => command.name()).join(', ');
      list.error(`error: unknown command '${word}'. Those of '${group.name()}' are: ${known}`);
    });
}

export function withPaging(command: Command): Command {
  return command
    .option('--page-size <n>', 'show one page of this many, up to 1000', wholeNumber(1))
    .option('--page-token <token>', 'continue where an earlier page ended')
    .option('--all', 'fetch every page');
}

interface Listing<N extends ListName> {
  operation: N;
  /** The list's field in the answer. */
  field: string;
  columns: Columns<Item<N>>;
  /** For a list too long to fetch whole unless `--all` asks for it. */
  onePage?: boolean;
}

const LARGEST_PAGE = 1000;

/** Prints a list in the shape of the service's answer. */
export async function printList<N extends ListName>(
  context: Context,
  { operation, field, columns, onePage }: Listing<N>,
  { all, ...input }: PageOptions,
): Promise<void> {
  const fetchPage = (await context.client())[operation] as (input: object) => Promise<Record<string, unknown>>;
  const whole = all || !(onePage || input.pageSize || input.pageToken);
  const pageSize = input.pageSize ?? (whole ? LARGEST_PAGE : undefined);
  const rows: Item<N>[] = [];
  let { pageToken } = input;
  do {
    const page = await fetchPage({ ...input, pageSize, pageToken });
    rows.push(...(page[field] as Item<N>[]));
    pageToken = page.nextPageToken as string | undefined;
  } while (whole && pageToken);

  await context.print({ [field]: rows, nextPageToken: pageToken }, () => table(rows, columns));
  if (context.format !== 'table') return;
  if (rows.length === 0) context.note(`No ${field}.`);
  if (pageToken) context.note(`There is more: add --all, or --page-token ${pageToken}`);
}
