import type { Core } from '../../fleet/core.js';
import { currentSample, SAMPLE_EVERY_MS, type Sample, sampleAt } from '../../ledger/history.js';
import { endedSpend, liveSpend, type Spend } from '../../ledger/spend.js';
import { sumOf } from '../../model/lists.js';
import { fromMicros } from '../../model/units.js';
import { sleep } from '../../runtime/clock.js';
import type { Output } from '../operations/index.js';

type Cost = Output<'getCost'>;

const MOST_STEPS = 240;

function totalOf(rows: readonly Spend[]): Omit<Cost['byPool'][number], 'name'> {
  return {
    nodes: sumOf(rows, ({ nodes }) => nodes),
    costPerHour: fromMicros(sumOf(rows, ({ cost }) => cost)),
    spent: fromMicros(Math.round(sumOf(rows, ({ spent }) => spent))),
  };
}

function totalsBy(rows: readonly Spend[], nameOf: (row: Spend) => string): Cost['byPool'] {
  const groups = new Map<string, Spend[]>();
  for (const row of rows) {
    const name = nameOf(row);
    if (!groups.get(name)?.push(row)) groups.set(name, [row]);
  }
  return [...groups]
    .map(([name, group]) => ({ name, ...totalOf(group) }))
    .sort((a, b) => b.spent - a.spent || (a.name < b.name ? -1 : 1));
}

/** What the visible pools cost now, and have cost over the last `span`. */
export async function estimateCost(core: Core, span: number, visible: (pool: string) => boolean): Promise<Cost> {
  const { ledger, clock, configs } = core;
  const period = { since: clock.now() - span, now: clock.now() };
  const all: Spend[] = await ledger.read((db) => liveSpend(db, period));
  for (let after = period.since; after < period.now; await sleep(clock, 0)) {
    const page = await ledger.read((db) => endedSpend(db, period, after));
    for (const row of page.rows) all.push({ ...row, nodes: 0, cost: 0 });
    after = page.until;
  }
  const rows = all.filter(({ pool }) => visible(pool));
  const { provisioners } = configs.latest.config;
  const { costPerHour, spent } = totalOf(rows);
  return {
    costPerHour,
    spent,
    unpricedNodes: sumOf(rows, ({ unpriced }) => unpriced),
    byPool: totalsBy(rows, ({ pool }) => pool),
    byCloud: totalsBy(rows, ({ provisioner }) => provisioners.get(provisioner)?.cloud.name ?? provisioner),
    byRequester: totalsBy(rows, ({ requester }) => requester),
  };
}

/** Evenly spaced points that end now. Each takes one look-up, however many nodes there have been. */
export function readHistory(
  core: Core,
  span: number,
  visible: (pool: string) => boolean,
): Promise<Output<'getHistory'>> {
  const now = core.clock.now();
  const steps = Math.min(MOST_STEPS, Math.ceil(span / SAMPLE_EVERY_MS));
  const pointOf = (time: number, sample: Sample): Output<'getHistory'>['points'][number] => {
    const pools = sample.filter(([pool]) => visible(pool));
    return {
      time: new Date(time).toISOString(),
      nodes: sumOf(pools, ([, nodes]) => nodes),
      costPerHour: fromMicros(sumOf(pools, ([, , cost]) => cost)),
    };
  };
  return core.ledger.read(async (db) => {
    const points = [];
    for (let step = steps; step > 0; step--) {
      const time = now - Math.round((span * step) / steps);
      points.push(pointOf(time, (await sampleAt(db, time)).sample));
    }
    return { points: [...points, pointOf(now, await currentSample(db))] };
  });
}
