import { it } from 'vitest';
import { exampleFile, expectToRunItsTasks } from '../support/example-scheduler.js';

it('the scheduler in Python runs its tasks, moves one off a draining node, and leaves no node', async () => {
  // Isolated and without site-packages, so that it can use only the standard library.
  await expectToRunItsTasks('python3', ['-I', '-S', exampleFile('demand_scheduler.py')]);
});
