import { expect, it } from 'vitest';
import { withCall } from '../../src/clouds/call.js';
import { CloudError } from '../../src/clouds/errors.js';
import { abortable } from '../../src/clouds/kit/calls.js';
import { type Removed, Remover } from '../../src/clouds/kit/remover.js';
import { Limiter } from '../../src/clouds/limiter.js';
import { oci } from '../../src/clouds/oci/definition.js';
import type { Instance } from '../../src/clouds/provider.js';
import { sleep } from '../../src/runtime/clock.js';
import { CloudModel } from '../fakes/model.js';
import { Timeline } from '../support/world/time.js';

const MINUTE = 60_000;

/** In simulated time, under OCI's limit of two deletions a second. A deletion takes 30 s. */
function start(count: number, { listable = true } = {}) {
  const clock = new Timeline();
  const model = new CloudModel({ clock, deleteMs: 30_000 });
  const { instances } = model.launch({ count, zone: 'a', type: 'small', market: 'on-demand', tags: {} });
  const trouble = { refused: new Set<string>(), hanging: new Set<string>() };
  const seen = { requests: 0, longestCall: 0, freedAt: [] as number[], last: new Map<string, Removed>() };
  const remover = new Remover(clock, (call) => ({
    async list() {
      await call.permit('read');
      seen.requests++;
      if (!listable) throw new CloudError('unknown', 'Down', 'No listing');
      return model.live().map(({ id, state }) => ({ ref: id, state }) as Instance);
    },
    async advance(ref, deletion) {
      const signal = await call.permit(deletion.accepted ? 'read' : 'remove');
      seen.requests++;
      if (trouble.hanging.has(ref)) await abortable(new Promise(() => {}), signal);
      if (trouble.refused.has(ref)) throw new CloudError('auth', 'Denied', 'No');
      deletion.accepted = { at: clock.elapsed() };
      return model.remove(ref).state === 'gone' ? 'gone' : 'going';
    },
  }));

  /** Plays the core for this long: it asks about the same refs in the same order, until each is gone. */
  async function run(ms: number, pause = 1000) {
    const pacing = { clock, limiter: new Limiter(clock, oci.rateLimits), timeout: MINUTE };
    const left = new Set(instances.map(({ id }) => id));
    const loop = async () => {
      while (left.size && clock.elapsed() < ms) {
        const began = clock.elapsed();
        seen.last = await withCall(pacing, {}, (call) => remover.remove([...left].slice(0, 500), call));
        seen.longestCall = Math.max(seen.longestCall, clock.elapsed() - began);
        for (const [ref, answer] of seen.last)
          if (answer === 'gone' && left.delete(ref)) seen.freedAt.push(clock.elapsed());
        await sleep(clock, pause);
      }
    };
    await Promise.all([loop(), clock.run(ms + 2 * MINUTE)]);
    return seen;
  }
  return { model, ids: instances.map(({ id }) => id), trouble, run };
}

it('removes 1,000 in short calls, and frees the first slots as soon as their instances have gone', async () => {
  const seen = await start(1000).run(15 * MINUTE);
  expect(seen.freedAt).toHaveLength(1000);
  expect(seen.longestCall).toBeLessThan(15_000);
  expect(seen.freedAt[19]).toBeLessThan(MINUTE);
  expect(seen.requests).toBeLessThan(4 * 1000);
});

it('frees slots early without a listing too', async () => {
  const seen = await start(200, { listable: false }).run(80_000);
  expect(seen.freedAt.length).toBeGreaterThan(20);
});

it('reaches the rest behind more refusals than one call has time for', async () => {
  const { model, ids, trouble, run } = start(200);
  trouble.refused = new Set(ids.slice(0, 100));
  await run(5 * MINUTE);
  expect(model.live().map(({ id }) => id)).toEqual(ids.slice(0, 100));
});

it('frees the others beside one whose requests hang', async () => {
  const { ids, trouble, run } = start(5);
  trouble.hanging.add(ids[0]);
  const seen = await run(3 * MINUTE);
  expect(seen.freedAt).toHaveLength(4);
  expect(seen.last.get(ids[0])).toMatchObject({ code: 'Timeout' });
});

it.each([
  [29, 'going'],
  [31, expect.objectContaining({ code: 'DeletionStuck' })],
])('says of a deletion that has gone on for %i minutes', async (minutes, answer) => {
  const { model, ids, run } = start(1);
  model.behaviour.deleteMs = 600 * MINUTE;
  expect((await run(minutes * MINUTE, MINUTE)).last.get(ids[0])).toEqual(answer);
});

it('does not keep answering with a throttle that ended an earlier request', async () => {
  const remover = new Remover(new Timeline(), () => ({
    list: async () => [],
    async advance(_, deletion) {
      deletion.failure = new CloudError('throttled', 'TooFast', 'Slow down');
      return 'going';
    },
  }));
  const answers = await remover.remove(['a'], { permit: async () => new AbortController().signal });
  expect(answers.get('a')).toBe('going');
});
