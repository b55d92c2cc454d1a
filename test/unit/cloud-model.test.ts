import { expect, it } from 'vitest';
import { CloudModel, seededRandom } from '../fakes/model.js';

const PLACE = { zone: 'a', type: 'small', market: 'on-demand', tags: { pool: 'cpu' } } as const;

// The cap's tests trust the peak, so it must neither miss an overshoot nor invent one.
it('counts an instance in the peak until its deletion is over', () => {
  let now = 0;
  const model = new CloudModel({ clock: { now: () => now, elapsed: () => now, after: () => () => {} }, deleteMs: 10 });
  for (const { id } of model.launch({ ...PLACE, count: 2 }).instances) model.remove(id);
  now = 9;
  model.launch(PLACE);
  now = 10;
  model.launch({ ...PLACE, count: 2 });
  model.launch({ ...PLACE, tags: { pool: 'gpu' } });
  expect([model.peak(), model.peak(['pool', 'cpu']), model.peak(['pool', 'gpu'])]).toEqual([4, 3, 1]);
  expect([model.liveCount(), model.live().length]).toEqual([4, 4]);
});

it.each([
  [true, 2],
  [false, 1],
])('with zonalKeys %s, has %i after one key is used in two zones', (zonalKeys, live) => {
  const model = new CloudModel({ zonalKeys });
  for (const zone of ['a', 'a', 'b']) model.launch({ ...PLACE, zone, key: 'k' });
  expect(model.liveCount()).toBe(live);
});

it('strikes the same calls for the same seed', async () => {
  const strikes = async (seed: number) => {
    const model = new CloudModel({ random: seededRandom(seed) });
    model.faults.add({ kind: 'fail', on: 'list', probability: 0.5 });
    for (let call = 0; call < 40; call++) await model.call('list', () => {});
    return model.calls.map(({ fault }) => fault);
  };
  expect(await strikes(1)).toEqual(await strikes(1));
  expect(await strikes(1)).not.toEqual(await strikes(2));
});
