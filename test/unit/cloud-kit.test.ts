import { describe, expect, it } from 'vitest';
import { CloudError, type ErrorClass } from '../../src/clouds/errors.js';
import { Cache } from '../../src/clouds/kit/cache.js';
import { isThrottle } from '../../src/clouds/kit/calls.js';
import { launchOnce } from '../../src/clouds/kit/launch.js';
import { systemClock } from '../../src/runtime/clock.js';

const call = { permit: async () => new AbortController().signal };
const CREATE = undefined;

function failAfter(buckets: (string | undefined)[], error: CloudError) {
  return launchOnce(call, async ({ permit }) => {
    for (const bucket of buckets) await permit(bucket);
    throw error;
  });
}

describe('a launch that throws', () => {
  it.each([
    [['read'], 'unknown', 'Timeout', 'capacity'],
    [['read'], 'auth', 'Denied', 'auth'],
    [['read', CREATE], 'quota', 'Full', 'quota'],
    [[CREATE], 'unknown', 'ECONNREFUSED', 'capacity'],
  ])('after %j, with %s %s, is refused as %s', async (buckets, kind, code, refusal) => {
    const outcome = await failAfter(buckets, new CloudError(kind as ErrorClass, code, 'No'));
    expect(outcome).toMatchObject({ kind: 'done', instances: [], shortfall: { kind: refusal, code } });
  });

  it.each([
    [[CREATE], 'unknown', 'ECONNRESET'],
    [[CREATE, 'read'], 'auth', 'Denied'],
    [[CREATE, 'read'], 'throttled', 'Later'],
    [[CREATE, 'read'], 'unknown', 'ECONNREFUSED'],
  ])('after %j, with %s %s, is unknown', async (buckets, kind, code) => {
    expect((await failAfter(buckets, new CloudError(kind as ErrorClass, code, 'No'))).kind).toBe('unknown');
  });

  it('does not repeat user data that the cloud quotes', async () => {
    const quoted = Buffer.from('password=hunter2\n'.repeat(20)).toString('base64');
    const { shortfall } = await failAfter([CREATE], new CloudError('invalid', 'Bad', `user_data ${quoted} is bad`));
    expect(shortfall.message).toMatch(/^user_data .{1,20} is bad$/);
  });
});

it('keeps the last value through a failure, rests a minute, and passes a fatal error on', async () => {
  let now = 0;
  const cache = new Cache<number>({ ...systemClock, now: () => now }, () => 1000);
  const failWith = (kind: ErrorClass) => () => Promise.reject(new CloudError(kind, 'No', 'No'));
  await expect(cache.tryGet('', failWith('throttled'), isThrottle)).rejects.toThrow('No');
  expect(await cache.tryGet('', async () => 1)).toBe(1);
  now = 1000;
  expect(await cache.tryGet('', failWith('unknown'), isThrottle)).toBe(1);
  expect(await cache.tryGet('', async () => 2)).toBe(1);
  now += 60_000;
  expect(await cache.tryGet('', async () => 2)).toBe(2);
});
