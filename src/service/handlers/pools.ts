import type { Config } from '../../config/types.js';
import { ceilingOf } from '../../fleet/admission.js';
import { type PoolState, readPoolState } from '../../fleet/pool-state.js';
import { resize } from '../../fleet/sizing.js';
import { dropEndedTtls } from '../../ledger/deadlines.js';
import { appendEvent } from '../../ledger/events.js';
import type { Tx } from '../../ledger/ledger.js';
import { nodesOfRequest } from '../../ledger/nodes.js';
import { updatePool } from '../../ledger/pools.js';
import { requestById } from '../../ledger/requests.js';
import { MusterError } from '../../model/errors.js';
import { wantedSize } from '../../model/size.js';
import {
  type Context,
  type Handlers,
  mayUse,
  poolFor,
  reading,
  requireAccess,
  requireOwner,
  writing,
} from '../context.js';
import { LIMITS } from '../operations/declare.js';
import type { Input } from '../operations/index.js';
import type { PoolView } from '../operations/views.js';
import { readCursor, toPage } from '../paging.js';
import { presentNodes, presentRequest } from '../present.js';
import { presentPool } from '../present-pool.js';
import { scale } from './scale.js';

function clamp(state: PoolState, desired: number): { requested: number; limitedBy?: string } {
  const { nodes, limitedBy } = ceilingOf(state);
  return desired > nodes ? { requested: nodes, limitedBy } : { requested: desired };
}

export async function applySize(
  { caller, core }: Pick<Context, 'caller' | 'core'>,
  tx: Tx,
  config: Config,
  input: Input<'setSize'>,
): Promise<PoolView> {
  const pool = poolFor(caller, config, input.pool);
  requireOwner(caller, pool);
  const before = await readPoolState(tx, config, pool, tx.now);
  const { requested, limitedBy } = clamp(before, input.desired);
  await updatePool(tx, { name: pool.name, requested });
  if (requested < before.row.requested) await dropEndedTtls(tx, { pool: pool.name });
  if (requested !== before.row.requested || limitedBy) {
    const message = `${caller.name} set the size to ${requested}${limitedBy ? `, not ${input.desired}, limited by ${limitedBy}` : ''}`;
    const details = { requested: input.desired, granted: requested, limitedBy };
    await appendEvent(tx, { type: 'pool.resized', actor: caller.name, pool: pool.name, message, details });
  }
  if (limitedBy) tx.afterCommit(() => core.telemetry.refused(pool.name, limitedBy, input.desired - requested));
  const view = await presentPool(tx, config, await resize(tx, core.random, config, pool, caller.name), tx.now);
  return { ...view, limitedBy: limitedBy ?? view.limitedBy };
}

export const poolHandlers = {
  scale,

  setSize(context, input) {
    const { caller, core } = context;
    if (input.dryRun) {
      return reading(context, async (db, config) => {
        const pool = poolFor(caller, config, input.pool);
        requireOwner(caller, pool);
        const state = await readPoolState(db, config, pool, core.clock.now());
        const { requested, limitedBy } = clamp(state, input.desired);
        const wanted = wantedSize(pool, state.counts, requested, state.held);
        const view = await presentPool(
          db,
          config,
          { ...state, wanted, row: { ...state.row, requested } },
          core.clock.now(),
        );
        return { ...view, limitedBy: limitedBy ?? view.limitedBy };
      });
    }
    return writing(context, (tx, config) => applySize(context, tx, config, input));
  },

  listPools: (context, { pageSize = LIMITS.pageSize, pageToken }) =>
    reading(context, async (db, config) => {
      const start = readCursor(pageToken, 'pools')?.seq ?? 0;
      const visible = [...config.pools.values()].filter((pool) => mayUse(context.caller, pool.name));
      const page = toPage(visible.slice(start), pageSize, 'pools', () => ({ seq: start + pageSize }));
      const now = context.core.clock.now();
      const pools: PoolView[] = [];
      for (const pool of page.rows)
        pools.push(await presentPool(db, config, await readPoolState(db, config, pool, now), now));
      return { pools, nextPageToken: page.nextPageToken };
    }),

  getPool: (context, input) =>
    reading(context, async (db, config) => {
      const now = context.core.clock.now();
      return presentPool(
        db,
        config,
        await readPoolState(db, config, poolFor(context.caller, config, input.pool), now),
        now,
      );
    }),

  getRequest: (context, { id }) =>
    reading(context, async (db) => {
      const [request] = await requestById(db, { id });
      if (!request) throw new MusterError('not_found', `There is no request ${JSON.stringify(id)}`);
      requireAccess(context.caller, request.pool);
      return presentRequest(request, await presentNodes(db, await nodesOfRequest(db, { requestId: id })));
    }),
} satisfies Partial<Handlers>;
