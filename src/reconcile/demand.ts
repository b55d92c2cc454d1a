import { replan } from '../fleet/demand/replan.js';
import { countChanges, demands, readPlan, writeDemand } from '../fleet/demand/store.js';
import { appendEvent } from '../ledger/events.js';
import { currentSample, putSample, SAMPLE_EVERY_MS, sampleAt } from '../ledger/history.js';
import { formatDuration } from '../model/units.js';
import { NEVER, type Reconciler } from '../runtime/loop.js';
import { afterCatchUp, type Chore, runChore, splitDue } from './chore.js';
import type { Duty } from './duty.js';

/** An unchanged sample is taken again after this, so that pruning never removes the one in force. */
const RESAMPLE_MS = 3_600_000;

function expiry(duty: Duty): Chore {
  return async (db, config, now) => {
    const all = (await demands.list(db)).map(({ value }) => value);
    const { due, next } = splitDue(all, ({ expiresAt, ttl }) => afterCatchUp(duty, config, expiresAt, ttl), now);
    if (due.length === 0) return next;
    return async (tx) => {
      for (const { source, ttl, tasks } of due) {
        await writeDemand(tx, source, undefined);
        const message = `The demand of ${source} was not renewed within ${formatDuration(ttl)}`;
        if (tasks.length > 0) await appendEvent(tx, { type: 'demand.expired', message, details: { source } });
      }
    };
  };
}

/** Ends the demands that were not renewed, and keeps the plan in step with the nodes. */
function planReconciler(duty: Duty): Reconciler {
  const { core } = duty;
  async function pass(): Promise<number> {
    const due = await runChore(duty, expiry(duty));
    const dormant =
      due === NEVER &&
      (await core.ledger.read(async (db) => (await readPlan(db)).changes === (await countChanges(db))));
    if (!dormant) await replan(core, duty.write);
    return due;
  }
  return { name: 'demand', topics: ['demand', 'size'], background: true, pass };
}

const sampling: Chore = async (db, { retention }, now) => {
  const { sample: last, takenAt } = await sampleAt(db, now);
  if (now < takenAt + SAMPLE_EVERY_MS) return takenAt + SAMPLE_EVERY_MS;
  const sample = await currentSample(db);
  const fresh = sample.length === 0 || now < takenAt + RESAMPLE_MS;
  if (fresh && JSON.stringify(sample) === JSON.stringify(last)) return now + SAMPLE_EVERY_MS;
  return (tx) => putSample(tx, now, sample, now + retention + RESAMPLE_MS);
};

export function demandReconcilers(duty: Duty): Reconciler[] {
  return [
    planReconciler(duty),
    { name: 'history', topics: [], background: true, pass: () => runChore(duty, sampling) },
  ];
}
