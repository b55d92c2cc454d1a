import type { Item } from '../../client/types.js';
import type { CommandGroup } from '../context.js';
import { type Columns, gibibytes, money } from '../format.js';
import { type PageOptions, printList, withPaging } from '../options.js';

const COLUMNS: Columns<Item<'listOfferings'>> = {
  PROVISIONER: (offering) => offering.provisioner,
  TYPE: (offering) => offering.type,
  MARKET: (offering) => offering.market,
  ZONE: (offering) => offering.zone,
  CPU: (offering) => offering.cpu,
  MEMORY: ({ memoryMib }) => gibibytes(memoryMib),
  GPU: (offering) => offering.gpu,
  ARCH: (offering) => offering.arch,
  'COST/H': (offering) => money(offering.costPerHour),
  'BENCHED UNTIL': (offering) => offering.benchedUntil,
};
const LIST = { operation: 'listOfferings', field: 'offerings', columns: COLUMNS, onePage: true } as const;

export const offeringsCommand: CommandGroup = (program, context) => {
  withPaging(program.command('offerings'))
    .description('list what a pool can buy, in the order in which it would be tried')
    .argument('<pool>')
    .action((pool: string, options: PageOptions) => printList(context, LIST, Object.assign(options, { pool })));
};
