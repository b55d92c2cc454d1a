import { expect, it } from 'vitest';
import { simulate, simulateMany } from './simulate.js';

const MUST_HAPPEN = [
  ...['crash now', 'crash before', 'crash after', 'freeze', 'clock jump', 'database outage', 'lost commit reply'],
  ...['lost-reply', 'late', 'slow', 'fail', 'throttle', 'auth', 'partial listing', 'stockout', 'preemption'],
  ...['deletion by hand', 'orphan', 'reloadConfig', 'scale', 'claimNode', 'work', 'putDemand'],
  ...['webhook ci', 'webhook alerts', 'slurm resume', 'slurm suspend', 'tes'],
];

it.each([1, 101])(
  'keeps every promise in a hundred seeds from %i',
  async (first) => {
    const tally = await simulateMany(simulate, first, 100);
    expect(MUST_HAPPEN.filter((what) => !tally[what])).toEqual([]);
  },
  600_000,
);

it('plays a seed the same way every time', async () => {
  expect(await simulate(7)).toEqual(await simulate(7));
});

it('takes the failed operation of a repeat as no proof against a first attempt that comes late', async () => {
  expect((await simulate(6069)).late).toBeGreaterThan(0);
});
