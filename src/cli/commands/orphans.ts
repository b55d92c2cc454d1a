import type { OrphanView } from '../../client/index.js';
import type { CommandGroup } from '../context.js';
import { actOnEach } from '../each.js';
import { age, type Columns } from '../format.js';
import { defaultList, type PageOptions, printList } from '../options.js';
import { NODE_COLUMNS } from '../views.js';

const ORPHAN_COLUMNS: Columns<OrphanView> = {
  INSTANCE: (orphan) => orphan.instanceId,
  PROVISIONER: (orphan) => orphan.provisioner,
  POOL: (orphan) => orphan.pool,
  KIND: (orphan) => orphan.kind,
  TYPE: (orphan) => orphan.type,
  ZONE: (orphan) => orphan.zone,
  ADDRESS: (orphan) => orphan.address,
  SEEN: (orphan) => age(orphan.firstSeenAt),
  NOTE: (orphan) => orphan.deleting && 'deleting',
};
const ORPHAN_LIST = { operation: 'listOrphans', field: 'orphans', columns: ORPHAN_COLUMNS } as const;

export const orphanCommands: CommandGroup = (program, context) => {
  const orphans = program
    .command('orphans')
    .description("deal with instances that have this cluster's tag and no node");

  defaultList(orphans)
    .description('list orphans; only strays are deleted by themselves')
    .action((options: PageOptions) => printList(context, ORPHAN_LIST, options));

  orphans
    .command('adopt')
    .description('make an orphan a registered node of its pool')
    .argument('<instance-id...>')
    .action(async (ids: string[]) => {
      const client = await context.client();
      const list = { field: 'nodes', columns: NODE_COLUMNS };
      await actOnEach(context, ids, list, (instanceId) => client.adoptOrphan({ instanceId }));
    });

  orphans
    .command('delete')
    .description("delete an orphan's instance")
    .argument('<instance-id...>')
    .action(async (ids: string[]) => {
      const client = await context.client();
      await actOnEach(context, ids, ORPHAN_LIST, (instanceId) => client.deleteOrphan({ instanceId }));
    });
};
