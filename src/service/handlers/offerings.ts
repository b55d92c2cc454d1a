import { poolFor } from '../../access/scope.js';
import { inTurn } from '../../fleet/options.js';
import { readPoolState } from '../../fleet/pool-state.js';
import { fromMicros } from '../../model/units.js';
import { type Handler, reading } from '../context.js';
import { DEFAULT_PAGE_SIZE, readCursor, toPage } from '../paging.js';
import { timestamp } from '../present.js';

export const listOfferings: Handler<'listOfferings'> = (context, input) =>
  reading(context, async (db, config) => {
    const { pageSize = DEFAULT_PAGE_SIZE, pageToken } = input;
    const pool = poolFor(context.caller, config, input.pool);
    const list = `offerings of ${pool.name}`;
    const start = Math.max(0, readCursor(pageToken, list)?.seq ?? 0);
    const { options } = await readPoolState(db, config, pool, context.core.clock.now());
    const rows = inTurn(pool, options).slice(start, start + pageSize + 1);
    const page = toPage(rows, pageSize, list, () => ({ seq: start + pageSize }));
    const offerings = page.rows.map(({ option: { spec }, offering, benchedUntil }) => ({
      provisioner: offering.provisioner,
      type: offering.type,
      market: offering.market,
      zone: offering.zone,
      cpu: spec.cpu,
      memoryMib: offering.memory ?? undefined,
      gpu: spec.gpu,
      arch: spec.arch,
      costPerHour: offering.cost === null ? undefined : fromMicros(offering.cost),
      benchedUntil: benchedUntil === undefined ? undefined : timestamp(benchedUntil),
    }));
    return { offerings, nextPageToken: page.nextPageToken };
  });
