import { booking, newIdentity } from '../../fleet/admission.js';
import { readPoolState } from '../../fleet/pool-state.js';
import { adjustRequested } from '../../fleet/retire.js';
import { dropOrphan, listOrphans, orphanById, orphanEvent, updateOrphan } from '../../ledger/orphans.js';
import type { Orphan } from '../../ledger/schema.js';
import type { Db } from '../../ledger/sql.js';
import { draftNode, insertNodes, type NewNode } from '../../ledger/transition.js';
import { MusterError } from '../../model/errors.js';
import { type Handlers, poolFor, reading, requireAccess, writing } from '../context.js';
import type { Caller } from '../muster.js';
import { DEFAULT_PAGE_SIZE, readCursor, toPage } from '../paging.js';
import { presentNode, presentOrphan } from '../present.js';

async function orphanFor(caller: Caller, db: Db, instanceId: string): Promise<Orphan> {
  const orphan = await orphanById(db, instanceId);
  if (!orphan) throw new MusterError('not_found', `There is no orphan ${JSON.stringify(instanceId)}`);
  requireAccess(caller, orphan.pool);
  return orphan;
}

export const orphanHandlers = {
  listOrphans: (context, { pageSize = DEFAULT_PAGE_SIZE, pageToken }) =>
    reading(context, async (db) => {
      const after = readCursor(pageToken, 'orphans')?.seq;
      const rows = await listOrphans(db, { pools: context.caller.pools, after, limit: pageSize + 1 });
      const page = toPage(rows, pageSize, 'orphans', ({ seq }) => ({ seq }));
      return { orphans: page.rows.map(presentOrphan), nextPageToken: page.nextPageToken };
    }),

  adoptOrphan: (context, { instanceId }) =>
    writing(context, async (tx, config) => {
      const { caller, core } = context;
      const orphan = await orphanFor(caller, tx, instanceId);
      if (orphan.removeAt !== null) throw new MusterError('wrong_state', `${instanceId} is already being deleted`);
      const pool = poolFor(caller, config, orphan.pool);
      const here = (await readPoolState(tx, config, pool, tx.now)).options.filter(
        (option) => option.provisioner === orphan.provisioner,
      );
      const option = here.find(({ machine }) => machine.type === orphan.type) ?? here[0];
      if (!option)
        throw new MusterError('wrong_state', `The pool ${pool.name} has no machine of ${orphan.provisioner}`);

      const { ref, zone, address, providerId, cpus, gpus, cost } = orphan;
      const adopted: NewNode = {
        ...newIdentity(core.random, pool.name),
        ...booking(option),
        ...{ instanceId, ref, zone, address, providerId, cpus, gpus, cost },
        type: orphan.type ?? option.machine.type,
        pool: pool.name,
        requester: caller.name,
        state: 'registered',
        message: 'Adopted',
        // Its agent's key is not known, so where a `busyCheck` guards the pool, only force can take this node.
        boot: 'ready',
        hasBusyCheck: pool.bootstrap.busyCheck ? 1 : 0,
        idleSince: pool.bootstrap.busyCheck ? null : tx.now,
        launchedAt: orphan.firstSeenAt,
        registeredAt: tx.now,
      };
      await dropOrphan(tx, orphan, {
        type: 'orphan.adopted',
        actor: caller.name,
        message: `${instanceId} is now ${adopted.name}`,
      });
      const node = draftNode(tx.now, adopted);
      await insertNodes(tx, [node]);
      await adjustRequested(tx, pool, 1);
      return presentNode(node);
    }),

  deleteOrphan: (context, { instanceId }) =>
    writing(context, async (tx) => {
      const { caller } = context;
      const orphan = await orphanFor(caller, tx, instanceId);
      if (orphan.removeAt === null) {
        await updateOrphan(tx, { instanceId, removeAt: tx.now });
        await orphanEvent(tx, orphan, {
          type: 'orphan.deleting',
          actor: caller.name,
          message: `${caller.name} deleted ${instanceId}`,
        });
        tx.wake(`terminate:${orphan.provisioner}`);
      }
      return presentOrphan({ ...orphan, removeAt: tx.now });
    }),
} satisfies Partial<Handlers>;
