import { DateTime } from 'luxon';
import type { PeriodUnit } from './states.js';

export interface Period {
  start: number;
  end: number;
}

/** The gate asks at each request, and the answer seldom changes. */
const latest = new Map<string, Period>();

/** The calendar day, week or month that holds a time. Weeks begin on Monday. */
export function periodAt(time: number, unit: PeriodUnit, zone: string): Period {
  let period = latest.get(`${unit} ${zone}`);
  if (!period || time < period.start || time >= period.end) {
    const local = DateTime.fromMillis(time, { zone });
    period = { start: local.startOf(unit).toMillis(), end: local.endOf(unit).toMillis() + 1 };
    latest.set(`${unit} ${zone}`, period);
  }
  return period;
}

/** Reads a month, a date or a time in ISO 8601. One without an offset is in `zone`. */
export function parseTime(text: string, zone: string): number | undefined {
  const time = DateTime.fromISO(text.trim().replace(' ', 'T'), { zone });
  return time.isValid && /^\s*\d{4}-\d\d/.test(text) ? time.toMillis() : undefined;
}

/** To the minute, as a person in `zone` would write it. */
export function formatTime(time: number, zone: string): string {
  return `${DateTime.fromMillis(time, { zone }).toFormat('yyyy-MM-dd HH:mm')} ${zone}`;
}
