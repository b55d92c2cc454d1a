import { messageOf } from '../model/errors.js';
import type { Clock } from './clock.js';
import type { Log } from './log.js';

const LINES_KEPT = 1000;

/** Passes every line on, and keeps the last ones above `debug` for a dump. They are not yet scrubbed. */
export function keepRecent(log: Log, clock: Clock): { log: Log; lines(): string[] } {
  const lines: string[] = [];
  const keep =
    (level: keyof Log): Log['info'] =>
    (fields, msg) => {
      const entry = { time: new Date(clock.now()).toISOString(), level, ...fields, msg };
      lines.push(JSON.stringify(entry, (_key, value: unknown) => (value instanceof Error ? messageOf(value) : value)));
      if (lines.length > LINES_KEPT) lines.shift();
      log[level](fields, msg);
    };
  return {
    log: {
      debug: (fields, message) => log.debug(fields, message),
      info: keep('info'),
      warn: keep('warn'),
      error: keep('error'),
    },
    lines: () => [...lines],
  };
}
