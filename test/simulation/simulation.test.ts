import { expect, it } from 'vitest';
import { simulate, simulateMany } from './simulate.js';

const MUST_HAPPEN = [
  ...['crash now', 'crash before', 'crash after', 'freeze', 'clock jump', 'database outage', 'lost commit reply'],
  ...['lost-reply', 'late', 'slow', 'fail', 'throttle', 'auth', 'partial listing', 'stockout', 'preemption'],
  ...['deletion by hand', 'orphan', 'reloadConfig', 'scale', 'claimNode', 'work', 'putDemand'],
  ...['webhook ci', 'webhook alerts', 'slurm resume', 'slurm suspend', 'tes'],
  ...['left as max_age', 'left as drifted', 'left as idle', 'left as ttl', 'drain cut short', 'registerNode'],
  ...['limited by provisioners.maxGpus', 'limited by pools.maxCostPerHour'],
  ...['machine resized', 'restore', 'power-off', 'wrongly not found', 'cancelOrder', 'pool owed an exact number'],
  ...['calm preempt', 'calm deletion of a lost node', 'calm undrain', 'calm cancel', 'calm setAlert', 'calm setSize'],
  ...['shared name', 'shared demand source', 'requirement changed'],
];

it('keeps every promise in two hundred seeds', async () => {
  const tally = await simulateMany(simulate, 1, 200);
  expect(MUST_HAPPEN.filter((what) => !tally[what])).toEqual([]);
}, 600_000);

it('plays a seed the same way every time', async () => {
  expect(await simulate(7)).toEqual(await simulate(7));
});

it.each([1400, 1665])(
  'moves no node to and fro between types that several entries sell, with seed %i',
  async (seed) => {
    await expect(simulate(seed)).resolves.toHaveProperty('stockout');
  },
);

it.each([3549, 3739])('leaves no silent node running unnoticed, with seed %i', async (seed) => {
  await expect(simulate(seed)).resolves.toHaveProperty('instance');
});

it('gives no orphan to another member of its launch, with seed 4886', async () => {
  await expect(simulate(4886)).resolves.toHaveProperty('restore');
});
