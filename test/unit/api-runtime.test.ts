import { describe, expect, test } from 'vitest';
import { createScrubber } from '../../src/model/scrub.js';
import { systemClock } from '../../src/runtime/clock.js';
import { createLogger, type LoggerOptions } from '../../src/runtime/logger.js';
import { keyedRateLimiter } from '../../src/runtime/rate-limit.js';

describe('the rate limiter', () => {
  function limiter() {
    const time = { now: 1_000_000 };
    const take = keyedRateLimiter({ ...systemClock, now: () => time.now });
    return { time, granted: (key: string) => Array.from({ length: 50 }).filter(() => take(key, 10)).length };
  }

  test('gives each key one second of burst, and refills at the rate', () => {
    const { time, granted } = limiter();
    expect([granted('a'), granted('a'), granted('b')]).toEqual([10, 0, 10]);
    for (let step = 0; step < 12; step++) {
      time.now += 300;
      expect(granted('a')).toBe(3);
    }
    time.now += 3_600_000;
    expect(granted('a')).toBe(10);
  });

  test('locks nobody out when the clock jumps back', () => {
    const { time, granted } = limiter();
    granted('a');
    time.now -= 600_000;
    granted('a');
    time.now += 500;
    expect(granted('a')).toBe(5);
  });
});

describe('the logger', () => {
  function capture(options: Partial<LoggerOptions>) {
    const lines: string[] = [];
    return { lines, ...createLogger({ level: 'info', readable: false, write: (l) => lines.push(l), ...options }) };
  }

  test('masks secrets in messages, fields and errors, and stays JSON', () => {
    const secret = 'can"ary\\value-1';
    const { log, lines, scrubWith } = capture({});
    scrubWith(createScrubber([Buffer.from(secret)]));
    const err = Object.assign(new Error(`sent ${secret}`), { request: { userData: 'whole request' } });
    log.error({ deep: { list: [secret] }, err }, `saw ${secret}`);
    expect(lines.join()).not.toMatch(/value-1|whole request/);
    expect(JSON.parse(lines.join())).toMatchObject({
      level: 'error',
      msg: 'saw ********',
      deep: { list: ['********'] },
      err: { message: 'sent ********' },
    });
  });

  test("on a terminal, users' text can neither move the cursor nor pose as a line", () => {
    const { log, lines } = capture({ readable: true });
    log.info({ pool: 'cpu', note: 'a b\u009b' }, 'one\u001b[2J\ntwo');
    expect(lines[0]?.slice(8)).toBe('Z INFO  one\\u001b[2J\n    two pool=cpu note="a b\\u009b"\n');
  });

  test('announces at any level', () => {
    const { log, lines, announce } = capture({ level: 'error' });
    log.info({}, 'hidden');
    announce({ url: 'u' }, 'shown');
    expect(lines.map((line) => JSON.parse(line).msg)).toEqual(['shown']);
  });
});
