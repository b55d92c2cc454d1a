import { expect, it } from 'vitest';
import { simulate, simulateMany, simulateSteadyDay, simulateTeams, simulateWork } from './simulate.js';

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

it.each([1, 2, 4])('launches and deletes nothing in a day of steady demand, with seed %i', async (seed) => {
  expect((await simulateSteadyDay(seed))['node at rest']).toBeGreaterThan(0);
});

it('keeps three teams within their caps and budgets, and charges each what its nodes cost', async () => {
  const tally = await simulateMany(simulateTeams, 1, 10);
  const limits = ['maxNodes', 'maxCpus', 'maxGpus', 'maxCostPerHour', 'budget'].map((cap) => `limited by teams.${cap}`);
  const money = ['left as budget_terminate', 'left as budget_drain', 'budget.renewed'];
  expect([...limits, ...money, 'crash now', 'lost-reply'].filter((what) => !tally[what])).toEqual([]);
});

it('keeps every promise while sized work is placed and consolidated, and comes to rest', async () => {
  const tally = await simulateMany(simulateWork, 33, 6);
  expect(['left as consolidated', 'task on a shared node', 'task at rest'].filter((what) => !tally[what])).toEqual([]);
}, 600_000);
