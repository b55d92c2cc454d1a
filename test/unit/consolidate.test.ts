import { expect, it } from 'vitest';
import { consolidate } from '../../src/model/planner/consolidate.js';
import { offering, sized } from '../support/planner.js';

const DAY = 86_400_000;

it.each([
  ['on-demand', 4, false],
  ['on-demand', 6, true],
  ['spot', 15, false],
  ['spot', 25, true],
] as const)('work on %s that would cost %d percent less elsewhere moves: %s', (market, percent, moves) => {
  const cheaper = offering('cpu', 4, 16, 1_000_000 - percent * 10_000, { market });
  // The work lasts so long that any saving repays the move, which leaves only the margin.
  const work = [sized(4, { duration: 30 * DAY })];
  const node = {
    ...cheaper,
    id: 'n',
    price: 1_000_000,
    age: DAY,
    work,
    preemptible: true,
    whole: false,
    ordered: false,
  };
  const move = consolidate({ movable: [node], targets: [], offerings: [cheaper], room: {}, most: 1 });
  expect(move?.replacement).toBe(moves ? cheaper : undefined);
});
