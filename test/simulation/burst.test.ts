import { expect, it } from 'vitest';
import { simulateBurst, simulateMany } from './simulate.js';

it('grants 25 of 300 requests, and the cloud never holds more, in fifty seeds', async () => {
  const tally = await simulateMany(simulateBurst, 1, 50);
  expect(
    ['slow', 'lost-reply', 'late', 'crash now', 'crash before', 'crash after'].filter((what) => !tally[what]),
  ).toEqual([]);
  expect(tally.instance).toBe(50 * 25);
}, 600_000);
